//! Which daemon a subcommand talks to.

use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use softhca_control::{CallError, Connection, FabricInfo, Request, daemon_is_absent, variable};
use softhca_types::Errno;

use crate::config::{Settings, check_name};
use softhca_daemon::{Lifetime, home};

/// How long `run` waits for an answer. A stopped daemon must not hang a job for good.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct Target {
    /// The fabric of this name, instead of the one at SOFTHCA_SOCKET or the default one
    #[arg(long, value_name = "NAME", value_parser = check_name, global = true)]
    pub(crate) fabric: Option<String>,
}

impl Target {
    pub(crate) fn name(&self) -> &str {
        self.fabric.as_deref().unwrap_or("default")
    }

    /// SOFTHCA_SOCKET, unless --fabric overrides it.
    fn inherited(&self) -> Option<PathBuf> {
        let socket = variable("SOFTHCA_SOCKET").filter(|_| self.fabric.is_none())?;
        path::absolute(socket).ok()
    }

    pub(crate) fn socket(&self) -> Result<PathBuf> {
        (self.inherited()).map_or_else(|| home::named_socket(self.name()), Ok)
    }

    /// Whether a daemon may be started at the socket. At SOFTHCA_SOCKET one is somebody's job,
    /// unless `softhca env` set the variable.
    pub(super) fn starts_on_demand(&self) -> bool {
        self.inherited().is_none() || variable("SOFTHCA_START").is_some()
    }

    /// Connects to the daemon, which must be running.
    pub(crate) fn connect(&self) -> Result<Connection> {
        let socket = self.socket()?;
        Connection::connect_running(&socket).map_err(|error| self.unreachable(&socket, error))
    }

    /// Connects to the daemon, starting it with `settings` if that is allowed and needed.
    pub(crate) fn connect_or_start(&self, settings: &Settings) -> Result<Connection> {
        let socket = self.socket()?;
        let mut connection = Connection::connect_running(&socket);
        // Another starter may win, and its daemon may have gone idle again before we connect.
        for _ in 0..3 {
            if !connection.as_ref().is_err_and(daemon_is_absent) || !self.starts_on_demand() {
                break;
            }
            let spec = settings.spec(socket.clone(), Lifetime::until_idle()?, &[])?;
            let _started = softhca_daemon::spawn(&spec)?;
            connection = Connection::connect_running(&socket);
        }
        connection.map_err(|error| self.unreachable(&socket, error))
    }

    fn unreachable(&self, socket: &Path, error: io::Error) -> anyhow::Error {
        let socket = socket.display();
        match self.inherited() {
            _ if !daemon_is_absent(&error) => {
                anyhow::anyhow!("cannot connect to {socket}: {error}")
            }
            Some(_) => anyhow::anyhow!("no daemon listens at {socket}, which SOFTHCA_SOCKET names"),
            None => anyhow::anyhow!(
                "the fabric {:?} is not running; `softhca run` or `softhca daemon` starts it",
                self.name()
            ),
        }
    }
}

/// The daemon was reached through its `--client-socket`.
#[derive(Debug, thiserror::Error)]
#[error("SOFTHCA_SOCKET names a client socket, which serves only verbs and connections")]
pub(crate) struct ClientSocket;

/// Asks what a daemon emulates. The error may be [`ClientSocket`].
pub(crate) fn fabric_info(daemon: &mut Connection) -> Result<FabricInfo> {
    limit_waiting(daemon)?;
    daemon.call(&Request::Fabric).map_err(|error| match error {
        CallError::Refused(refusal) if refusal.errno == Errno::EPERM => ClientSocket.into(),
        error => explain(error),
    })
}

pub(super) fn limit_waiting(connection: &Connection) -> Result<()> {
    set_socket_timeout(connection, Timeout::Recv, Some(PATIENCE)).context("cannot set a time limit")
}

/// Says what a failed call on a connection of [`limit_waiting`] means.
pub(super) fn explain(error: CallError) -> anyhow::Error {
    match error {
        CallError::Lost(error) if error.kind() == ErrorKind::WouldBlock => {
            anyhow::anyhow!("the daemon has not answered for {PATIENCE:?}; is it stopped?")
        }
        error => anyhow::anyhow!("{error}"),
    }
}
