//! `softhca daemon`

use std::net::IpAddr;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use ipnet::IpNet;

use crate::config::FabricOptions;
use crate::launcher::Target;
use softhca_daemon::log::say;
use softhca_daemon::{Lifetime, Spec, home};

/// Serve a fabric in the foreground, until SIGINT or SIGTERM
///
/// `softhca run` starts daemons by itself. Start one by hand to reach other hosts, or to keep a
/// fabric between commands. Without --socket or --fabric it serves your default fabric.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca daemon --address 192.0.2.1 --allow 192.0.2.0/24   talk RoCEv2 to other hosts
  softhca daemon --fabric lab --nodes 4                     then: softhca run --fabric lab ...
  softhca daemon --socket /run/softhca/sock --share app     for another user
  softhca daemon --client-socket /var/lib/softhca/socket    for containers, which get only verbs")]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    /// Listen here; clients name it in SOFTHCA_SOCKET
    #[arg(long, value_name = "PATH", conflicts_with = "fabric")]
    socket: Option<PathBuf>,

    /// Also listen here, for any user but only for verbs and connections; it needs a directory of
    /// its own
    #[arg(long, value_name = "PATH", conflicts_with = "on_demand")]
    client_socket: Option<PathBuf>,

    /// Bind UDP port 4791 on this local address and accept packets from elsewhere (repeatable)
    #[arg(long = "address", value_name = "IP")]
    addresses: Vec<IpAddr>,

    /// Accept packets only from these senders (repeatable)
    #[arg(long, value_name = "CIDR", value_parser = network)]
    allow: Vec<IpNet>,

    /// Start in the background unless running, and exit when idle. The library asks for this.
    #[arg(long, hide = true)]
    on_demand: bool,

    #[command(flatten)]
    options: FabricOptions,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let socket = match self.socket {
            Some(path) => path::absolute(path)?,
            None if self.options.private && self.target.fabric.is_none() => home::private_socket()?,
            None => home::named_socket(self.target.name())?,
        };
        let settings = self.options.settings()?;
        let spec = Spec {
            allow: self.allow,
            client_socket: self.client_socket.map(path::absolute).transpose()?,
            ..settings.spec(socket, Lifetime::UntilSignal, &self.addresses)?
        };
        let public = (spec.fabric.devices.iter()).any(|device| !device.public_addresses.is_empty());
        anyhow::ensure!(
            public || spec.allow.is_empty(),
            "--allow narrows the senders that --address admits; without --address there are none"
        );
        if self.on_demand {
            let lifetime = Lifetime::until_idle()?;
            softhca_daemon::spawn(&Spec { lifetime, ..spec })?;
        } else {
            if settings.seed.is_none() && settings.is_random() {
                say(format_args!(
                    "repeat this fabric's choices with --seed {}",
                    spec.fabric.seed
                ));
            }
            softhca_daemon::serve(spec, settings.faults, settings.capture.as_deref())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A network, or a single address.
fn network(text: &str) -> Result<IpNet, ipnet::AddrParseError> {
    (text.parse::<IpAddr>().map(IpNet::from)).or_else(|_| text.parse())
}
