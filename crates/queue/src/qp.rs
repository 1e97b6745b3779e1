//! The memory of one queue pair.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use softhca_types::QpState;

use crate::layout::QpLayout;
use crate::memory::{SharedMemory, fence};
use crate::work_queue::WorkQueue;

/// A QP's two queues and its state, so that posts need not ask the daemon.
///
/// Every published send needs the doorbell. A receive needs it only if
/// [`needs_flush`](Self::needs_flush) says so; otherwise it is fetched when a message arrives.
#[derive(Clone, Debug)]
pub struct QpMemory {
    /// The send queue.
    pub send: WorkQueue,
    /// The receive queue. Its depth is 0 with an SRQ.
    pub recv: WorkQueue,
}

impl QpMemory {
    /// Views memory of [`QpLayout::bytes`].
    pub fn new(memory: SharedMemory, layout: &QpLayout) -> Self {
        Self {
            recv: WorkQueue::new(memory.skip(WorkQueue::words(layout.send)), layout.recv),
            send: WorkQueue::new(memory, layout.send),
        }
    }

    /// The state that the daemon last announced.
    #[inline]
    pub fn state(&self) -> QpState {
        QpState::from_raw(self.send.signal().load(Acquire) as u32).unwrap_or(QpState::Err)
    }

    /// Announces a state. A flush that follows sees every receive whose poster missed it.
    pub fn set_state(&self, state: QpState) {
        self.send.signal().store(state as u64, Release);
        fence(SeqCst);
    }

    /// Whether receives that were just published may have come too late for the daemon's flush.
    #[inline]
    pub fn needs_flush(&self) -> bool {
        fence(SeqCst);
        self.state() == QpState::Err
    }
}
