//! Fault rules, joined to devices, packets and calls.
//!
//! Each QP is matched against the rules once, and those that no rule selects go their usual way.

pub(crate) mod breakage;
mod calls;
pub(crate) mod ends;
mod hook;
mod last_ack;
pub(crate) mod packets;
pub(crate) mod publication;
pub(crate) mod rules;
