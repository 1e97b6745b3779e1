//! `softhca port`

use std::process::ExitCode;

use anyhow::Result;
use softhca_control::{PortChange, Request};

use crate::launcher::Target;

/// Take a device's port down or bring it up, as if its cable were pulled or plugged in
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca port softhca0 down
  softhca port softhca0 up --renumber-gids
  softhca port --fabric lab --node 1 softhca0 down")]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    /// The device's name
    device: String,

    #[arg(value_enum, ignore_case = true)]
    state: State,

    /// The device's node, if several have a device of this name
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// Also move the port's GIDs to other indexes
    #[arg(long)]
    renumber_gids: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum State {
    Up,
    Down,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let Self {
            target,
            device,
            state,
            node,
            renumber_gids,
        } = self;
        let change = PortChange {
            device,
            node,
            up: state == State::Up,
            renumber_gids,
        };
        target.connect()?.call::<()>(&Request::Port(change))?;
        Ok(ExitCode::SUCCESS)
    }
}
