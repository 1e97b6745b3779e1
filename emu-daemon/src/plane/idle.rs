//! What the data plane does when it has no work, and how it shares a core with a client.
//!
//! With a core of its own it polls for a while, which spares the next doorbell a wake-up. With a
//! client on the same core it goes to sleep at once and ends that client's nap, unless it has
//! just passed that client's message to another core, from where the answer is about to come.

use std::time::Duration;

use softhca_hca::Instant;
use softhca_queue::Presence;

/// How long it polls on a core of its own.
const ALONE: Duration = Duration::from_micros(50);

/// How long it keeps a client waiting, for an answer from another core.
const FOR_ANSWER: Duration = Duration::from_micros(3);

/// How long a client is taken to stay where it was seen.
const MEMORY: Duration = Duration::from_millis(1);

/// The shortest slice that Linux grants. From 6.12 on, it lets a waking thread go first.
const SLICE: Duration = Duration::from_micros(100);

pub(super) struct Idle {
    /// Where the data plane runs.
    pub(super) cpu: usize,
    has_one_core: bool,
    /// Since when there has been no work.
    since: Option<Instant>,
    /// When a client was last seen on this core, and on another.
    seen_here: Instant,
    seen_elsewhere: Instant,
    /// Whether the last doorbell came from this core.
    rung_here: bool,
}

impl Idle {
    /// Must be called on the data plane's thread.
    pub(super) fn new() -> Self {
        // Both are only tuning, and may be refused.
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1000));
        let _ = request_slice(SLICE);
        Self {
            cpu: rustix::thread::sched_getcpu(),
            has_one_core: std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1),
            since: None,
            seen_here: Instant::default(),
            seen_elsewhere: Instant::default(),
            rung_here: false,
        }
    }

    #[inline]
    pub(super) fn handle_doorbell(&mut self, now: Instant, presence: &Presence<'_>) {
        self.rung_here = presence.poster_cpu() == Some(self.cpu);
        *(if self.rung_here {
            &mut self.seen_here
        } else {
            &mut self.seen_elsewhere
        }) = now;
    }

    /// After work: wakes a client that naps on another core, since there may be news for it.
    #[inline]
    pub(super) fn look_after(&mut self, now: Instant, presence: &Presence<'_>) {
        match presence.napper_cpu() {
            Some(cpu) if cpu == self.cpu => self.seen_here = now,
            Some(_) => presence.end_nap(),
            None => {}
        }
    }

    pub(super) fn should_sleep(&mut self, now: Instant, worked: bool) -> bool {
        if worked {
            self.since = None;
            return false;
        }
        let patience = if self.has_one_core {
            Duration::ZERO
        } else if now - self.seen_here > MEMORY {
            ALONE
        } else if self.rung_here && now - self.seen_elsewhere < MEMORY {
            FOR_ANSWER
        } else {
            Duration::ZERO
        };
        now - *self.since.get_or_insert(now) >= patience
    }
}

#[expect(unsafe_code, reason = "no crate has sched_setattr")]
fn request_slice(slice: Duration) -> std::io::Result<()> {
    let attr = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER.cast_unsigned(),
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None)?,
        sched_priority: 0,
        sched_runtime: slice.as_nanos() as u64,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads the structure, whose size it is told.
    match unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}
