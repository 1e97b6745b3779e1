//! `softhca run`

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use anyhow::{Result, bail};
use softhca_types::{FindingKind, Severity, words};

use crate::config::{FabricOptions, with_pid};
use crate::launcher::{self, ClientSocket, Identity, Launch, ReportFile, Target};
use softhca_daemon::log::say;

pub(super) const NEVER_FIRED: u8 = 3;
const MISUSE: u8 = 4;
const NO_TRAFFIC: u8 = 5;

/// Run a command with softhca's devices in place of the machine's
///
/// With any fabric option and without --fabric, the command gets a private fabric that ends with
/// its last process. Otherwise it joins the daemon at SOFTHCA_SOCKET or, if that is not set, your
/// default fabric, which starts when needed and exits when idle.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca run -- ib_write_bw                            a server in one terminal...
  softhca run -- ib_write_bw 127.0.0.1                  ...and its client in another
  softhca run --private --expect-traffic -- make test   tests on a fabric of their own
  softhca run --strict -- ./app                         under the checker
  softhca run --profile e810 -- ./app                   with the limits of another adapter
  softhca run --fabric lab --nodes 2 --node 1 -- ./app  on the second of two hosts

The exit status is the command's, except that success becomes 3 if a fault rule never fired, 4 for
an error under --strict, or 5 for no traffic under --expect-traffic. softhca's own failures give
125, a command that cannot be executed 126, and one that is not found 127.")]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    identity: Identity,

    /// Report misuse of verbs that hardware tolerates; exit with 4 if the command succeeds and
    /// some is an error
    #[arg(long)]
    strict: bool,

    /// Kinds of finding that --strict neither prints nor fails for, such as leaked-objects
    #[arg(
        long,
        value_name = "KIND,...",
        value_delimiter = ',',
        requires = "strict"
    )]
    #[arg(value_parser = |word: &str| words::choose(word, FindingKind::ALL, FindingKind::name))]
    allow: Vec<FindingKind>,

    /// Kinds of warning that --strict treats as errors, such as receiver-not-ready
    #[arg(
        long,
        value_name = "KIND,...",
        value_delimiter = ',',
        requires = "strict"
    )]
    #[arg(value_parser = |word: &str| words::choose(word, FindingKind::ALL, FindingKind::name))]
    deny: Vec<FindingKind>,

    /// Exit with 5 if the command succeeds but no payload crossed the device, or less than SIZE
    #[arg(long, value_name = "SIZE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "1", value_parser = words::size)]
    expect_traffic: Option<u64>,

    /// Write the run's counters, rules, reasons and findings as JSON; %p stands for the process id
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Draw the run's traffic, queues, faults and findings in one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    options: FabricOptions,
}

impl Args {
    fn run_as_guest(self) -> Result<ExitCode> {
        let needs_report = [
            ("--strict", self.strict),
            ("--expect-traffic", self.expect_traffic.is_some()),
            ("--report", self.report.is_some()),
            ("--html", self.html.is_some()),
        ];
        if let Some((option, _)) = needs_report.iter().find(|(_, is_given)| *is_given) {
            bail!(
                "{option} needs a report, but {ClientSocket}; add --private for a fabric of your own"
            );
        }
        if let Some(obstacle) = launcher::injection_obstacle(&self.command[0]) {
            tracing::warn!("{obstacle}");
        }
        launcher::exec_as_guest(&self.target, &self.identity, &self.command)
    }

    pub(super) fn run(self) -> Result<ExitCode> {
        if let Some(kind) = self.deny.iter().find(|kind| self.allow.contains(kind)) {
            bail!("{} is under both --allow and --deny", kind.name());
        }
        let spec = softhca_control::RunSpec {
            strict: self.strict,
            timeline: self.html.is_some(),
            ..Default::default()
        };
        let launch = Launch::prepare_checked(&self.target, &self.options, &self.identity, spec);
        let mut launch = match launch {
            Err(error) if error.is::<ClientSocket>() => return self.run_as_guest(),
            launch => launch?,
        };
        let report_file = self.report.map(|path| ReportFile::create(with_pid(&path)));
        let report_file = report_file.transpose()?;
        let page_file = self
            .html
            .map(|path| ReportFile::create(with_pid(&path)))
            .transpose()?;
        if let Some(obstacle) = launcher::injection_obstacle(&self.command[0]) {
            tracing::warn!("{obstacle}");
        }

        let status = launch.execute(launch.command(&self.command))?;
        let mut report = match launch.report() {
            Ok(report) => report,
            // The command's own failure says more than ours would.
            Err(error) if !status.success() => {
                say(format_args!("{error:#}"));
                return Ok(launch.finish(status));
            }
            Err(error) => return Err(error),
        };
        for finding in &mut report.findings {
            finding.allowed = self.allow.contains(&finding.misuse.kind);
            if self.deny.contains(&finding.misuse.kind) {
                finding.severity = Severity::Error;
            }
        }
        if !was_stopped(status) {
            report.waits.clear();
        }
        if !status.success() || self.strict || report_file.is_some() {
            crate::source::add_lines(&mut report);
        }
        let written = report_file.map_or(Ok(()), |file| file.write(&report));
        let title = self.command.join(" ".as_ref());
        let written = written.and(page_file.map_or(Ok(()), |file| {
            file.write_page(&title.to_string_lossy(), &report)
        }));
        launcher::announce_host_limit(&report);
        if let Err(error) = &written {
            say(format_args!("{error:#}"));
        }

        let has_misused = self.strict && launcher::announce_findings(&report);
        if !status.success() {
            launcher::announce_reasons(&report);
            return Ok(launch.finish(status));
        }
        if launcher::announce_unfired(&report) {
            return Ok(NEVER_FIRED.into());
        }
        if has_misused {
            return Ok(MISUSE.into());
        }
        // A run that has both ends counts each byte as sent and as received.
        let bytes = report
            .counters
            .bytes_sent
            .max(report.counters.bytes_received);
        if let Some(expected) = self.expect_traffic.filter(|expected| bytes < *expected) {
            let payload = match bytes {
                0 => "no payload".to_owned(),
                _ => format!("only {bytes} of the expected {expected} bytes"),
            };
            say(format_args!(
                "the command succeeded, but {payload} crossed the device; did it fall back to TCP?"
            ));
            return Ok(NO_TRAFFIC.into());
        }
        Ok(written.map_or(super::OWN_FAILURE.into(), |()| ExitCode::SUCCESS))
    }
}

/// Whether a signal from outside ended the command, as the kernel, a shell or `timeout` says it.
fn was_stopped(status: ExitStatus) -> bool {
    const TIMED_OUT: i32 = 124;
    let signal = status.signal().or(status.code().map(|code| code - 128));
    let stops = [
        libc::SIGHUP,
        libc::SIGINT,
        libc::SIGQUIT,
        libc::SIGKILL,
        libc::SIGALRM,
        libc::SIGTERM,
    ];
    status.code() == Some(TIMED_OUT) || signal.is_some_and(|signal| stops.contains(&signal))
}
