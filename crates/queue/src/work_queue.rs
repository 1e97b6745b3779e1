//! Send, receive and shared receive queues.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use bytes::BytesMut;
use softhca_types::{Cause, QpType};

use crate::memory::{AtomicU64, SharedMemory};
use crate::ring::{Ring, RingLayout};
use crate::wqe::{self, Payload, RecvWqe, SendRequest, SendWqe, Sge};

/// A ring of WQEs, with their wr_ids in an array beside it.
///
/// The provider checks a request against the granted capabilities and [`room`](Self::room),
/// stages it, and [`publish`](Self::publish)es one or many. A slot comes back only when polling
/// retires it. The daemon asks what is [`available`](Self::available) after its own index and
/// fetches that.
#[derive(Clone, Debug)]
pub struct WorkQueue(Ring);

impl WorkQueue {
    pub(crate) fn new(memory: SharedMemory, layout: RingLayout) -> Self {
        Self(Ring::new(memory, layout))
    }

    pub(crate) fn words(layout: RingLayout) -> usize {
        (layout.words() + layout.slots()).next_multiple_of(crate::memory::LINE)
    }

    pub(crate) fn signal(&self) -> &AtomicU64 {
        self.0.signal()
    }

    /// How many requests may be outstanding.
    pub fn depth(&self) -> u32 {
        self.0.layout.depth
    }

    /// The bytes in a slot.
    pub fn stride(&self) -> u32 {
        self.0.layout.stride
    }

    /// The indexes of the requests that are posted and not retired. For an SRQ only the count
    /// means something.
    #[inline]
    pub fn outstanding(&self) -> Range<u64> {
        self.0.released()..self.0.produced()
    }

    /// How many more requests may be staged.
    #[inline]
    pub fn room(&self) -> u32 {
        let Range { start, end } = self.outstanding();
        u64::from(self.depth()).saturating_sub(end.wrapping_sub(start)) as u32
    }

    /// The wr_id of an outstanding request.
    #[inline]
    pub fn wr_id(&self, index: u64) -> u64 {
        self.0.beside(index).load(Relaxed)
    }

    #[inline]
    fn stage(&self, ahead: u32, wr_id: u64) -> &[AtomicU64] {
        let index = self.0.produced().wrapping_add(ahead.into());
        self.0.beside(index).store(wr_id, Relaxed);
        self.0.slot(index)
    }

    /// Writes a request after the `ahead` that are staged already.
    ///
    /// # Panics
    ///
    /// If the payload exceeds what was granted, or an atomic has more than one SGE.
    #[inline]
    pub fn stage_send(&self, ahead: u32, request: &SendRequest, payload: Payload<'_>) {
        wqe::encode_send(self.stage(ahead, request.wr_id), request, payload);
    }

    /// Like [`Self::stage_send`], for a receive queue.
    #[inline]
    pub fn stage_recv(&self, ahead: u32, wr_id: u64, sges: &[Sge]) {
        wqe::encode_recv(self.stage(ahead, wr_id), sges);
    }

    /// Hands the first `count` staged requests to the daemon.
    #[inline]
    pub fn publish(&self, count: u32) {
        self.0
            .set_produced(self.0.produced().wrapping_add(count.into()));
    }

    /// Frees the slots up to and including that of a polled completion.
    #[inline]
    pub fn retire_through(&self, index: u64) {
        self.0.set_released(index.wrapping_add(1));
    }

    /// Frees one slot of an SRQ, whose requests complete in any order. The provider calls it for
    /// each completion that it polls or purges, the daemon for a request that will have none.
    #[inline]
    pub fn retire_one(&self) {
        self.0.release_one();
    }

    /// Empties the queue.
    pub fn reset(&self) {
        self.0.set_produced(0);
        self.0.set_released(0);
    }

    /// How many requests have been published from index `fetched` on.
    #[inline]
    pub fn available(&self, fetched: u64) -> Result<u32, Cause> {
        let posted = self.0.produced();
        match posted.checked_sub(fetched) {
            Some(count) if count <= self.depth().into() => Ok(count as u32),
            _ => Err(Cause::RingCorrupt { posted, fetched }),
        }
    }

    /// Whether request `index` is available. `posted` remembers how many were last time, which
    /// spares most calls the cache line that the provider is writing.
    #[inline]
    pub fn has_request(&self, index: u64, posted: &mut u64) -> Result<bool, Cause> {
        if index >= *posted {
            *posted = index + u64::from(self.available(index)?);
        }
        Ok(index < *posted)
    }

    /// Copies an available send request. Its inline data is put in `arena`.
    #[inline]
    pub fn fetch_send(
        &self,
        index: u64,
        qp_type: QpType,
        max_sge: u32,
        arena: &mut BytesMut,
    ) -> Result<SendWqe, Cause> {
        wqe::decode_send(
            self.0.slot(index),
            self.wr_id(index),
            qp_type,
            max_sge,
            arena,
        )
        .ok_or(Cause::MalformedWqe)
    }

    /// Copies an available receive request.
    #[inline]
    pub fn fetch_recv(&self, index: u64, max_sge: u32) -> Result<RecvWqe, Cause> {
        wqe::decode_recv(self.0.slot(index), self.wr_id(index), max_sge).ok_or(Cause::MalformedWqe)
    }

    /// Continues a resized SRQ, with the `count` requests from `fetched` on.
    pub fn take_over(&self, old: &Self, fetched: u64, count: u32) {
        let end = fetched + u64::from(count);
        for index in fetched..end {
            self.0.copy_slot(index, &old.0, index);
            self.0.beside(index).store(old.wr_id(index), Relaxed);
        }
        self.0.set_released(old.0.released());
        self.0.set_produced(end);
    }
}
