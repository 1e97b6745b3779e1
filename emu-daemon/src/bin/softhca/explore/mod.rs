//! Runs a command under many seeds of chaos, until it fails.

mod failure;
mod registration;
mod search;
mod shrink;
mod subject;

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use softhca_types::words::counted;

use self::search::Search;
use self::subject::Case;
pub(crate) use self::subject::Subject;
use crate::chaos::Behaviours;
use crate::trials::profiles::PlainFailure;
use crate::trials::results::{Failure, Results};
use crate::trials::runner::{Ending, Runner, Trial};

/// A failure must come again within so many repeats, or it is only counted.
const CONFIRMATIONS: u32 = 4;

pub(crate) struct Explore<'a> {
    pub(crate) subject: Subject,
    pub(crate) behaviours: &'a Behaviours,
    /// The seeds of this shard.
    pub(crate) seeds: &'a [u64],
    pub(crate) shard: (usize, usize),
    pub(crate) time: Duration,
    pub(crate) timeout: Option<Duration>,
    pub(crate) jobs: u16,
    /// Whether one more run looks for stale registrations.
    pub(crate) checks_registrations: bool,
    /// The sets of behaviours whose failures are known.
    pub(crate) accepted: &'a [String],
}

impl Explore<'_> {
    pub(crate) fn run(self) -> Result<Results> {
        let (start, mut runner) = (
            Instant::now(),
            Runner::new(self.timeout.unwrap_or(self.time))?,
        );
        let plain = self.subject.run(&mut runner, &Case::plain(self.seeds[0]))?;
        if plain.ending != Ending::Succeeded {
            let message = format!("the command {} without any chaos", plain.ending);
            let arguments = self.subject.arguments(&Case::plain(self.seeds[0]));
            return Err(PlainFailure::error(message, plain, &arguments));
        }
        runner.timeout = self
            .timeout
            .unwrap_or(Duration::from_secs(5) + 20 * start.elapsed());

        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {eta:>4} {wide_msg}")?;
        let progress = ProgressBar::new(self.seeds.len() as u64).with_style(style);
        let search = Mutex::new(Search::new(self.seeds, self.shard, self.behaviours.clone()));
        let (mut results, mut unconfirmed) = (Results::new("explore"), 0);
        if self.checks_registrations
            && let Some(failure) = registration::check(&self.subject, &mut runner, self.seeds[0])?
        {
            results.add(failure, self.accepted);
        }
        while results.failures.is_empty()
            && let Some((case, trial)) =
                self.next_failure(&search, runner.timeout, start + self.time, &progress)?
        {
            progress.set_message("confirming and shrinking a failure");
            let Some(shrunk) =
                shrink::shrink(&self.subject, &mut runner, case, trial, CONFIRMATIONS)?
            else {
                unconfirmed += 1;
                continue;
            };
            let failure = failure::explain(&self.subject, &mut runner, &shrunk)?;
            (failure.behaviours.iter()).for_each(|name| search.lock().unwrap().give_up(name));
            results.add(failure, self.accepted);
        }
        progress.finish_and_clear();
        let search = search.into_inner().unwrap();
        (results.runs, results.exercised) = (search.runs, search.hits);
        self.print(&results, unconfirmed)?;
        Ok(results)
    }

    fn next_failure(
        &self,
        search: &Mutex<Search<'_>>,
        timeout: Duration,
        deadline: Instant,
        progress: &ProgressBar,
    ) -> Result<Option<(Case, Trial)>> {
        let found = Mutex::new(None);
        let job = || -> Result<()> {
            let mut runner = Runner::new(timeout)?;
            while found.lock().unwrap().is_none()
                && Instant::now() < deadline
                && let Some((case, is_first)) = { search.lock().unwrap().next_case() }
            {
                progress.set_message(Vec::from_iter(case.behaviours().map(|it| it.name)).join(" "));
                let trial = self.subject.run(&mut runner, &case)?;
                search.lock().unwrap().count(&trial, is_first);
                progress.inc(1);
                if trial.ending != Ending::Succeeded {
                    found.lock().unwrap().get_or_insert((case, trial));
                }
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let jobs = Vec::from_iter((0..self.jobs).map(|_| scope.spawn(job)));
            jobs.into_iter().try_for_each(|job| {
                job.join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
        Ok(found.into_inner().unwrap())
    }

    fn print(&self, results: &Results, unconfirmed: u32) -> Result<()> {
        let mut out = io::stdout().lock();
        for Failure { id, .. } in &results.accepted {
            writeln!(
                out,
                "The command fails under {id}, which the baseline accepts."
            )?;
        }
        if let Some(failure) = results.failures.first() {
            return Ok(writeln!(
                out,
                "Found in run {}: {}",
                results.runs.max(1),
                failure.explanation
            )?);
        }
        writeln!(
            out,
            "No failure in {}. The device has used these freedoms:",
            counted(results.runs, "run")
        )?;
        for behaviour in self.behaviours {
            match results.exercised.get(behaviour.name) {
                Some(hits @ 1..) => {
                    writeln!(out, "  {:24} {}", behaviour.name, counted(hits, "time"))?
                }
                _ => writeln!(out, "  {:24} found no occasion", behaviour.name)?,
            }
        }
        if unconfirmed > 0 {
            writeln!(
                out,
                "{} failed once, and not in {CONFIRMATIONS} repeats with the same seed.",
                counted(unconfirmed, "run")
            )?;
        }
        Ok(())
    }
}
