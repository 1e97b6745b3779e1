//! Runs a command again and again, with another of its verb calls failing each time.

mod outcome;
mod plan;

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use softhca_control::Report;
use softhca_fault::{Rule, quote};
use softhca_types::words::counted;

pub(crate) use self::plan::Each;
use crate::trials::profiles::PlainFailure;
use crate::trials::results::{Failure, Results, replay_words};
use crate::trials::runner::{Ending, Runner};

pub(crate) struct Sweep<'a> {
    pub(crate) each: Each,
    pub(crate) verb: &'a str,
    pub(crate) errno: &'a str,
    pub(crate) timeout: Duration,
    pub(crate) options: Vec<OsString>,
    pub(crate) command: &'a [OsString],
}

impl Sweep<'_> {
    /// Prints what it finds, apart from the failures whose ids are `accepted`.
    pub(crate) fn run(mut self, needs_seed: bool, accepted: &[String]) -> Result<Results> {
        let verb = quote(self.verb);
        format!("fail={},verb={verb}", quote(self.errno)).parse::<Rule>()?;
        let mut runner = Runner::new(self.timeout)?;
        let report = self.census(&mut runner, &format!("mark-calls,verb={verb},optional"))?;
        if needs_seed {
            self.options
                .extend(["--seed".into(), report.seed.to_string().into()]);
        }
        let calls = Vec::from_iter(report.faults.into_iter().flat_map(|rule| rule.calls));
        ensure!(
            !calls.is_empty(),
            "the command called no verb that --verb {verb} selects"
        );

        let victims = plan::victims(&calls, self.each);
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {eta:>4} {wide_msg}")?;
        let progress = ProgressBar::new(victims.len() as u64).with_style(style);
        let (mut listed, mut crashes, mut handled, mut missed) = (Vec::new(), Vec::new(), 0, 0);
        for victim in progress.wrap_iter(victims.iter()) {
            progress.set_message(victim.to_string());
            let (rule, count) = (
                victim.rule(self.errno),
                format!("mark-calls,verb={},optional", victim.verb.name()),
            );
            let trial = runner.run(&self.arguments(&[&rule, &count]))?;
            if trial.missed(&rule) {
                missed += 1;
                continue;
            }
            let replay = replay_words(&self.arguments(&[&rule]));
            let failure = Failure {
                id: format!("{}: {}", trial.ending, victim.id()),
                result: trial.ending.to_string(),
                summary: outcome::summary(victim, &trial),
                set_apart: outcome::excuse(victim, &trial, &calls),
                explanation: outcome::explanation(victim, &trial, &replay)?,
                replay,
                ..Failure::default()
            };
            match trial.ending {
                Ending::Failed => {
                    handled += 1;
                    let has_crashed = trial.stops.iter().any(|stop| !stop.is_deliberate);
                    crashes.extend(has_crashed.then_some((failure, victim)));
                }
                _ => listed.push((failure, victim)),
            }
        }
        progress.finish_and_clear();

        let (mut out, mut results) = (io::stdout().lock(), Results::new("sweep"));
        let new = listed.iter().filter(|(run, _)| !accepted.contains(&run.id));
        outcome::print(
            &mut out,
            &Vec::from_iter(new.chain(&crashes).map(|(run, victim)| (run, *victim))),
        )?;
        let (runs, unreported) = (victims.len(), listed.len());
        listed.sort_by_key(|(run, _)| (run.set_apart, run.result.clone()));
        listed
            .into_iter()
            .for_each(|(failure, _)| results.add(failure, accepted));
        if !crashes.is_empty() {
            writeln!(
                out,
                "In {} the command failed, as it should, but one of its processes crashed. They do not count for the exit status.",
                counted(crashes.len(), "run")
            )?;
        }
        if let known @ 1.. = results.accepted.len() {
            writeln!(
                out,
                "The baseline accepts {}, which this list leaves out.",
                counted(known, "run")
            )?;
        }
        writeln!(
            out,
            "{}: {handled} reported the failure, {unreported} did not, {missed} never made the call",
            counted(runs, "run")
        )?;
        results.runs = runs as u64;
        Ok(results)
    }

    /// The run in which nothing fails.
    fn census(&self, runner: &mut Runner, rule: &str) -> Result<Report> {
        let trial = runner.run(&self.arguments(&[rule]))?;
        match trial.ending {
            Ending::Succeeded => trial.report.context("the first run left no report"),
            ending => {
                let message = match ending {
                    Ending::Hung => format!(
                        "the command takes over {:?} with no fault; raise --timeout",
                        self.timeout
                    ),
                    _ => "the command fails with no fault".into(),
                };
                Err(PlainFailure::error(message, trial, &self.arguments(&[])))
            }
        }
    }

    /// The arguments of `softhca run` for one trial.
    fn arguments(&self, rules: &[&str]) -> Vec<OsString> {
        let faults = rules
            .iter()
            .flat_map(|rule| ["--fault", rule])
            .chain(["--"]);
        let own = Vec::from_iter(faults.map(OsString::from));
        [&self.options[..], &own, self.command].concat()
    }
}
