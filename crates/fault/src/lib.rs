//! Fault rules: what they say, what they select and when they fire. No I/O and no clock.
//!
//! A [`Rule`] is parsed from `ACTION[=VALUE][,KEY[=VALUE]]...` and added to the [`Book`] of a
//! fabric. The book narrows its rules down once for each QP or process ([`Book::select`]), and is
//! then asked about each packet, work request or call. For a packet it gives a [`Verdict`], which
//! the [`Stage`] carries out.
//!
//! To add a fault, give it a file under `action/` and a row in the table of `action/mod.rs`.
//!
//! ```
//! let error = "drop,op=rc_write_midle".parse::<softhca_fault::Rule>().unwrap_err();
//! assert_eq!(error.column(), 9);
//! assert!(error.to_string().contains("did you mean `rc_write_middle`?"));
//! ```

#![forbid(unsafe_code)]

pub mod action;
mod book;
mod dice;
mod opcodes;
mod rule;
mod selector;
mod stage;
mod subject;
mod syntax;
mod trigger;
mod verb;
mod verdict;

pub use action::{Action, Layer};
pub use book::{
    Book, CallSite, Calls, Hit, MAX_RULES, RuleId, RuleStatus, Scope, Selection, Strike,
};
pub use rule::Rule;
pub use stage::{MAX_WAITING_BYTES, MAX_WAITING_PACKETS, Stage};
pub use subject::{Facts, Party, QpIdentity};
pub use syntax::{ParseError, quote};
pub use verb::{Verb, VerbSet};
pub use verdict::Verdict;

/// A moment, as the time since any fixed earlier one.
pub type Time = std::time::Duration;
