//! `softhca status`

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;
use softhca_control::{Request, Status};

use crate::launcher::Target;
use crate::status::show;

/// Show a fabric's devices, the processes that use them, and their QPs
///
/// A queue's positions count work requests: posted by the program, fetched by the device,
/// completed by it, and retired by polling, which is what frees their slots.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca status
  softhca status --fabric lab --json | jq '.devices[].counters'")]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let status: Status = self.target.connect()?.call(&Request::Status)?;
        let mut out = BufWriter::new(io::stdout().lock());
        match self.json {
            true => writeln!(out, "{}", serde_json::to_string_pretty(&status)?)?,
            false => show(&mut out, &status)?,
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}
