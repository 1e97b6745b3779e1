//! Completion queues.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use softhca_types::{Handle, Qpn, WcStatus};

use crate::cqe::{Cqe, InlineData};
use crate::layout::CqLayout;
use crate::memory::SharedMemory;
use crate::ring::Ring;
use crate::wake::Arm;

/// The provider's end of a CQ. The caller holds the CQ's lock, also across a resize.
#[derive(Clone, Debug)]
pub struct CompletionQueue {
    ring: Ring,
    /// The oldest entries, once a purge has looked at them. Each still keeps a slot of the ring
    /// from the daemon, so the CQ overruns exactly when it should.
    indexed: BTreeMap<u64, Entry>,
    /// Finds them, so that destroying many QPs looks at each entry once.
    index: BTreeSet<(CqeSource, u64)>,
}

type Entry = (Cqe, Option<InlineData>);

/// Where completions come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CqeSource {
    /// A QP's own queues, or an SRQ.
    Queue(Handle),
    /// The receives that this QP took from an SRQ.
    SrqUser(Qpn),
}

fn origins(cqe: &Cqe) -> impl Iterator<Item = CqeSource> + use<> {
    let user = cqe.from_srq.then_some(CqeSource::SrqUser(cqe.qp_num));
    user.into_iter().chain([CqeSource::Queue(cqe.queue)])
}

impl CompletionQueue {
    /// Views memory of [`CqLayout::bytes`].
    pub fn new(memory: SharedMemory, layout: CqLayout) -> Self {
        Self {
            ring: Ring::new(memory, layout.ring),
            indexed: BTreeMap::new(),
            index: BTreeSet::new(),
        }
    }

    /// Follows [`CqProducer::resize`] to its memory.
    pub fn resize(&mut self, memory: SharedMemory, layout: CqLayout) {
        self.ring = Ring::new(memory, layout.ring);
    }

    /// How many entries fit.
    pub fn depth(&self) -> u32 {
        self.ring.layout.depth
    }

    /// Whether there is nothing to poll.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ring.released() == self.ring.produced()
    }

    /// Takes the oldest entry.
    #[inline]
    pub fn pop(&mut self) -> Option<Entry> {
        let next = self.ring.released();
        if next == self.ring.produced() {
            return None;
        } else if !self.indexed.is_empty() {
            return self.remove(*self.indexed.first_key_value()?.0);
        }
        let entry = self.read(next);
        self.ring.set_released(next.wrapping_add(1));
        Some(entry)
    }

    #[inline]
    fn read(&self, position: u64) -> Entry {
        let slot = self.ring.slot(position);
        (Cqe::read(slot), InlineData::read(slot))
    }

    #[cold]
    fn remove(&mut self, position: u64) -> Option<Entry> {
        let entry = self.indexed.remove(&position)?;
        for origin in origins(&entry.0) {
            self.index.remove(&(origin, position));
        }
        self.ring.release_one();
        Some(entry)
    }

    /// `ibv_req_notify_cq`: asks for one event when the next entry arrives.
    pub fn arm(&self, solicited_only: bool) {
        Arm(self.ring.signal()).set(self.ring.produced(), solicited_only);
    }

    /// Hands the entries of one origin to `removed`, and keeps the order of the rest.
    pub fn purge(&mut self, origin: CqeSource, mut removed: impl FnMut(&Cqe)) {
        for position in self.ring.released() + self.indexed.len() as u64..self.ring.produced() {
            let entry = self.read(position);
            self.index
                .extend(origins(&entry.0).map(|origin| (origin, position)));
            self.indexed.insert(position, entry);
        }
        while let Some(&(_, position)) = self.index.range((origin, 0)..(origin, u64::MAX)).next()
            && let Some((cqe, _)) = self.remove(position)
        {
            removed(&cqe);
        }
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
            ring: Ring::new(memory, layout.ring),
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

    /// Whether the program has asked for an event that has not come yet.
    pub fn is_armed(&self) -> bool {
        Arm(self.ring.signal()).is_set()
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
        let ring = Ring::new(memory, layout.ring);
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
