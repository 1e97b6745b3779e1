//! `softhca doctor`

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use crate::doctor::{self, Diagnosis, Health};
use softhca_daemon::log::printable;

/// Check what this machine allows softhca to do, and whether programs can use it
///
/// It starts a private fabric and moves data through it. Each limit and problem comes with its
/// remedy. The exit status is 1 if there is a problem; a limit only costs speed or a feature.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca doctor
  softhca doctor ./app ib_write_bw    and whether the library can be put into these")]
pub(super) struct Args {
    /// Programs to look at; they are not run
    #[arg(value_name = "PROGRAM", value_hint = clap::ValueHint::CommandName)]
    programs: Vec<OsString>,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let mut diagnoses = doctor::machine();
        diagnoses.extend(self.programs.iter().map(|program| doctor::program(program)));
        let mut out = std::io::stdout().lock();
        for Diagnosis {
            topic,
            health,
            found,
        } in &diagnoses
        {
            let (word, remedy) = match health {
                Health::Good => ("ok", None),
                Health::Limited(remedy) => ("limit", Some(remedy)),
                Health::Broken(remedy) => ("PROBLEM", Some(remedy)),
            };
            let found = Vec::from_iter(found.lines().map(str::trim)).join("; ");
            writeln!(out, "{word:8}{topic:9}{}", printable(&found))?;
            if let Some(remedy) = remedy {
                writeln!(out, "{:17}Remedy: {remedy}", "")?;
            }
        }
        let is_broken = |it: &Diagnosis| matches!(it.health, Health::Broken(_));
        Ok(u8::from(diagnoses.iter().any(is_broken)).into())
    }
}
