//! How clients that poll on one core hand it to each other.
//!
//! All clients of a daemon share this memory. Like a [`Presence`](crate::Presence) it holds only
//! hints: whatever is written there, a wait ends when the daemon sleeps or its time is up.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crate::memory::{AtomicU64, LINE, SharedMemory, fence, futex};

/// A [`Seat`] for each CPU.
#[derive(Clone, Debug)]
pub struct Seats(SharedMemory);

impl Seats {
    /// The size of the memory.
    pub fn bytes(cpus: usize) -> usize {
        cpus * LINE * 8
    }

    /// Views memory of [`Self::bytes`].
    pub fn new(memory: SharedMemory) -> Self {
        Self(memory)
    }

    /// The seat of a CPU that the daemon knows of.
    #[inline]
    pub fn of(&self, cpu: usize) -> Option<Seat<'_>> {
        self.0.words().get(cpu * LINE).map(Seat)
    }

    /// Ends every wait. The daemon does so after it has announced its sleep.
    pub fn clear(&self) {
        for word in self.0.words().iter().step_by(LINE) {
            if Seat(word).is_taken() {
                word.store(0, Relaxed);
                futex::wake(word);
            }
        }
    }
}

/// Where one thread waits while another has the CPU. It holds the waiter's ticket, or 0.
pub struct Seat<'a>(&'a AtomicU64);

impl Seat<'_> {
    /// Whether a thread waits for the CPU.
    #[inline]
    pub fn is_taken(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Wakes whoever waits and, if `may_wait` agrees, waits in its place. Returns whether another
    /// thread has handed the CPU back.
    pub fn swap(&self, limit: Duration, may_wait: impl FnOnce() -> bool) -> bool {
        let next = |ticket: u64| ticket % u64::from(u32::MAX) + 1;
        let before = self.0.load(Relaxed);
        let own = next(before);
        self.0.store(own, Relaxed);
        fence(SeqCst);
        if before != 0 {
            futex::wake(self.0);
        }
        // The thread that was woken may have run at once, and be waiting again by now.
        if self.0.load(Relaxed) == own && may_wait() {
            futex::wait(self.0, own, limit);
        }
        let left = self.0.compare_exchange(own, 0, Relaxed, Relaxed);
        left.is_err_and(|ticket| ticket != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(600);

    #[test]
    fn a_wait_is_ended_by_the_next_thread_or_by_the_daemon() {
        let seats = Seats::new(SharedMemory::private(Seats::bytes(2)).unwrap());
        let seat = || seats.of(1).unwrap();
        assert!(seats.of(2).is_none());
        std::thread::scope(|scope| {
            let first = scope.spawn(|| seat().swap(LONG, || true));
            while !seat().is_taken() {
                std::thread::yield_now();
            }
            let second = scope.spawn(|| seat().swap(LONG, || true));
            assert!(first.join().unwrap());
            seats.clear();
            assert!(!second.join().unwrap());
        });
        assert!(!seat().swap(LONG, || false) && !seat().is_taken());
    }
}
