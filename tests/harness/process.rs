//! A running command, and how it ended.

use std::fmt;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process, pidfd_open, waitid,
};
use softhca_types::Counters;

use super::{TIME_LIMIT, network, wait_until};

/// What a process has written to one stream.
#[derive(Clone, Default)]
pub(crate) struct Transcript(Arc<(Mutex<Written>, Condvar)>);

#[derive(Default)]
struct Written {
    bytes: Vec<u8>,
    ended: bool,
}

impl Transcript {
    pub(crate) fn of(mut stream: impl Read + Send + 'static) -> Self {
        let transcript = Self::default();
        let shared = transcript.0.clone();
        std::thread::spawn(move || {
            let (mut buffer, mut ended) = ([0; 4096], false);
            while !ended {
                let length = stream.read(&mut buffer).unwrap_or(0);
                ended = length == 0;
                let mut written = shared.0.lock().unwrap();
                written.bytes.extend(&buffer[..length]);
                written.ended = ended;
                shared.1.notify_all();
            }
        });
        transcript
    }

    /// All text so far, once it satisfies `enough`, has ended, or has taken too long.
    pub(crate) fn until(&self, enough: impl Fn(&str) -> bool) -> String {
        let text = |written: &Written| String::from_utf8_lossy(&written.bytes).into_owned();
        let waiting = |written: &mut Written| !written.ended && !enough(&text(written));
        let (written, changed) = &*self.0;
        let waited = changed.wait_timeout_while(written.lock().unwrap(), TIME_LIMIT, waiting);
        text(&waited.unwrap().0)
    }
}

/// A running command. Dropping it kills it.
pub(crate) struct Process {
    child: Child,
    command: String,
    stdout: Transcript,
    stderr: Transcript,
    pub(super) report: Option<PathBuf>,
}

impl Process {
    #[track_caller]
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args());
        let shown = format!("{:?}", Vec::from_iter(words));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = (command.spawn()).unwrap_or_else(|error| panic!("{shown}: {error}"));
        Self {
            stdout: Transcript::of(child.stdout.take().unwrap()),
            stderr: Transcript::of(child.stderr.take().unwrap()),
            child,
            command: shown,
            report: None,
        }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Returns once all its threads have stopped.
    pub(crate) fn stop(&self) {
        self.signal(Signal::STOP);
        waitid(WaitId::Pid(self.pid()), WaitIdOptions::STOPPED).unwrap();
    }

    /// Writes a line to its standard input.
    pub(crate) fn send_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Waits for a whole line of standard output that contains `marker`, and returns what follows.
    #[track_caller]
    pub(crate) fn wait_for(&self, marker: &str) -> String {
        let rest = |text: &str| Some(text.split_once(marker)?.1.split_once('\n')?.0.to_owned());
        let text = self.stdout.until(|text| rest(text).is_some());
        rest(&text).unwrap_or_else(|| panic!("no {marker:?} from {self}"))
    }

    /// Waits for `text` on standard error.
    #[track_caller]
    pub(crate) fn wait_for_log(&self, text: &str) {
        let log = self.stderr.until(|log| log.contains(text));
        assert!(log.contains(text), "no {text:?} from {self}");
    }

    /// Waits until something listens on a TCP port, without connecting to it.
    #[track_caller]
    pub(crate) fn wait_for_port(&mut self, port: u16) {
        let stopped = |child: &mut Child| child.try_wait().unwrap().is_some();
        wait_until("the server listens", || {
            network::is_listened_on(port) || stopped(&mut self.child)
        });
        assert!(!stopped(&mut self.child), "did not listen: {self}");
    }

    /// Closes its standard input, and waits for its end and that of its output.
    #[track_caller]
    pub(crate) fn finish(mut self) -> Outcome {
        self.child.stdin.take();
        if self.child.try_wait().unwrap().is_none() {
            let exit = pidfd_open(self.pid(), PidfdFlags::empty()).unwrap();
            let limit = TIME_LIMIT.try_into().unwrap();
            let wait = || poll(&mut [PollFd::new(&exit, PollFlags::IN)], Some(&limit));
            assert!(
                rustix::io::retry_on_intr(wait).unwrap() == 1,
                "hung: {self}"
            );
        }
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|text| text.until(|_| false));
        let report = (self.report.as_ref()).and_then(|path| std::fs::read(path).ok());
        Outcome {
            status: self.child.wait().unwrap(),
            command: self.command.clone(),
            stdout,
            stderr,
            report: serde_json::from_slice(&report.unwrap_or_default()).unwrap_or_default(),
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|text| text.until(|_| true));
        write!(
            f,
            "{}\n--- stdout\n{stdout}--- stderr\n{stderr}",
            self.command
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("at the failure: {self}");
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// How a command ended. Each check shows the command and its output when it fails.
pub(crate) struct Outcome {
    command: String,
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// The `--report` of [`Sandbox::run`](super::Sandbox::run), or null.
    pub(crate) report: serde_json::Value,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn success(self) -> Self {
        self.exits_with(0)
    }

    #[track_caller]
    pub(crate) fn failure(self) -> Self {
        assert!(!self.status.success(), "expected a failure: {self}");
        self
    }

    #[track_caller]
    pub(crate) fn exits_with(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected {code}: {self}");
        self
    }

    /// Checks that standard output or standard error contains `text`.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "expected {text:?}: {self}");
        self
    }

    /// The value on the first line of standard output that reads `NAME: value`.
    #[track_caller]
    pub(crate) fn field(&self, name: &str) -> &str {
        let value = |line| str::trim(line).strip_prefix(name)?.strip_prefix(':');
        let value = self.stdout.lines().find_map(value);
        value.unwrap_or_else(|| panic!("no {name}: {self}")).trim()
    }

    #[track_caller]
    pub(crate) fn counters(&self) -> Counters {
        let counters = serde_json::from_value(self.report["counters"].clone());
        counters.unwrap_or_else(|_| panic!("no report: {self}"))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            command,
            status,
            stdout,
            stderr,
            report,
        } = self;
        write!(
            f,
            "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}--- report\n{report}"
        )
    }
}
