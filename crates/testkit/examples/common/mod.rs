//! What the soak test and the scaling measurement share.

pub(crate) mod daemon;
pub(crate) mod end;

use std::process::Command;
use std::time::Duration;

use softhca_testkit::Fabric;

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Only turns a hang into a failure.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// This program again, as a client of `fabric`.
pub(crate) fn client(fabric: &Fabric) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("client")
        .env("SOFTHCA_SOCKET", fabric.endpoint().socket);
    command.envs(
        fabric
            .endpoint()
            .run
            .map(|run| ("SOFTHCA_RUN", run.to_string())),
    );
    Ok(command)
}
