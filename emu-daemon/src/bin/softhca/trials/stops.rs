//! Where a run's processes crashed, or were when its time was up, as their providers record it.

use std::fmt;
use std::path::Path;

use softhca_fault::CallSite;

use softhca_daemon::log::printable;

/// The libraries in which a program ends up when it aborts, waits or calls a verb.
const LIBRARIES: [&str; 6] = [
    "libc.so",
    "libstdc++",
    "libgcc_s",
    "libibverbs",
    "librdmacm",
    "linux-vdso",
];

#[derive(Clone, Debug)]
pub(crate) struct Stop {
    pub(crate) pid: i32,
    signal: i32,
    /// It has called `abort` or failed an assertion, which `free` aborting on a bad heap is not.
    pub(crate) is_deliberate: bool,
    program: String,
    site: CallSite,
}

/// The name of a signal that a crash raises.
pub(crate) fn crash_signal(number: i32) -> Option<&'static str> {
    Some(match number {
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGILL => "SIGILL",
        libc::SIGTRAP => "SIGTRAP",
        _ => return None,
    })
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Stop {
    /// Takes the records out of a directory, oldest first.
    pub(super) fn take_all(directory: &Path) -> std::io::Result<Vec<Self>> {
        let mut stops = Vec::new();
        for entry in std::fs::read_dir(directory)? {
            let entry = entry?;
            stops.extend(Self::read(&entry.path()).zip(entry.metadata()?.modified().ok()));
            std::fs::remove_file(entry.path())?;
        }
        stops.sort_by_key(|(stop, time)| (stop.is_crash().then_some(*time), stop.pid));
        Ok(stops.into_iter().map(|(stop, _)| stop).collect())
    }

    fn read(path: &Path) -> Option<Self> {
        let text = String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned();
        let mut fields = text.split('\0');
        let (signal, program) = (
            fields.next()?.parse().ok()?,
            file_name(fields.next()?).into(),
        );
        let frame = || Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?));
        let mut frames: Vec<(String, usize)> = std::iter::from_fn(frame).collect();
        let is_library = |path: &str| LIBRARIES.iter().any(|it| file_name(path).starts_with(it));
        let called = frames
            .iter()
            .take_while(|(path, _)| is_library(path))
            .filter(|(path, _)| file_name(path).starts_with("libc.so"))
            .last();
        let is_deliberate = signal == libc::SIGABRT
            && called
                .and_then(|(path, offset)| crate::source::symbol(path, *offset))
                .is_some_and(|name| name.ends_with("abort") || name.contains("assert"));
        frames.retain(|(path, _)| !is_library(path));
        let place = frames
            .first()
            .map(|(path, offset)| format!("{}+{offset:#x}", file_name(path)));
        Some(Self {
            pid: path.file_name()?.to_str()?.parse().ok()?,
            signal,
            is_deliberate,
            program,
            site: CallSite {
                place: place.unwrap_or("an unknown place".into()),
                frames,
                ..CallSite::default()
            },
        })
    }

    pub(crate) fn is_crash(&self) -> bool {
        crash_signal(self.signal).is_some()
    }
}

/// It has no pid, so that it is the same in each run that ends alike.
impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (program, place) = (&self.program, crate::source::describe(&self.site, 3));
        let sentence = match crash_signal(self.signal) {
            Some(signal) => format!("{program} crashed with {signal} at {place}"),
            None => format!("{program} was waiting at {place}"),
        };
        write!(f, "{}", printable(&sentence))
    }
}
