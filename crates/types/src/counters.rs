//! Traffic counters.

use std::iter::Sum;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)+) => {
        /// What a QP, a process, a device or a whole run has sent and received.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)+
        }

        impl AddAssign for Counters {
            fn add_assign(&mut self, other: Self) {
                $(self.$name += other.$name;)+
            }
        }
    };
}

counters! {
    /// Packets of every kind handed to the link, acknowledgements and repeats included.
    packets_sent,
    /// Those of `packets_sent` that crossed a UDP socket.
    udp_packets_sent,
    /// Payload bytes in `packets_sent`. An atomic counts as its eight bytes.
    bytes_sent,
    /// Request packets and READ responses that were sent again.
    retransmits,
    /// Packets that reached a QP.
    packets_received,
    /// Payload bytes in `packets_received`.
    bytes_received,
    /// Packets that were discarded on arrival, duplicates aside.
    packets_dropped,
    /// ACK time-outs that used a retry.
    timeouts,
    /// NAKs sent, other than RNR.
    naks_sent,
    /// RNR NAKs sent.
    rnr_naks_sent,
    /// Completions with an error other than flush.
    error_completions,
}

impl Sum for Counters {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|counters| sum += counters);
        sum
    }
}
