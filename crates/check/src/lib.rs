//! Turns what devices report into sentences. There is no I/O here.
//!
//! A requester learns little: its peer stayed silent, or answered with one of five codes. The
//! daemon usually runs both ends, so a [`Detective`] remembers what became of recent packets and
//! adds that to each failed request. The resulting [`Account`] is a plain value, which becomes text
//! only when somebody reads it. A run keeps its last few in a [`Journal`].

#![forbid(unsafe_code)]

mod account;
mod detective;
mod journal;
mod recent;
mod scene;

pub use account::{Account, Refused};
pub use detective::Detective;
pub use journal::Journal;
pub use scene::{End, Process, Scene};
