//! `softhca device`

use std::process::ExitCode;

use anyhow::Result;
use softhca_control::Request;

use crate::launcher::Target;

/// Reset a device, or bring back one that has failed
///
/// The contexts that are open get DEVICE_FATAL and stay dead. The device can then be opened again.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca device softhca0 reset
  softhca device --fabric lab --node 1 softhca0 reset")]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    /// The device's name
    device: String,

    #[arg(value_enum, ignore_case = true)]
    action: Action,

    /// The device's node, if several have a device of this name
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    Reset,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let Self {
            target,
            device,
            action: Action::Reset,
            node,
        } = self;
        target
            .connect()?
            .call::<()>(&Request::Reset { device, node })?;
        Ok(ExitCode::SUCCESS)
    }
}
