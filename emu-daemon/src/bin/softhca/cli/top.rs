//! `softhca top`

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use softhca_types::words;

use crate::launcher::Target;

/// Watch a fabric's devices, processes and QPs: states, rates, queues, repeats and fault hits
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca top
  softhca top --fabric lab --interval 200ms

Keys: arrows, j, k, Page Up, Page Down, Home and End select a row; s sorts by traffic; l shows
devices and links; space pauses;
q quits.")]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    /// The time between two looks
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = words::duration)]
    interval: Duration,

    /// Start with the view of devices and links
    #[arg(long)]
    links: bool,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        ensure!(
            self.interval >= Duration::from_millis(10),
            "--interval must be at least 10ms"
        );
        ensure!(
            io::stdout().is_terminal(),
            "top needs a terminal; `softhca status` prints the same once"
        );
        crate::top::watch(self.target.connect()?, self.interval, self.links)?;
        Ok(ExitCode::SUCCESS)
    }
}
