//! The `softhca` command.

mod bench;
mod chaos;
mod cli;
mod config;
mod demo;
mod doctor;
mod explore;
mod launcher;
mod library;
mod source;
mod status;
mod sweep;
mod sys;
mod top;
mod trials;

use std::process::ExitCode;

use softhca_daemon::log::OWN_FAILURE;

fn main() -> ExitCode {
    softhca_daemon::sys::survive_file_size_limit();
    // Such a daemon has no options to parse, and has told its starter what went wrong.
    if softhca_daemon::is_spawned() {
        return softhca_daemon::serve_spawned().map_or(OWN_FAILURE.into(), |()| ExitCode::SUCCESS);
    }
    cli::main()
}
