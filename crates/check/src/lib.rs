//! Turns what devices report into sentences. There is no I/O here.
//!
//! A requester learns little: its peer stayed silent, or answered with one of five codes. The
//! daemon usually runs both ends, so a [`Detective`] remembers what became of recent packets and
//! adds that to each failed request. The resulting [`Account`] is a plain value, which becomes text
//! only when somebody reads it. A run keeps its last few in a [`Journal`].
//!
//! Under `--strict`, some accounts and some pairs of QPs show misuse, which a run keeps in its
//! [`Findings`] together with what its providers report.

#![forbid(unsafe_code)]

mod account;
mod detective;
mod findings;
mod journal;
mod misuse;
mod recent;
mod scene;

pub use account::{Account, Refused, no_listener};
pub use detective::Detective;
pub use findings::Findings;
pub use journal::Journal;
pub use misuse::{leaks, mismatches};
pub use scene::{End, Process, Scene};

/// Cuts a client's text to what is worth keeping.
pub fn bounded(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(1024));
    text.shrink_to_fit();
    text
}
