//! `rate=RATE`

use std::time::Duration;

use crate::Time;
use crate::syntax::{Parsed, Terms};

/// Ethernet with its preamble and gap, IPv4, UDP, the BTH and the ICRC.
const OVERHEAD_BYTES: u64 = 38 + 20 + 8 + 12 + 4;

/// The packets that each device sends queue up for a slower link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    bits_per_second: u64,
}

impl RateLimit {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        Ok(Self {
            bits_per_second: terms.action.required()?.bits_per_second()?,
        })
    }

    /// When a packet has crossed a link that is busy until `previous`.
    pub(crate) fn arrival(&self, ready: Time, previous: Time, payload: u64) -> Time {
        let bits = 8 * (payload + OVERHEAD_BYTES);
        ready.max(previous) + Duration::from_nanos(bits * 1_000_000_000 / self.bits_per_second)
    }
}
