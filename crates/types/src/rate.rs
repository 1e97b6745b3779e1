//! Static rates.

use serde::{Deserialize, Serialize};

/// An `enum ibv_rate` encoding. The default, 0, stands for the port's rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rate(pub u8);

/// Encoding, Mb/s on the line, the Mb/s in the encoding's name, and the multiple of 2.5 Gb/s
/// that libibverbs gives it.
const RATES: [(u8, u32, u32, Option<u32>); 23] = [
    (2, 2_500, 2_500, Some(1)),
    (5, 5_000, 5_000, Some(2)),
    (3, 10_000, 10_000, Some(4)),
    (11, 14_062, 14_000, None),
    (6, 20_000, 20_000, Some(8)),
    (15, 25_781, 25_000, None),
    (19, 28_125, 28_000, Some(11)),
    (4, 30_000, 30_000, Some(12)),
    (7, 40_000, 40_000, Some(16)),
    (20, 53_125, 50_000, Some(20)),
    (12, 56_250, 56_000, None),
    (8, 60_000, 60_000, Some(24)),
    (9, 80_000, 80_000, Some(32)),
    (16, 103_125, 100_000, None),
    (13, 112_500, 112_000, None),
    (10, 120_000, 120_000, Some(48)),
    (14, 168_750, 168_000, None),
    (17, 206_250, 200_000, None),
    (18, 309_375, 300_000, None),
    (21, 425_000, 400_000, Some(160)),
    (22, 637_500, 600_000, Some(240)),
    (23, 850_000, 800_000, Some(320)),
    (24, 1_275_000, 1_200_000, Some(480)),
];

impl Rate {
    /// As fast as the port.
    pub const MAX: Self = Self(0);

    fn row(self) -> Option<&'static (u8, u32, u32, Option<u32>)> {
        RATES.iter().find(|row| row.0 == self.0)
    }

    /// `ibv_rate_to_mbps`: the signalling rate.
    pub fn line_mbps(self) -> Option<u32> {
        self.row().map(|row| row.1)
    }

    /// The rate in the encoding's name, which is what traffic is paced to.
    pub fn mbps(self) -> Option<u32> {
        self.row().map(|row| row.2)
    }

    /// `ibv_rate_to_mult`
    pub fn multiple(self) -> Option<u32> {
        self.row()?.3
    }

    /// `mbps_to_ibv_rate`
    pub fn from_line_mbps(mbps: u32) -> Self {
        RATES
            .iter()
            .find(|row| row.1 == mbps)
            .map_or(Self::MAX, |row| Self(row.0))
    }

    /// `mult_to_ibv_rate`
    pub fn from_multiple(multiple: u32) -> Self {
        RATES
            .iter()
            .find(|row| row.3 == Some(multiple))
            .map_or(Self::MAX, |row| Self(row.0))
    }

    /// The fastest encoding that does not exceed `mbps`, or the slowest of all.
    pub fn at_most(mbps: u32) -> Self {
        Self(
            RATES
                .iter()
                .rfind(|row| row.2 <= mbps)
                .unwrap_or(&RATES[0])
                .0,
        )
    }
}
