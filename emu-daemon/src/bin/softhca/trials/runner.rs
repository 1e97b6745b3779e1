//! One `softhca run` under a time limit.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process_group, waitid};
use softhca_control::Report;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::signal::unix::{self, SignalKind};

use super::stops::{Stop, crash_signal};

/// How long the processes of a run that has hung get to say where they are.
const LAST_WORDS: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Succeeded,
    Failed,
    /// With the signal's name.
    Crashed(&'static str),
    Hung,
}

impl Ending {
    /// `run`, like a shell, adds 128 to a signal's number. Other large statuses are a program's
    /// own, such as `return -1`.
    fn of(status: ExitStatus) -> Self {
        match status.code().and_then(|code| crash_signal(code - 128)) {
            _ if status.success() => Self::Succeeded,
            Some(signal) => Self::Crashed(signal),
            None => Self::Failed,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded => f.write_str("claimed success"),
            Self::Failed => f.write_str("failed"),
            Self::Crashed(signal) => write!(f, "crashed ({signal})"),
            Self::Hung => f.write_str("hung"),
        }
    }
}

pub(crate) struct Trial {
    pub(crate) ending: Ending,
    /// A run that is killed writes none.
    pub(crate) report: Option<Report>,
    /// The end of what it printed.
    pub(crate) output: String,
    pub(crate) stops: Vec<Stop>,
}

impl Trial {
    /// The last thing that went wrong on the device, or else the last line of output.
    pub(crate) fn last_words(&self) -> Option<String> {
        let reason = self
            .report
            .as_ref()
            .and_then(|report| report.reasons.last());
        let line = || self.own_lines().next_back();
        let words = reason.map(|reason| reason.text.as_str()).or_else(line)?;
        Some(softhca_daemon::log::printable(words).to_string())
    }

    /// Its output, without what `softhca run` has added.
    pub(crate) fn own_lines(&self) -> impl DoubleEndedIterator<Item = &str> {
        (self.output.lines())
            .filter(|line| !line.starts_with("softhca: ") && !line.trim().is_empty())
    }

    /// Whether `rule` is known not to have fired.
    pub(crate) fn missed(&self, rule: &str) -> bool {
        let mut rules = self.report.iter().flat_map(|report| &report.faults);
        rules.any(|status| status.hits == 0 && status.rule.to_string() == rule)
    }
}

pub(crate) struct Runner {
    pub(crate) timeout: Duration,
    directory: TempDir,
    signals: [unix::Signal; 3],
    runtime: Runtime,
}

impl Runner {
    pub(crate) fn new(timeout: Duration) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let entered = runtime.enter();
        let signals = [
            unix::signal(SignalKind::interrupt())?,
            unix::signal(SignalKind::terminate())?,
            unix::signal(SignalKind::hangup())?,
        ];
        drop(entered);
        let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
        Ok(Self {
            timeout,
            directory,
            signals,
            runtime,
        })
    }

    fn output(&self) -> Result<String> {
        let mut file = File::open(self.directory.path().join("output"))?;
        file.seek(SeekFrom::Start(
            file.metadata()?.len().saturating_sub(64 << 10),
        ))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    pub(crate) fn run(&mut self, arguments: &[OsString]) -> Result<Trial> {
        let report = self.directory.path().join("report");
        File::create(&report)?;
        let output = File::create(self.directory.path().join("output"))?;
        let crashes = self.directory.path().join("crashes");
        fs::create_dir_all(&crashes)?;
        let mut child = Command::new(env::current_exe()?)
            .env("SOFTHCA_CRASHES", &crashes)
            .args(["run", "--report"])
            .arg(&report)
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()
            .context("cannot start a run")?;

        let group = Pid::from_child(&child);
        let [interrupt, terminate, hangup] = &mut self.signals;
        let in_time = self.runtime.block_on(async {
            // Until it is reaped, its number names no other process group.
            let mut exit = tokio::task::spawn_blocking(move || {
                rustix::io::retry_on_intr(|| {
                    waitid(
                        WaitId::Pid(group),
                        WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
                    )
                })
                .is_ok()
            });
            let end = async {
                let in_time = tokio::time::timeout(self.timeout, &mut exit).await.is_ok();
                if !in_time {
                    _ = kill_process_group(group, rustix::process::Signal::URG);
                    tokio::time::sleep(LAST_WORDS).await;
                    // A run that is interrupted still writes its report.
                    _ = rustix::process::kill_process(group, rustix::process::Signal::TERM);
                    _ = tokio::time::timeout(Duration::from_secs(1), exit).await;
                }
                in_time
            };
            tokio::select! {
                in_time = end => Some(in_time),
                _ = interrupt.recv() => None,
                _ = terminate.recv() => None,
                _ = hangup.recv() => None,
            }
        });
        // A server whose client gave up would hold its port against the next run.
        _ = kill_process_group(group, rustix::process::Signal::KILL);
        let status = child.wait()?;
        let Some(in_time) = in_time else {
            bail!("interrupted")
        };
        Ok(Trial {
            output: self.output()?,
            stops: Stop::take_all(&crashes)?,
            ending: if in_time {
                Ending::of(status)
            } else {
                Ending::Hung
            },
            report: serde_json::from_slice(&fs::read(report)?).ok(),
        })
    }
}
