//! The reports of `explore` and `sweep`, as JSON and as JUnit.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::config::with_pid;
use crate::launcher::ReportFile;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Results {
    #[serde(default)]
    command: String,
    #[serde(default)]
    pub(crate) runs: u64,
    pub(crate) failures: Vec<Failure>,
    /// The failures that the baseline has too.
    #[serde(default)]
    pub(crate) accepted: Vec<Failure>,
    /// How often each behaviour has acted.
    #[serde(default)]
    pub(crate) exercised: BTreeMap<String, u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Failure {
    /// What a baseline knows it by.
    pub(crate) id: String,
    #[serde(default)]
    pub(crate) result: String,
    /// Under `--profile all`, the adapter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) profile: Option<String>,
    /// One line that says why. Failures that end alike have the same.
    #[serde(default)]
    pub(crate) summary: String,
    /// Why a sweep takes it for no bug.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) set_apart: Option<Excuse>,
    #[serde(default)]
    pub(crate) behaviours: Vec<String>,
    #[serde(default)]
    pub(crate) explanation: String,
    #[serde(default)]
    pub(crate) replay: Vec<String>,
}

/// Why a command may rightly succeed although a call has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Excuse {
    IgnoredDestroy,
    LibraryProbe,
    Retry,
}

impl Results {
    pub(crate) fn new(command: &str) -> Self {
        Self {
            command: command.into(),
            ..Self::default()
        }
    }

    /// Files a failure under those that a baseline has `accepted`, or under the new ones.
    pub(crate) fn add(&mut self, failure: Failure, accepted: &[String]) {
        match accepted.contains(&failure.id) {
            true => self.accepted.push(failure),
            false => self.failures.push(failure),
        }
    }

    fn junit(&self) -> Result<String> {
        let (name, failures, skipped) = (
            format!("softhca {}", self.command),
            self.failures.len(),
            self.accepted.len(),
        );
        let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
        writeln!(
            xml,
            r#"<testsuite name="{name}" tests="{}" failures="{failures}" skipped="{skipped}">"#,
            failures.max(1) + skipped
        )?;
        for (list, tag) in [(&self.failures, "failure"), (&self.accepted, "skipped")] {
            for failure in list {
                let [id, result, text] =
                    [&failure.id, &failure.result, &failure.explanation].map(|text| escaped(text));
                writeln!(
                    xml,
                    r#"  <testcase classname="{name}" name="{id}"><{tag} message="{result}">{text}</{tag}></testcase>"#
                )?;
            }
        }
        if failures == 0 {
            writeln!(
                xml,
                r#"  <testcase classname="{name}" name="{} runs"/>"#,
                self.runs
            )?;
        }
        Ok(xml + "</testsuite>\n")
    }
}

fn escaped(text: &str) -> String {
    let one = |c: char| match c {
        '<' | '>' | '&' | '"' => format!("&#{};", u32::from(c)),
        '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}' => "\u{fffd}".into(),
        _ => c.into(),
    };
    text.chars().map(one).collect()
}

/// The whole command line of a run that has these arguments.
pub(crate) fn replay_words(arguments: &[OsString]) -> Vec<String> {
    let arguments = arguments
        .iter()
        .map(|word| word.to_string_lossy().into_owned());
    ["softhca".into(), "run".into()]
        .into_iter()
        .chain(arguments)
        .collect()
}

pub(crate) fn replay_line(words: &[String]) -> Result<String> {
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}

#[derive(clap::Args)]
pub(crate) struct ResultFiles {
    /// Write the results as JSON; %p stands for the process id
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Write them as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Accept the failures that this earlier --report has
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

impl ResultFiles {
    /// Gives `search` the ids that the baseline accepts, and writes what it finds.
    pub(crate) fn around(
        self,
        search: impl FnOnce(Vec<String>) -> Result<Results>,
    ) -> Result<ExitCode> {
        let read = |path: &PathBuf| {
            let parse = || {
                anyhow::Ok(serde_json::from_str::<Results>(
                    std::fs::read_to_string(path)?.trim_start_matches('\u{feff}'),
                )?)
            };
            parse().with_context(|| {
                format!(
                    "cannot read the baseline {}, which must be an earlier --report",
                    path.display()
                )
            })
        };
        let baseline = self
            .baseline
            .as_ref()
            .map(read)
            .transpose()?
            .unwrap_or_default();
        let [report, junit] = [self.report, self.junit].map(|path| {
            path.map(|path| ReportFile::create(with_pid(&path)))
                .transpose()
        });
        let (report, junit) = (report?, junit?);
        let results = search(
            baseline
                .failures
                .into_iter()
                .chain(baseline.accepted)
                .map(|failure| failure.id)
                .collect(),
        )?;
        report.map_or(Ok(()), |file| {
            file.write_text(&(serde_json::to_string_pretty(&results)? + "\n"))
        })?;
        junit.map_or(Ok(()), |file| file.write_text(&results.junit()?))?;
        Ok(if results.failures.is_empty() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
