//! The command line. Each subcommand has a file with its `Args`, and one line in this one.

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use softhca_daemon::log::OWN_FAILURE;

macro_rules! subcommands {
    ($($variant:ident => $module:ident,)+) => {
        #[derive(clap::Subcommand)]
        enum Command {
            $($variant(Box<$module::Args>),)+
        }

        impl Command {
            fn run(self) -> Result<ExitCode> {
                match self {
                    $(Self::$variant(args) => args.run(),)+
                }
            }
        }
    };
}

mod bench;
mod cdi;
mod completions;
mod daemon;
mod demo;
mod device;
mod doctor;
mod env;
mod explore;
mod fault;
mod man;
mod port;
mod profiles;
mod run;
mod status;
mod sweep;
mod top;
mod trace;
mod verbatim;

subcommands! {
    Run => run,
    Daemon => daemon,
    Status => status,
    Top => top,
    Demo => demo,
    Fault => fault,
    Port => port,
    Device => device,
    Explore => explore,
    Sweep => sweep,
    Trace => trace,
    Bench => bench,
    Doctor => doctor,
    Env => env,
    Cdi => cdi,
    Profiles => profiles,
    Completions => completions,
    Man => man,
}

/// An RDMA adapter made of software
///
/// Unmodified verbs programs run on it with no root, no kernel module and no hardware.
#[derive(Parser)]
#[command(
    name = "softhca",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  softhca run -- ibv_devinfo              look at the device
  softhca run -- ib_write_bw              a server in one terminal...
  softhca run -- ib_write_bw 127.0.0.1    ...and its client in another

SOFTHCA_LOG=info shows why verbs are refused. The levels are off, error, warn, info, debug, trace."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

pub(crate) fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { OWN_FAILURE } else { 0 });
        }
    };
    // The status of the others is a verdict, which a closed pipe must not turn into a pass.
    let only_prints = !matches!(
        cli.command,
        Command::Run(_)
            | Command::Sweep(_)
            | Command::Explore(_)
            | Command::Demo(_)
            | Command::Doctor(_)
            | Command::Bench(_)
    );
    let outcome = softhca_daemon::log::start().and_then(|()| cli.command.run());
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        let io = error.downcast_ref::<std::io::Error>();
        if only_prints && io.is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        format!("{error:#}")
            .lines()
            .for_each(softhca_daemon::log::say);
        ExitCode::from(OWN_FAILURE)
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_subcommand_has_examples() {
        Cli::command().debug_assert();
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string);
            let name = command.get_name();
            assert!(help.is_some_and(|help| help.contains("Example")), "{name}");
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
