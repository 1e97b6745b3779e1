//! `memlock=SIZE`

use crate::selector::TrafficSelector;
use crate::syntax::{Parsed, Terms};
use crate::{Facts, Verb, VerbSet};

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

    pub(super) fn settle(traffic: &mut TrafficSelector) {
        use Verb::*;
        let locking = [RegMr, ReregMr, CreateCq, ResizeCq, CreateSrq, CreateQp].map(VerbSet::of);
        traffic
            .verbs
            .get_or_insert(locking.into_iter().fold(VerbSet(0), VerbSet::union));
    }

    pub(super) fn applies(&self, facts: &Facts) -> bool {
        facts.locked.is_some_and(|locked| locked > self.budget)
    }
}
