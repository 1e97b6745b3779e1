//! Completion queues.

use std::sync::atomic::Ordering::Relaxed;

use softhca_types::WcStatus;

use crate::cqe::{Cqe, InlineData};
use crate::layout::CqLayout;
use crate::memory::SharedMemory;
use crate::ring::Ring;
use crate::wake::Arm;

/// The provider's end of a CQ. The caller holds the CQ's lock, also across a resize.
#[derive(Clone, Debug)]
pub struct CompletionQueue(Ring);

impl CompletionQueue {
    /// Views memory of [`CqLayout::bytes`].
    pub fn new(memory: SharedMemory, layout: CqLayout) -> Self {
        Self(Ring::new(memory, 0, layout.ring))
    }

    /// Whether there is nothing to poll.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.released() == self.0.produced()
    }

    /// Takes the oldest entry.
    #[inline]
    pub fn pop(&self) -> Option<(Cqe, Option<InlineData>)> {
        let next = self.0.released();
        (next != self.0.produced()).then(|| {
            let slot = self.0.slot(next);
            let entry = (Cqe::read(slot), InlineData::read(slot));
            self.0.set_released(next.wrapping_add(1));
            entry
        })
    }

    /// `ibv_req_notify_cq`: asks for one event when the next entry arrives.
    pub fn arm(&self, solicited_only: bool) {
        Arm(self.0.signal()).set(self.0.produced(), solicited_only);
    }

    /// Removes the entries for which `unwanted` returns true, and keeps the order of the rest.
    pub fn purge(&self, mut unwanted: impl FnMut(&Cqe) -> bool) {
        // The survivors move towards the newest, since the daemon may be writing beyond it.
        let mut first_kept = self.0.produced();
        for index in (self.0.released()..first_kept).rev() {
            if !unwanted(&Cqe::read(self.0.slot(index))) {
                first_kept -= 1;
                self.0.copy_slot(first_kept, &self.0, index);
            }
        }
        self.0.set_released(first_kept);
    }
}

/// A CQ had no room for an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overrun;

/// The daemon's end of a CQ.
#[derive(Debug)]
pub struct CqProducer {
    ring: Ring,
    produced: u64,
    /// The consumer's index when it was last read, which spares most pushes a cache miss.
    released: u64,
    /// The index after the last solicited or failed entry.
    solicited: u64,
}

impl CqProducer {
    /// Views new memory of [`CqLayout::bytes`].
    pub fn new(memory: SharedMemory, layout: CqLayout) -> Self {
        Self {
            ring: Ring::new(memory, 0, layout.ring),
            produced: 0,
            released: 0,
            solicited: 0,
        }
    }

    /// How many entries fit.
    pub fn depth(&self) -> u32 {
        self.ring.layout.depth
    }

    /// How many entries wait to be polled. An impossible consumer index reads as a full CQ.
    pub fn pending(&self) -> u32 {
        self.produced
            .wrapping_sub(self.ring.released())
            .min(self.depth().into()) as u32
    }

    /// Adds an entry, which is seen after [`Self::publish`].
    #[inline]
    pub fn push(
        &mut self,
        cqe: &Cqe,
        inline: Option<&InlineData>,
        solicited: bool,
    ) -> Result<(), Overrun> {
        if self.produced - self.released == self.depth().into() {
            match self.pending() {
                full if full == self.depth() => return Err(Overrun),
                pending => self.released = self.produced.saturating_sub(pending.into()),
            }
        }
        cqe.write(inline, self.ring.slot(self.produced));
        self.produced += 1;
        if solicited || cqe.status != WcStatus::Success {
            self.solicited = self.produced;
        }
        Ok(())
    }

    /// Shows the entries that were pushed. Doing so once for many spares the cache line that the
    /// provider spins on. Returns whether one calls for an event, and then disarms the CQ.
    #[inline]
    #[must_use]
    pub fn publish(&self) -> bool {
        self.ring.set_produced(self.produced);
        Arm(self.ring.signal()).fire(self.produced, self.solicited)
    }

    /// Moves the pending entries and the request for an event to new memory, as far as they fit.
    pub fn resize(&mut self, memory: SharedMemory, layout: CqLayout) {
        let ring = Ring::new(memory, 0, layout.ring);
        self.released = self
            .produced
            .saturating_sub(self.pending().min(layout.ring.depth).into());
        for index in self.released..self.produced {
            ring.copy_slot(index, &self.ring, index);
        }
        ring.signal()
            .store(self.ring.signal().load(Relaxed), Relaxed);
        ring.set_released(self.released);
        ring.set_produced(self.produced);
        self.ring = ring;
    }
}
