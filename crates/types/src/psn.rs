//! Packet sequence numbers.

use std::fmt;
use std::ops::Add;

use serde::{Deserialize, Serialize};

/// A packet sequence number. It has 24 bits and wraps, so it has distances but no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "u32", into = "u32")]
pub struct Psn(u32);

impl Psn {
    /// Keeps the low 24 bits, as the kernel does with a PSN from a program.
    pub const fn new(value: u32) -> Self {
        Self(value & 0xff_ffff)
    }

    /// The number itself.
    pub const fn value(self) -> u32 {
        self.0
    }

    /// How far this lies after `origin`. Half of all PSNs count as before it, and are negative.
    pub const fn since(self, origin: Self) -> i32 {
        (self.0.wrapping_sub(origin.0) << 8).cast_signed() >> 8
    }
}

impl Add<u64> for Psn {
    type Output = Self;

    fn add(self, packets: u64) -> Self {
        Self::new(self.0.wrapping_add(packets as u32))
    }
}

impl From<u32> for Psn {
    fn from(value: u32) -> Self {
        Self::new(value)
    }
}

impl From<Psn> for u32 {
    fn from(psn: Psn) -> Self {
        psn.0
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:#x}", self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_hold_across_the_wrap() {
        let last = Psn::new(0xff_ffff);
        assert_eq!(last + 3, Psn::new(2));
        assert_eq!((last + 3).since(last), 3);
        assert_eq!(last.since(last + 3), -3);
    }

    #[test]
    fn the_far_half_is_the_past() {
        let origin = Psn::new(5);
        assert_eq!((origin + 0x7f_ffff).since(origin), 0x7f_ffff);
        assert_eq!((origin + 0x80_0000).since(origin), -0x80_0000);
    }
}
