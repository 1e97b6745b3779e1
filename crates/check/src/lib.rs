//! Turns what devices report into sentences. There is no I/O here.
//!
//! A requester learns little: its peer stayed silent, or answered with one of five codes. The
//! daemon usually runs both ends, so a [`Correlator`] remembers what became of recent packets and
//! adds that to each failed request. The resulting [`Diagnosis`] is a plain value, which becomes text
//! only when somebody reads it. A run keeps its last few in a [`ReasonLog`].
//!
//! Under `--strict`, some diagnoses and some pairs of QPs show misuse, which a run keeps in its
//! [`Findings`] together with what its providers report.

#![forbid(unsafe_code)]

mod correlator;
mod diagnosis;
mod findings;
mod misuse;
mod reason_log;
mod recent;
mod refused;
mod view;

pub use correlator::Correlator;
pub use diagnosis::{Diagnosis, JOIN};
pub use findings::Findings;
pub use misuse::{leaks, mismatches};
pub use reason_log::ReasonLog;
pub use recent::Recent;
pub use refused::Refused;
pub use view::{End, FabricView, Process};

/// Cuts a client's text to what is worth keeping.
pub fn bounded(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(1024));
    text.shrink_to_fit();
    text
}
