//! `softhca demo`

use std::env;
use std::ffi::OsStr;
use std::process::ExitCode;

use anyhow::Result;
use softhca_types::Wire;

use crate::config::FabricOptions;
use crate::demo::{self, Role};
use crate::launcher::{Identity, Launch, Target};

/// Have two processes exchange verified data over RC, UC and UD, through real UDP sockets
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  softhca demo")]
pub(super) struct Args {
    /// Be one of the two processes
    #[arg(long, hide = true)]
    role: Option<Role>,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        if let Some(role) = self.role {
            demo::play(role)?;
            return Ok(ExitCode::SUCCESS);
        }
        let options = FabricOptions {
            wire: Some(Wire::Udp),
            ..FabricOptions::default()
        };
        let mut launch = Launch::prepare(&Target::default(), &options, &Identity::default())?;
        let program = env::current_exe()?;
        let words = [
            program.as_os_str(),
            OsStr::new("demo"),
            OsStr::new("--role=client"),
        ];
        let status = launch.execute(launch.command(&words))?;
        if status.success() {
            demo::summarise(&launch.report()?.counters)?;
        }
        Ok(launch.finish(status))
    }
}
