//! What a poll does when it finds nothing.
//!
//! Verbs programs spin, and two of them with the daemon are three busy threads, often on two
//! cores. One that never gives way costs the others a whole time slice per message.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use rustix::thread::{sched_getcpu, sched_yield};
use rustix::time::{ClockId, clock_gettime};

use crate::context::Shared;

/// Empty polls between yields while the daemon is elsewhere. The peer may be waiting for this core.
const SPINS: u32 = 64;

/// How often a CQ that stays empty asks whether the daemon still lives.
const PROBE_MILLIS: u64 = 128;

/// One CQ's run of empty polls. Threads may lose each other's updates, which does no harm.
#[derive(Default)]
pub(crate) struct Idle {
    polls: AtomicU32,
    probed: AtomicU64,
}

impl Idle {
    #[inline]
    pub(crate) fn found_work(&self) {
        self.polls.store(0, Relaxed);
    }

    /// Called without the CQ's lock.
    pub(crate) fn found_nothing(&self, context: &Shared) {
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        self.polls.store(polls, Relaxed);
        let page = &context.page;
        let in_the_way = !page.daemon_sleeps() && page.daemon_cpu() == sched_getcpu();
        if in_the_way || polls.is_multiple_of(SPINS) {
            sched_yield();
        }

        let now = clock_gettime(ClockId::MonotonicCoarse);
        let millis = (now.tv_sec * 1000 + now.tv_nsec / 1_000_000).cast_unsigned();
        if millis.wrapping_sub(self.probed.load(Relaxed)) >= PROBE_MILLIS {
            self.probed.store(millis, Relaxed);
            context.link.probe();
        }
    }
}
