//! A ring of fixed-size slots with one writer and one reader.
//!
//! Indexes count up for ever and are masked only to find a slot, so they never wrap and a full
//! ring differs from an empty one.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use serde::{Deserialize, Serialize};

use crate::memory::{AtomicU64, LINE, SharedMemory};

const PRODUCED: usize = 0;
const RELEASED: usize = LINE;
const SIGNAL: usize = 2 * LINE;
const HEADER: usize = 3 * LINE;

/// The shape of a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingLayout {
    /// Entries that may be outstanding. The ring has the next power of two of slots.
    pub depth: u32,
    /// Bytes per slot: a power of two, at least 64.
    pub stride: u32,
}

impl RingLayout {
    pub(crate) fn slots(self) -> usize {
        (self.depth as usize).next_power_of_two()
    }

    pub(crate) fn words(self) -> usize {
        HEADER + self.slots() * self.stride as usize / 8
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Ring {
    memory: SharedMemory,
    mask: usize,
    pub(crate) layout: RingLayout,
}

impl Ring {
    pub(crate) fn new(memory: SharedMemory, layout: RingLayout) -> Self {
        Self {
            memory,
            mask: layout.slots() - 1,
            layout,
        }
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.memory.words()[offset]
    }

    #[inline]
    pub(crate) fn slot(&self, index: u64) -> &[AtomicU64] {
        let stride = self.layout.stride as usize / 8;
        let at = HEADER + (index as usize & self.mask) * stride;
        &self.memory.words()[at..at + stride]
    }

    /// An entry's word in an array that follows the slots.
    #[inline]
    pub(crate) fn beside(&self, index: u64) -> &AtomicU64 {
        let slots = (self.mask + 1) * self.layout.stride as usize / 8;
        self.word(HEADER + slots + (index as usize & self.mask))
    }

    /// A word for whatever else the two sides must tell each other.
    #[inline]
    pub(crate) fn signal(&self) -> &AtomicU64 {
        self.word(SIGNAL)
    }

    /// The index after the last entry that the writer has finished.
    #[inline]
    pub(crate) fn produced(&self) -> u64 {
        self.word(PRODUCED).load(Acquire)
    }

    #[inline]
    pub(crate) fn set_produced(&self, index: u64) {
        self.word(PRODUCED).store(index, Release);
    }

    /// The index of the first entry whose slot may not be written again yet.
    #[inline]
    pub(crate) fn released(&self) -> u64 {
        self.word(RELEASED).load(Acquire)
    }

    #[inline]
    pub(crate) fn set_released(&self, index: u64) {
        self.word(RELEASED).store(index, Release);
    }

    #[inline]
    pub(crate) fn release_one(&self) {
        self.word(RELEASED).fetch_add(1, Release);
    }

    pub(crate) fn copy_slot(&self, index: u64, from: &Self, from_index: u64) {
        for (to, from) in self.slot(index).iter().zip(from.slot(from_index)) {
            to.store(from.load(Relaxed), Relaxed);
        }
    }
}
