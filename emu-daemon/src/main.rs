//! The `softhca` command.

mod cli;
mod config;
mod daemon;
mod launcher;
mod library;
mod log;
mod sweep;

fn main() -> std::process::ExitCode {
    cli::main()
}
