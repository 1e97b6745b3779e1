//! Starting a daemon in the background.
//!
//! The daemon's standard input is a socket. Its starter sends a [`Spec`] as a request, and the
//! answer says whether the daemon listens. A private daemon then lives while that socket is open.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use softhca_control::{Connection, Reply, encode};
use softhca_types::refusal;

use crate::spec::Spec;

/// The command line of a daemon that takes its orders from standard input.
const ARGUMENTS: [&str; 2] = ["daemon", "--spawned"];

/// A daemon that this process started.
pub struct Spawned {
    /// The daemon.
    pub process: Child,
    /// Keeps a daemon of [`Lifetime::WithStarter`](crate::Lifetime) alive, in whichever process.
    pub lifeline: Connection,
}

/// Returns once a daemon listens at the socket: the new one, or with `None` one that already did.
pub fn spawn(spec: &Spec) -> Result<Option<Spawned>> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut process = Command::new(env::current_exe()?)
        .arg0("softhca")
        .args(ARGUMENTS)
        .env_remove("LD_PRELOAD")
        .env_remove("SOFTHCA_LOG")
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start a daemon")?;
    let mut lifeline = Connection::from(ours);
    let listens = lifeline.call(spec);
    if let Ok(true) = listens {
        return Ok(Some(Spawned { process, lifeline }));
    }
    let _ = process.wait();
    listens.map(|_| None).context("cannot start a daemon")
}

/// Whether [`spawn`] has started this process.
pub fn is_spawned() -> bool {
    env::args_os().skip(1).eq(ARGUMENTS)
}

/// In the daemon: the socket to its starter, and what that asks for.
pub(super) fn hear_starter() -> Result<(UnixStream, Spec)> {
    let starter = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut line = Vec::new();
    BufReader::new(&starter).read_until(b'\n', &mut line)?;
    Ok((starter, serde_json::from_slice(&line)?))
}

pub(super) fn answer_starter(
    starter: &mut UnixStream,
    listens: Result<bool, &anyhow::Error>,
) -> Result<()> {
    let reply = Reply::from(listens.map_err(|error| refusal!(EIO, "{error:#}")));
    // A starter that has died shows as the end of the lifeline.
    let _ = starter.write_all(&encode(&reply)?);
    Ok(())
}
