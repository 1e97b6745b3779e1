//! Running a command at a client socket, where there are no runs and so nothing to watch over.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::Result;

use super::environment::{Environment, Identity};
use super::target::Target;
use softhca_daemon::log::say;

/// Becomes the command. It returns only if that cannot be executed.
pub(crate) fn exec_as_guest(
    target: &Target,
    identity: &Identity,
    words: &[OsString],
) -> Result<ExitCode> {
    let error = Environment::standalone(target, identity)?
        .command(words)
        .exec();
    say(format_args!("cannot run {:?}: {error}", words[0]));
    Ok(ExitCode::from(match error.kind() {
        ErrorKind::NotFound => 127,
        _ => 126,
    }))
}
