//! Event channels.

use std::collections::{BTreeSet, VecDeque};

use softhca_types::cm::{CmId, Event};

use crate::topology::Node;

#[derive(Debug)]
pub(crate) struct Channel {
    pub(crate) node: Node,
    pub(crate) ids: BTreeSet<CmId>,
    pub(crate) events: VecDeque<Queued>,
}

/// An event that the program has not fetched.
#[derive(Debug)]
pub(crate) struct Queued {
    /// The id that it counts against: for a request the listener, for a join the member.
    pub(crate) owner: CmId,
    pub(crate) event: Event,
}

impl Channel {
    pub(crate) fn new(node: Node) -> Self {
        Self {
            node,
            ids: BTreeSet::new(),
            events: VecDeque::new(),
        }
    }

    /// Takes out the waiting events that `wanted` picks.
    pub(crate) fn extract(&mut self, wanted: impl Fn(&Queued) -> bool) -> VecDeque<Queued> {
        let (taken, kept) = self.events.drain(..).partition(wanted);
        self.events = kept;
        taken
    }
}
