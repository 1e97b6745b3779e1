//! How many completions each CQ may have to hold.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use softhca_types::{FindingKind, Handle, Misuse};

use super::QueueId;

#[derive(Default)]
pub(super) struct Sizes {
    totals: FxHashMap<Handle, u64>,
    /// For a queue on a CQ: its depth, and how many QPs lead it there. An SRQ counts once.
    shares: FxHashMap<(QueueId, Handle), (u32, u32)>,
}

impl Sizes {
    /// `depth` is what the program asked for: it need not use what was granted beyond that.
    pub(super) fn attach(&mut self, queue: QueueId, cq: Handle, depth: u32) {
        let (_, users) = self.shares.entry((queue, cq)).or_insert_with(|| {
            *self.totals.entry(cq).or_default() += u64::from(depth);
            (depth, 0)
        });
        *users += 1;
    }

    pub(super) fn detach(&mut self, queue: QueueId, cq: Handle) {
        if let Entry::Occupied(mut share) = self.shares.entry((queue, cq)) {
            share.get_mut().1 -= 1;
            if share.get().1 == 0
                && let (depth, _) = share.remove()
                && let Entry::Occupied(mut total) = self.totals.entry(cq)
            {
                *total.get_mut() -= u64::from(depth);
                if *total.get() == 0 {
                    total.remove();
                }
            }
        }
    }

    pub(super) fn check(&self, cq: Handle, entries: u32) -> Option<Misuse> {
        let total = *self.totals.get(&cq)?;
        (total > entries.into()).then(|| Misuse {
            kind: FindingKind::CqSmallerThanQueues,
            objects: vec![format!("CQ {cq}")],
            message: format!(
                "CQ {cq} has {entries} entries, and the queues that complete on it hold {total} requests"
            ),
        })
    }
}
