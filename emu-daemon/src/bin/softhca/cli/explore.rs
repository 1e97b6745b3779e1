//! `softhca explore`

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use softhca_fault::{BEHAVIOURS, Behaviour};
use softhca_types::words;

use super::verbatim::Verbatim;
use crate::chaos;
use crate::explore::{Explore, Subject};
use crate::trials::profiles;
use crate::trials::results::ResultFiles;

/// Search for bugs that only show on a busy cluster, by doing all that an adapter may
///
/// The command runs once plainly, and then under many seeds, always on a private fabric. A failure is
/// confirmed, shrunk and explained. The exit status is 1 if one is found.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca explore -- ./app
  softhca explore --profile all --runs 20 -- ./app
  softhca explore --nodes 2 --time 1m --without lost-ack -- ./job
  softhca explore --runs 400 --shard 2/4 --junit explore.xml -- make test")]
pub(super) struct Args {
    /// Stop after this many runs, over all shards
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    runs: u32,

    /// Start no further run after this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = words::duration)]
    time: Duration,

    /// A run that takes longer has hung [default: 5s and 20 times the plain run]
    #[arg(long, value_name = "TIME", value_parser = words::duration)]
    timeout: Option<Duration>,

    /// Runs at a time; they must not need the same TCP ports or files
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,

    /// Take only the Ith of N parts of the seeds, counting from 1
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = shard)]
    shard: (usize, usize),

    /// Use only these behaviours
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = chaos::parse)]
    only: Vec<&'static Behaviour>,

    /// Leave these out
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = chaos::parse)]
    without: Vec<&'static Behaviour>,

    /// Let the errors that the checker finds fail a run
    #[arg(long)]
    strict: bool,

    /// Show AddressSanitizer, ThreadSanitizer and valgrind which buffers the device is using
    #[arg(long)]
    annotate: bool,

    #[command(flatten)]
    files: ResultFiles,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    options: Verbatim,
}

impl Args {
    pub(super) fn run(mut self) -> Result<ExitCode> {
        let is_all = self.options.take_all_profiles();
        self.options.remove("--seed");
        let Verbatim { parsed, mut words } = self.options;
        ensure!(
            parsed.capture.is_none(),
            "every run would overwrite --capture; add it to the command line that repeats one"
        );
        ensure!(
            parsed.chaos.is_none(),
            "explore chooses the chaos itself; use --only or --without"
        );
        let first = parsed.settings()?.seed.unwrap_or(1);
        words.extend(self.strict.then(|| "--strict".into()));
        words.extend(self.annotate.then(|| "--annotate".into()));
        let among = |list: &[&Behaviour], behaviour: &Behaviour| {
            list.iter().any(|other| other.name == behaviour.name)
        };
        let behaviours = Vec::from_iter(BEHAVIOURS.iter().filter(|it| {
            (self.only.is_empty() || among(&self.only, it)) && !among(&self.without, it)
        }));
        ensure!(
            !behaviours.is_empty(),
            "--only and --without leave no behaviour"
        );
        let seeds = Vec::from_iter(
            (0..self.runs.into())
                .map(|run| first.wrapping_add(run))
                .skip(self.shard.0 - 1)
                .step_by(self.shard.1),
        );
        ensure!(
            !seeds.is_empty(),
            "--runs {} leaves no seed for this shard",
            self.runs
        );
        let search = |profile: &[OsString], accepted: &[String]| {
            Explore {
                subject: Subject {
                    options: [&words, profile].concat(),
                    command: self.command.clone(),
                    allows_for_holds: self.timeout.is_none(),
                },
                behaviours: &behaviours,
                seeds: &seeds,
                shard: self.shard,
                time: self.time / profiles::count(is_all),
                timeout: self.timeout,
                jobs: self.jobs,
                checks_registrations: !self.strict && self.only.is_empty() && self.shard.0 == 1,
                accepted,
            }
            .run()
        };
        (self.files).around(|accepted| profiles::search_each("explore", is_all, &accepted, search))
    }
}

fn shard(text: &str) -> Result<(usize, usize), String> {
    let parts = text
        .split_once('/')
        .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
    parts
        .filter(|(index, count)| (1..=*count).contains(index))
        .ok_or_else(|| format!("{text:?} is not a part such as 1/4, counting from 1"))
}
