//! DCQCN: Zhu and others, "Congestion Control for Large-Scale RDMA Deployments", SIGCOMM 2015.

use std::time::Duration;

use softhca_types::{Instant, NetworkConfig};

use super::frame::time_for;

/// The rate that the paper's parameters are for.
const PAPER_RATE: f64 = 40e9;
/// The steps of fast recovery, F.
const FAST_STEPS: u64 = 5;

/// The paper's parameters for one link. Times and rates follow its rate; lengths stay.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parameters {
    line_rate: f64,
    kmin: u64,
    kmax: u64,
    pmax: f64,
    g: f64,
    cnp_interval: Duration,
    alpha_timer: Duration,
    rate_timer: Duration,
    byte_counter: u64,
    rate_ai: f64,
    rate_hai: f64,
}

impl Parameters {
    pub(super) fn new(config: &NetworkConfig, rate: u64, buffer: u64) -> Self {
        let scale = rate as f64 / PAPER_RATE;
        let time = |given: Option<Duration>, micros| {
            given.unwrap_or(Duration::from_micros(micros).div_f64(scale))
        };
        let step =
            |given: Option<u64>, paper: f64| given.map_or(paper * scale, |given| given as f64);
        // Marking must act before pausing does.
        let kmax = config
            .kmax
            .unwrap_or(200_000.min(buffer / 2).max(config.kmin.unwrap_or(0)));
        Self {
            line_rate: rate as f64,
            kmin: config.kmin.unwrap_or(5000.min(kmax)),
            kmax,
            pmax: config.pmax.unwrap_or(0.01),
            g: config.g.unwrap_or(1.0 / 256.0),
            cnp_interval: time(config.cnp_interval, 50),
            alpha_timer: time(config.alpha_timer, 55),
            rate_timer: time(config.rate_timer, 55),
            byte_counter: config.byte_counter.unwrap_or(10_000_000),
            rate_ai: step(config.rate_ai, 40e6),
            rate_hai: step(config.rate_hai, 400e6),
        }
    }

    /// The congestion point: how likely a packet is marked that leaves this queue behind it. The
    /// paper's packets have 1000 bytes, and a longer one counts as several.
    pub(super) fn marking_probability(&self, queue: u64, bytes: u64) -> f64 {
        match queue {
            _ if queue <= self.kmin => 0.0,
            _ if queue >= self.kmax => 1.0,
            _ => {
                (bytes as f64 / 1000.0).max(1.0) * self.pmax * (queue - self.kmin) as f64
                    / (self.kmax - self.kmin) as f64
            }
        }
    }
}

/// One QP whose packets have met a queue.
#[derive(Debug)]
pub(super) struct Flow {
    /// When the notification point last sent a CNP for it.
    notified: Option<Instant>,
    /// The sum of its packets' probabilities since the last mark.
    owed: f64,
    /// The reaction point's rates, in bits a second.
    current: f64,
    target: f64,
    alpha: f64,
    alpha_due: Instant,
    rate_due: Instant,
    /// Since the last CNP.
    timer_steps: u64,
    bytes: u64,
    /// When it may send again.
    pub(super) next: Instant,
}

impl Flow {
    pub(super) fn new(with: &Parameters) -> Self {
        let never = Instant(u64::MAX);
        Self {
            notified: None,
            owed: 0.0,
            current: with.line_rate,
            target: with.line_rate,
            alpha: 1.0,
            alpha_due: never,
            rate_due: never,
            timer_steps: 0,
            bytes: 0,
            next: Instant::default(),
        }
    }

    /// Marks come as often as by chance, but evenly. Flows then reach equal shares much sooner.
    pub(super) fn is_marked(&mut self, probability: f64) -> bool {
        self.owed += probability.min(1.0);
        let is_marked = self.owed >= 1.0;
        self.owed -= f64::from(is_marked);
        is_marked
    }

    /// Whether a marked packet is answered with a CNP.
    pub(super) fn notifies(&mut self, now: Instant, with: &Parameters) -> bool {
        self.notified
            .take_if(|last| now - *last >= with.cnp_interval);
        let notifies = self.notified.is_none();
        self.notified.get_or_insert(now);
        notifies
    }

    /// Equation 1.
    pub(super) fn handle_cnp(&mut self, now: Instant, with: &Parameters) {
        self.fire_timers(now, with);
        self.target = self.current;
        self.current = (self.current * (1.0 - self.alpha / 2.0)).max(with.line_rate / 1000.0);
        self.alpha = (1.0 - with.g) * self.alpha + with.g;
        (self.alpha_due, self.rate_due) = (now + with.alpha_timer, now + with.rate_timer);
        (self.timer_steps, self.bytes) = (0, 0);
    }

    /// Charges bytes that it sends.
    #[expect(clippy::cast_sign_loss, reason = "a rate is positive")]
    pub(super) fn send(&mut self, now: Instant, bytes: u64, with: &Parameters) {
        self.fire_timers(now, with);
        self.next = self.next.max(now) + time_for(bytes, (self.current as u64).max(1));
        self.bytes += bytes;
        if self.bytes % with.byte_counter < bytes {
            self.increase(with);
        }
    }

    /// Timers are looked at only when their result is needed. Equation 2 is the first.
    fn fire_timers(&mut self, now: Instant, with: &Parameters) {
        if self.alpha_due <= now {
            let periods = (now - self.alpha_due)
                .div_duration_f64(with.alpha_timer)
                .floor()
                + 1.0;
            self.alpha *= (1.0 - with.g).powi(periods as i32);
            self.alpha_due = self.alpha_due + with.alpha_timer.mul_f64(periods);
        }
        while self.rate_due <= now && self.current < 0.9999 * with.line_rate {
            (self.rate_due, self.timer_steps) =
                (self.rate_due + with.rate_timer, self.timer_steps + 1);
            self.increase(with);
        }
    }

    /// Fast recovery, additive increase and hyper increase: equations 3 and 4, and figure 7.
    fn increase(&mut self, with: &Parameters) {
        let steps = [self.timer_steps, self.bytes / with.byte_counter];
        let step = match steps.iter().filter(|steps| **steps > FAST_STEPS).count() {
            0 => 0.0,
            1 => with.rate_ai,
            _ => with.rate_hai * (steps[0].min(steps[1]) - FAST_STEPS) as f64,
        };
        self.target = (self.target + step).min(with.line_rate);
        self.current = self.current.midpoint(self.target);
    }
}
