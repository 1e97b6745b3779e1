//! The `softhca` command.

mod cli;
mod config;
mod daemon;
mod launcher;
mod library;
mod log;

fn main() -> std::process::ExitCode {
    cli::main()
}
