//! The command that is explored, and the arguments of each of its runs.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use softhca_fault::{Behaviour, Rule};

use crate::trials::runner::{Ending, Runner, Trial};

pub(crate) struct Subject {
    /// The options of `softhca run` that every run has.
    pub(crate) options: Vec<OsString>,
    pub(crate) command: Vec<OsString>,
    /// Whether a run gets more time if holds have taken much of it.
    pub(crate) allows_for_holds: bool,
}

/// What one run has besides.
#[derive(Clone, Debug)]
pub(super) struct Case {
    pub(super) seed: u64,
    pub(super) rules: Vec<Rule>,
}

impl Case {
    pub(super) fn plain(seed: u64) -> Self {
        Self {
            seed,
            rules: Vec::new(),
        }
    }

    pub(super) fn behaviours(&self) -> impl Iterator<Item = &'static Behaviour> {
        self.rules.iter().filter_map(Rule::behaviour)
    }
}

impl Subject {
    pub(super) fn arguments(&self, case: &Case) -> Vec<OsString> {
        let faults = case
            .rules
            .iter()
            .flat_map(|rule| ["--fault".into(), rule.to_string()]);
        let own = ["--seed".into(), case.seed.to_string()]
            .into_iter()
            .chain(faults)
            .chain(["--".into()]);
        self.options
            .iter()
            .cloned()
            .chain(own.map(OsString::from))
            .chain(self.command.iter().cloned())
            .collect()
    }

    pub(super) fn run(&self, runner: &mut Runner, case: &Case) -> Result<Trial> {
        let usual = runner.timeout;
        loop {
            let trial = runner.run(&self.arguments(case))?;
            // Holds grow rarer as a run goes on, so this comes to an end.
            let needed = usual + held(&trial);
            let is_final = !self.allows_for_holds || trial.ending != Ending::Hung;
            if is_final || needed < runner.timeout + usual / 4 {
                runner.timeout = usual;
                return Ok(trial);
            }
            runner.timeout = needed + held(&trial);
        }
    }
}

/// The most time that chaos can have cost a run.
fn held(trial: &Trial) -> Duration {
    let rules = trial.report.iter().flat_map(|report| &report.faults);
    rules
        .map(|status| status.rule.longest_delay().mul_f64(status.hits as f64))
        .sum()
}
