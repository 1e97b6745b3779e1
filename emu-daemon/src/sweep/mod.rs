//! Runs a command again and again, with another of its verb calls failing each time.

mod plan;
mod trial;

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use softhca_fault::{Rule, quote};

pub(crate) use self::plan::Each;
use self::plan::Victim;
use self::trial::{Ending, Runner};

pub(crate) struct Sweep {
    pub(crate) each: Each,
    pub(crate) verb: String,
    pub(crate) errno: String,
    pub(crate) timeout: Duration,
    pub(crate) options: Vec<OsString>,
    pub(crate) command: Vec<OsString>,
}

impl Sweep {
    /// Prints what it finds, and returns whether that was nothing.
    pub(crate) fn run(mut self, needs_seed: bool) -> Result<bool> {
        let verb = quote(&self.verb);
        format!("fail={},verb={verb}", quote(&self.errno)).parse::<Rule>()?;
        let mut runner = Runner::new(self.timeout)?;

        let census = runner.run(&self.arguments(&format!("mark-calls,verb={verb},optional")))?;
        let report = match census.ending {
            Ending::Succeeded => census.report.context("the first run left no report")?,
            Ending::Hung => bail!(
                "the command takes over {:?} with no fault; raise --timeout",
                self.timeout
            ),
            _ => {
                io::stderr().write_all(&runner.output()?)?;
                bail!("the command fails with no fault");
            }
        };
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
        let (mut findings, mut handled, mut missed) = (Vec::new(), 0, 0);
        for victim in &victims {
            progress.set_message(victim.to_string());
            let rule = victim.rule(&self.errno);
            let trial = runner.run(&self.arguments(&rule))?;
            match trial.ending {
                _ if trial.missed(&rule) => missed += 1,
                Ending::Failed => handled += 1,
                ending => findings.push((ending, victim)),
            }
            progress.inc(1);
        }
        progress.finish_and_clear();

        let mut out = io::stdout().lock();
        self.write_table(&mut out, &findings)?;
        let (runs, listed) = (victims.len(), findings.len());
        writeln!(
            out,
            "{runs} runs: {handled} reported the failure, {listed} did not, {missed} never made the call"
        )?;
        Ok(findings.is_empty())
    }

    /// The arguments of `softhca run` for one trial.
    fn arguments(&self, rule: &str) -> Vec<OsString> {
        let fault = ["--fault", rule, "--"].map(OsString::from);
        [&self.options[..], &fault, &self.command].concat()
    }

    fn write_table(&self, out: &mut impl Write, findings: &[(Ending, &Victim)]) -> Result<()> {
        if !findings.is_empty() {
            writeln!(out, "{:<19} FAILING CALL", "RESULT")?;
        }
        for (ending, victim) in findings {
            let arguments = self.arguments(&victim.rule(&self.errno));
            let words = Vec::from_iter(arguments.iter().map(|word| word.to_string_lossy()));
            let line = shlex::try_join(words.iter().map(|word| &**word))?;
            writeln!(
                out,
                "{:<19} {victim}\n    softhca run {line}",
                ending.to_string()
            )?;
        }
        Ok(())
    }
}
