//! The variables that put softhca's library into a program and tell it where its daemon is.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path};
use std::process::Command;

use anyhow::{Context, Result, bail};
use softhca_control::{Connection, Request, Welcome, variable};
use softhca_provider::Endpoint;
use softhca_types::{FabricConfig, RunId, words};

use super::target::{self, ClientSocket, Target};
use crate::config::Settings;
use crate::library;
use softhca_daemon::home;

/// Who a command's processes are within their fabric.
#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct Identity {
    /// The node whose devices the command sees [default: the first]
    #[arg(long, value_name = "NAME")]
    pub(crate) node: Option<String>,

    /// What fault rules and reports call its processes [default: their node and command line]
    #[arg(long, value_name = "NAME")]
    pub(crate) label: Option<String>,

    /// For a server that drops root: let it become dumpable for the moment in which it opens its
    /// own memory, during which its new user could attach to it
    #[arg(long)]
    pub(crate) dumpable: bool,

    /// Show AddressSanitizer, ThreadSanitizer and valgrind which buffers the device is using
    #[arg(long)]
    pub(crate) annotate: bool,
}

/// Changes to this process's environment. `None` removes a variable.
#[derive(Clone, Debug, Default)]
pub(crate) struct Environment(BTreeMap<&'static str, Option<OsString>>);

/// A variable that an enclosing run set, if that run has the same daemon.
fn inherited(socket: &Path, name: &str) -> Option<String> {
    let enclosing = path::absolute(variable("SOFTHCA_SOCKET")?).ok()?;
    (variable(name)?.into_string().ok()).filter(|_| enclosing == socket)
}

pub(crate) fn enclosing_run(socket: &Path) -> Option<RunId> {
    inherited(socket, "SOFTHCA_RUN")?.parse().ok().map(RunId)
}

impl Environment {
    /// For programs that no launcher watches over. Their library starts the daemon.
    pub(crate) fn standalone(target: &Target, identity: &Identity) -> Result<Self> {
        let socket = target.socket()?;
        let fabric = match Connection::connect_running(&socket) {
            Ok(mut daemon) => match target::fabric_info(&mut daemon) {
                Err(error) if error.is::<ClientSocket>() => {
                    return Self::for_guest(&socket, &mut daemon, identity);
                }
                info => info?.config,
            },
            Err(_) => Settings::default().resolve(&[])?,
        };
        let mut environment = Self::new(&socket, &fabric, identity, enclosing_run(&socket))?;
        if target.starts_on_demand() {
            environment.set("SOFTHCA_START", env::current_exe()?);
        }
        Ok(environment)
    }

    /// A client socket does not describe its fabric, but says which devices a node has.
    fn for_guest(socket: &Path, daemon: &mut Connection, identity: &Identity) -> Result<Self> {
        let endpoint = Endpoint {
            node: (identity.node.clone()).or(inherited(socket, "SOFTHCA_NODE")),
            ..Endpoint::new(socket)
        };
        let hello = endpoint.hello(None);
        let welcome: Welcome = daemon
            .call(&Request::Devices { hello })
            .map_err(target::explain)?;
        let device = welcome.devices.first().context("the node has no device")?;
        Self::on_node(socket, &device.config.node, identity, None)
    }

    /// For another image, whose search path and sanitizer options must stay, and to which nothing
    /// of this process's environment applies.
    pub(crate) fn for_container(socket: &Path, owner: u32, node: &str, directory: &Path) -> Self {
        let mut environment = Self::locating(socket, owner.to_string(), node);
        environment.set("LD_PRELOAD", directory.join(library::NAME));
        environment.set("NCCL_IBVERBS_LIB", directory.join(library::NAME));
        environment.set("UCX_UD_ETH_DGID_CHECK", "n");
        environment
    }

    fn locating(socket: &Path, owner: String, node: &str) -> Self {
        let mut environment = Self::default();
        environment.set("SOFTHCA_SOCKET", socket);
        environment.set("SOFTHCA_DAEMON_UID", owner);
        environment.set("SOFTHCA_SYSFS", home::sysfs(socket).join(node));
        environment.set("SOFTHCA_NODE", node);
        environment
    }

    pub(super) fn new(
        socket: &Path,
        fabric: &FabricConfig,
        identity: &Identity,
        run: Option<RunId>,
    ) -> Result<Self> {
        let asked = (identity.node.clone()).or(inherited(socket, "SOFTHCA_NODE"));
        Self::on_node(socket, node(fabric, asked)?, identity, run)
    }

    fn on_node(socket: &Path, node: &str, identity: &Identity, run: Option<RunId>) -> Result<Self> {
        let label = (identity.label.clone()).or(inherited(socket, "SOFTHCA_LABEL"));
        let owner = inherited(socket, "SOFTHCA_DAEMON_UID");
        let owner = owner.unwrap_or_else(|| rustix::process::geteuid().as_raw().to_string());

        let mut environment = Self::locating(socket, owner, node);
        environment.0.extend([
            ("SOFTHCA_LABEL", label.map(Into::into)),
            ("SOFTHCA_RUN", run.map(|run| run.to_string().into())),
            ("SOFTHCA_START", None),
        ]);
        if identity.dumpable {
            environment.set("SOFTHCA_DUMPABLE", "1");
        }
        if identity.annotate {
            environment.set("SOFTHCA_ANNOTATE", "1");
        }
        environment.inject(&library::install()?);
        environment.accommodate();
        Ok(environment)
    }

    pub(super) fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.0.insert(name, Some(value.into()));
    }

    /// The preload reaches programs with an RPATH, and the search path those that use `dlopen`.
    fn inject(&mut self, directory: &Path) {
        let library = directory.join(library::NAME);
        // The user's preloads stay in front, where a sanitizer or a verbs shim has to be.
        let is_verbs = |entry: &OsString| entry.to_string_lossy().contains("libibverbs");
        let (verbs, others): (Vec<_>, Vec<_>) =
            list("LD_PRELOAD", b": ").into_iter().partition(is_verbs);
        let preloads = [others, vec![library.clone().into()], verbs].concat();
        self.set("LD_PRELOAD", preloads.join(OsStr::new(":")));

        let search = [vec![directory.into()], list("LD_LIBRARY_PATH", b":")].concat();
        self.set("LD_LIBRARY_PATH", search.join(OsStr::new(":")));
        self.set("NCCL_IBVERBS_LIB", library);
    }

    /// Settings without which some programs cannot work on any device like ours.
    fn accommodate(&mut self) {
        // A gcc AddressSanitizer program exits at once if another library is preloaded.
        const LINK_ORDER: &str = "verify_asan_link_order=0";
        let mut asan = env::var("ASAN_OPTIONS").unwrap_or_default();
        if !asan.contains(LINK_ORDER) {
            asan = format!("{asan}:{LINK_ORDER}");
        }
        self.set("ASAN_OPTIONS", asan.trim_start_matches(':'));
        // UCX 1.11 to 1.18 reads a datagram's IP version from `wc.sl`, where only mlx5 puts it.
        let check = variable("UCX_UD_ETH_DGID_CHECK");
        self.set("UCX_UD_ETH_DGID_CHECK", check.unwrap_or("n".into()));
    }

    /// A program and its arguments, with these changes.
    pub(super) fn command(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        for (name, value) in self.iter() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static str, Option<&OsStr>)> {
        self.0.iter().map(|(name, value)| (*name, value.as_deref()))
    }
}

/// The entries of a loader variable, without those that an enclosing run added.
fn list(name: &str, separators: &[u8]) -> Vec<OsString> {
    let Some(value) = variable(name) else {
        return Vec::new();
    };
    (value.as_bytes().split(|byte| separators.contains(byte)))
        .map(|entry| OsStr::from_bytes(entry).to_owned())
        .filter(|entry| !entry.to_string_lossy().contains("/softhca-lib-"))
        .collect()
}

fn node(fabric: &FabricConfig, asked: Option<String>) -> Result<&str> {
    let mut names = Vec::from_iter(fabric.devices.iter().map(|device| &*device.node));
    names.dedup();
    let Some(asked) = asked else {
        return Ok(names[0]);
    };
    match names.iter().find(|name| **name == asked) {
        Some(name) => Ok(name),
        None => bail!(
            "the fabric has no node {asked:?}; did you mean {:?}? Its nodes are: {}",
            words::nearest(&asked, names.iter().copied()).unwrap_or_default(),
            names.join(", ")
        ),
    }
}
