//! The live view of `softhca top`.

mod links;
mod rows;
mod screen;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use rows::{Row, Sample};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::Signal;
use softhca_control::{Connection, Request};

use softhca_daemon::sys::{SignalFd, SignalSet};

/// How long a stopped daemon may keep the terminal.
const PATIENCE: Duration = Duration::from_secs(5);

/// How soon a signal is noticed.
const NAP: Duration = Duration::from_millis(200);

/// More samples than a terminal has columns.
const HISTORY: usize = 512;

/// What is on the screen.
struct View {
    sample: Sample,
    rows: Vec<Row>,
    /// The fabric's bytes a second, newest first.
    history: VecDeque<u64>,
    selected: usize,
    /// The first row on the screen, and how many fit.
    scroll: usize,
    page: usize,
    by_traffic: bool,
    shows_links: bool,
    paused: bool,
}

/// Shows the fabric until the user has seen enough, or the daemon ends.
pub(crate) fn watch(mut daemon: Connection, interval: Duration, shows_links: bool) -> Result<()> {
    set_socket_timeout(&daemon, Timeout::Recv, Some(PATIENCE))?;
    let view = View {
        shows_links,
        ..View::new(look(&mut daemon, None)?)
    };
    // These must not leave the terminal raw.
    let ending = [Signal::INT, Signal::TERM];
    SignalSet::of(&ending).block();
    let signals = SignalFd::new(&ending)?;
    let outcome = ratatui::try_init()
        .context("cannot take over the terminal")
        .and_then(|terminal| view.run(terminal, &mut daemon, interval, &signals));
    ratatui::restore();
    outcome
}

fn look(daemon: &mut Connection, before: Option<&Sample>) -> Result<Sample> {
    const GONE: &str = "the daemon has ended, or does not answer";
    let status = daemon.call(&Request::Status).context(GONE)?;
    let rules = daemon.call(&Request::FaultList).context(GONE)?;
    Ok(Sample::new(Instant::now(), status, rules, before))
}

impl View {
    fn new(sample: Sample) -> Self {
        Self {
            rows: sample.rows(false),
            sample,
            history: VecDeque::new(),
            selected: 0,
            scroll: 0,
            page: 1,
            by_traffic: false,
            shows_links: false,
            paused: false,
        }
    }

    fn run(
        mut self,
        mut terminal: DefaultTerminal,
        daemon: &mut Connection,
        interval: Duration,
        signals: &SignalFd,
    ) -> Result<()> {
        while signals.take()?.is_none() {
            if !self.paused && self.sample.time.elapsed() >= interval {
                self.sample = look(daemon, Some(&self.sample))?;
                self.history.push_front(self.sample.throughput());
                self.history.truncate(HISTORY);
                self.arrange();
            }
            terminal.draw(|frame| screen::draw(frame, &mut self))?;
            let due = interval.saturating_sub(self.sample.time.elapsed());
            if event::poll(if self.paused { NAP } else { due.min(NAP) })?
                && let Event::Key(key) = event::read()?
                && !self.press(key)
            {
                break;
            }
        }
        Ok(())
    }

    /// The selection follows its row.
    fn arrange(&mut self) {
        let selected = self.rows.get(self.selected).map(|row| row.id);
        self.rows = self.sample.rows(self.by_traffic);
        let place = self.rows.iter().position(|row| Some(row.id) == selected);
        self.select(place.unwrap_or(self.selected));
    }

    fn select(&mut self, row: usize) {
        self.selected = row.min(self.rows.len().saturating_sub(1));
    }

    /// Returns false for a key that quits.
    fn press(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Up | KeyCode::Char('k') => self.select(self.selected.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.select(self.selected + 1),
            KeyCode::PageUp => self.select(self.selected.saturating_sub(self.page)),
            KeyCode::PageDown => self.select(self.selected + self.page),
            KeyCode::Home => self.select(0),
            KeyCode::End => self.select(usize::MAX),
            KeyCode::Char('l') | KeyCode::Tab => self.shows_links = !self.shows_links,
            KeyCode::Char(' ') => self.paused = !self.paused,
            KeyCode::Char('s') => {
                self.by_traffic = !self.by_traffic;
                self.arrange();
            }
            _ => {}
        }
        true
    }
}
