//! `--profile all`: one search on each built-in adapter, and a table of what came of them.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};

use anyhow::{Result, bail};
use softhca_types::Profile;

use super::results::{Failure, Results, replay_line, replay_words};
use super::runner::Trial;

/// The command fails with neither chaos nor a fault, so there is nothing to search.
#[derive(Debug)]
pub(crate) struct PlainFailure {
    message: String,
    output: String,
    failure: Failure,
}

impl PlainFailure {
    pub(crate) fn error(message: String, trial: Trial, arguments: &[OsString]) -> anyhow::Error {
        let replay = replay_words(arguments);
        let summary = trial
            .last_words()
            .unwrap_or(format!("the command {}", trial.ending));
        let failure = Failure {
            id: "plain".into(),
            result: format!("{} plainly", trial.ending),
            explanation: format!(
                "{message}: {summary}\n    {}",
                replay_line(&replay).unwrap_or_default()
            ),
            summary,
            replay,
            ..Failure::default()
        };
        Self {
            message,
            output: trial.output,
            failure,
        }
        .into()
    }
}

impl fmt::Display for PlainFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for PlainFailure {}

/// How many searches [`search_each`] makes.
pub(crate) fn count(is_all: bool) -> u32 {
    if is_all {
        Profile::BUILT_IN.len() as u32
    } else {
        1
    }
}

/// Calls `search` with more options for `softhca run`, and with the ids that are accepted there.
pub(crate) fn search_each(
    command: &str,
    is_all: bool,
    accepted: &[String],
    search: impl Fn(&[OsString], &[String]) -> Result<Results>,
) -> Result<Results> {
    if !is_all {
        return search(&[], accepted).inspect_err(|error| {
            if let Some(plain) = error.downcast_ref::<PlainFailure>() {
                eprint!("{}", plain.output);
            }
        });
    }
    let (mut all, mut rows, mut has_run) = (Results::new(command), Vec::new(), false);
    for (name, _) in Profile::BUILT_IN {
        writeln!(io::stdout(), "On {name}:")?;
        let prefix = format!("{name}: ");
        let own = accepted.iter().filter_map(|id| id.strip_prefix(&prefix));
        let own = Vec::from_iter(own.map(str::to_owned));
        let results = match search(&["--profile", name].map(OsString::from), &own) {
            Ok(results) => {
                has_run = true;
                results
            }
            Err(error) => {
                let (failure, mut results) = (
                    error.downcast::<PlainFailure>()?.failure,
                    Results::default(),
                );
                writeln!(io::stdout(), "{}", failure.explanation)?;
                results.add(failure, &own);
                results
            }
        };
        writeln!(io::stdout())?;
        rows.push((name, row(&results)));
        all.runs += results.runs;
        for (behaviour, hits) in results.exercised {
            *all.exercised.entry(behaviour).or_default() += hits;
        }
        for mut failure in results.failures.into_iter().chain(results.accepted) {
            failure.id.insert_str(0, &prefix);
            failure.profile = Some((*name).into());
            all.add(failure, accepted);
        }
    }
    writeln!(io::stdout(), "{:<12} {:<19} WHY", "PROFILE", "RESULT")?;
    for (name, (result, why)) in rows {
        writeln!(
            io::stdout(),
            "{}",
            format!("{name:<12} {result:<19} {why}").trim_end()
        )?;
    }
    if !has_run {
        bail!("the command fails plainly on every adapter");
    }
    Ok(all)
}

fn row(results: &Results) -> (String, String) {
    match (&results.failures[..], results.accepted.len()) {
        ([], 0) => ("passed".into(), String::new()),
        ([], known) => (
            "passed".into(),
            format!("the baseline accepts {known} failures"),
        ),
        ([only], _) => (only.result.clone(), only.summary.clone()),
        ([first, more @ ..], _) => (
            first.result.clone(),
            format!("{}, and {} more", first.summary, more.len()),
        ),
    }
}
