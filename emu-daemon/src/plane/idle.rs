//! What the data plane does when it has no work.

use std::time::Duration;

use softhca_hca::Instant;

use super::{Fabric, clock};

const POLL: Duration = Duration::from_micros(100);
const LOST: Duration = Duration::from_micros(200);
const PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Idle {
    since: Option<Instant>,
    paused_until: Instant,
}

impl Idle {
    pub(super) fn new() -> Self {
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1000));
        Self {
            since: None,
            paused_until: Instant::default(),
        }
    }

    pub(super) fn should_sleep(&mut self, worked: bool, _: &Fabric) -> bool {
        if worked {
            self.since = None;
            return false;
        }
        let now = clock::now();
        if now < self.paused_until || now - *self.since.get_or_insert(now) > POLL {
            return true;
        }
        rustix::thread::sched_yield();
        let after = clock::now();
        if after - now > LOST {
            self.paused_until = after + PAUSE;
        }
        false
    }
}
