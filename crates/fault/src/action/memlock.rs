//! `memlock=SIZE`

use crate::Facts;
use crate::syntax::{Parsed, Terms};

/// Each process may lock this much in regions and queues, as under `ulimit -l`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memlock {
    /// In bytes.
    pub budget: u64,
}

impl Memlock {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        Ok(Self {
            budget: terms.action.required()?.number()?,
        })
    }

    pub(super) fn applies(&self, facts: &Facts) -> bool {
        facts.locked.is_some_and(|locked| locked > self.budget)
    }
}
