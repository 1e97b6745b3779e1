//! Log lines, for this process's standard error and for that of the runs they concern.
//!
//! An event with a `run` field, as in `info!(run = id.map(|id| id.0), "...")`, goes to that run
//! alone. Any other goes to every run that asks for its level. Sending never blocks: a run that
//! does not read loses lines.

use std::fmt::{Debug, Display, Write as _};
use std::io::{self, Write as _};
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use rustix::net::SendFlags;
use softhca_types::{RunId, words};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// The exit status when softhca itself fails, as with `env` and `timeout`.
pub const OWN_FAILURE: u8 = 125;

const LEVELS: [(&str, LevelFilter); 6] = [
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];

struct Readers {
    own: LevelFilter,
    runs: Vec<(RunId, LevelFilter, OwnedFd)>,
}

static READERS: Mutex<Readers> = Mutex::new(Readers {
    own: LevelFilter::OFF,
    runs: Vec::new(),
});

fn readers() -> MutexGuard<'static, Readers> {
    READERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tells the user something, whatever the log level.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("softhca: {message}\n").as_bytes());
}

/// Labels and command lines are users' text. They must not steer a terminal or forge a line.
pub fn printable(text: &str) -> impl Display {
    std::fmt::from_fn(move |f| {
        text.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    })
}

pub(crate) fn parse_level(name: &str) -> Result<LevelFilter, String> {
    words::choose(name, &LEVELS, |(name, _)| name).map(|(_, level)| level)
}

/// The level that SOFTHCA_LOG asks for.
pub fn own_level() -> LevelFilter {
    readers().own
}

/// Sends this process's events where they belong from now on.
pub fn start() -> Result<()> {
    let name = std::env::var("SOFTHCA_LOG").unwrap_or_default();
    readers().own = match name.as_str() {
        "" => LevelFilter::WARN,
        name => parse_level(name).map_err(|problem| anyhow!("SOFTHCA_LOG: {problem}"))?,
    };
    let subscriber = tracing_subscriber::registry().with(Router);
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}

/// Sends a run its lines until this is dropped.
pub(crate) struct Subscription(RunId);

impl Subscription {
    pub(crate) fn new(run: RunId, level: LevelFilter, socket: OwnedFd) -> Self {
        readers().runs.push((run, level, socket));
        tracing::callsite::rebuild_interest_cache();
        Self(run)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        readers().runs.retain(|(run, ..)| *run != self.0);
        tracing::callsite::rebuild_interest_cache();
    }
}

struct Router;

impl<S: Subscriber> Layer<S> for Router {
    /// The macros test this first, so a line that nobody reads costs one load.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        let readers = readers();
        let levels = readers.runs.iter().map(|(_, level, _)| *level);
        levels.chain([readers.own]).max()
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut line = String::from(match level {
            Level::ERROR => "softhca: error: ",
            Level::WARN => "softhca: warning: ",
            _ => "softhca: ",
        });
        let _ = writeln!(line, "{}", printable(&(fields.message + &fields.others)));

        let readers = readers();
        for (run, wanted, socket) in &readers.runs {
            if level <= *wanted && fields.run.is_none_or(|about| about == u64::from(run.0)) {
                let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
                let _ = rustix::net::send(socket, line.as_bytes(), flags);
            }
        }
        if level <= readers.own {
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }
}

#[derive(Default)]
struct Fields {
    run: Option<u64>,
    message: String,
    others: String,
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "run" => self.run = Some(value),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.others, " {name}={value:?}"),
        };
    }
}
