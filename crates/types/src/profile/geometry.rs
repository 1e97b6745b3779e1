//! The profile's part of WQE geometry. `softhca-queue` turns it into ring layouts.

use serde::{Deserialize, Serialize};

use crate::Errno;

verbs_enum! {
    /// How an adapter rounds a request for SGEs and inline bytes.
    WqeScheme {
        /// Grants what fits in the next power-of-two stride, as mthca does.
        Stride = 0, "stride";
        /// Grants the inline bytes that fit in whole 64-byte blocks, as mlx5 does.
        Blocks = 1, "blocks";
        /// Grants the larger of the SGE list and the inline data as both, as rxe does.
        Shared = 2, "shared";
    }
}

verbs_enum! {
    /// How an adapter rounds a queue's depth.
    Depth {
        Exact = 0, "exact";
        PowerOfTwo = 1, "power-of-two";
    }
}

/// How requested QP capabilities become granted ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WqeGeometry {
    /// The rounding of SGEs and inline bytes.
    pub scheme: WqeScheme,
    /// The rounding of depths.
    pub depth: Depth,
    /// The largest WQE in bytes: a multiple of 16, from 128 to [`Self::MAX_DESCRIPTOR`].
    pub max_descriptor: u32,
    /// The most inline bytes on a connected QP.
    pub max_inline: u32,
    /// The most inline bytes on a UD QP.
    pub max_ud_inline: u32,
    /// The most send SGEs on a UD QP.
    pub max_ud_sge: u32,
    /// What posting too much inline data returns.
    pub inline_errno: Errno,
}

impl WqeGeometry {
    /// The largest WQE that the rings can hold.
    pub const MAX_DESCRIPTOR: u32 = 2048;
}
