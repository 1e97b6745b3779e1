//! `softhca cdi`

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use softhca_control::Connection;

use crate::launcher::{ClientSocket, Environment, fabric_info};
use crate::library;
use softhca_daemon::home;

/// Write a Container Device Interface file, through which unmodified images get a device
///
/// The daemon must be running with --client-socket. This unpacks the library beside that socket,
/// and describes a device rdma/softhca=NODE for each node of the fabric.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  softhca daemon --client-socket /var/lib/softhca/socket &
  softhca cdi /var/lib/softhca/socket --output /etc/cdi/softhca.json
  podman run --device rdma/softhca=0 IMAGE ibv_devinfo")]
pub(super) struct Args {
    /// The daemon's --client-socket, whose directory containers get read-only
    socket: PathBuf,

    /// Write to this file instead of standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let text = serde_json::to_string_pretty(&describe(&self.socket)?)? + "\n";
        match &self.output {
            Some(path) => {
                replace(path, &text).with_context(|| format!("cannot write {}", path.display()))?
            }
            None => io::stdout().write_all(text.as_bytes())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(given: &Path) -> Result<Value> {
    let unreachable = || format!("cannot reach a daemon at {}", given.display());
    // A container has the directory under this name, and none of the links that lead to it.
    let socket = given.canonicalize().with_context(unreachable)?;
    let mut daemon = Connection::connect_running(&socket).with_context(unreachable)?;
    match fabric_info(&mut daemon) {
        Err(error) if error.is::<ClientSocket>() => {}
        Err(error) => return Err(error),
        Ok(_) => bail!(
            "{} is a control socket, through which a container could capture and disturb the \
             traffic of others; start the daemon with --client-socket, and name that",
            given.display()
        ),
    }
    let (_, owner) = softhca_linux::peer_credentials(&daemon)?;
    let directory = socket.parent().context("the socket has no directory")?;
    let library = library::install_in(directory)
        .with_context(|| format!("{} cannot hold the library", directory.display()))?;

    let mut nodes = Vec::new();
    for tree in fs::read_dir(home::sysfs(&socket)).context("cannot read the sysfs trees")? {
        nodes.push(tree?.file_name().to_string_lossy().into_owned());
    }
    nodes.sort();
    let device = |node: &String| {
        let environment = Environment::for_container(&socket, owner, node, &library);
        let set = environment
            .iter()
            .filter_map(|(name, value)| Some(format!("{name}={}", value?.display())));
        json!({"name": node, "containerEdits": {"env": Vec::from_iter(set)}})
    };
    // The directory is mounted, and not the socket, so that a container finds the next daemon too.
    let mount = json!({
        "hostPath": directory,
        "containerPath": directory,
        "options": ["bind", "ro", "nosuid", "nodev"],
    });
    Ok(json!({
        // The first version in which a device's name may start with a digit.
        "cdiVersion": "0.5.0",
        "kind": "rdma/softhca",
        "devices": Vec::from_iter(nodes.iter().map(device)),
        "containerEdits": {"mounts": [mount]},
    }))
}

/// Runtimes watch the directory, and must never read half a file.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    // Such as /dev/stdout, which must stay what it is.
    if fs::symlink_metadata(path).is_ok_and(|old| !old.is_file()) {
        return fs::write(path, text);
    }
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o644))?;
    file.persist(&path)?;
    Ok(())
}
