//! What the device aims at, as ratios within one run.

/// A limit on a measure, or on its ratio to another.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

use Bound::{AtLeast, AtMost};

/// The measure, its bound, and the measure that the bound multiplies.
pub(crate) const TARGETS: &[(&str, Bound, Option<&str>)] = &[
    ("send_lat_us", AtMost(0.6), Some("tcp_lat_us")),
    ("send_lat_us", AtMost(1.25), Some("limit_model_lat_us")),
    ("write_lat_us", AtMost(0.6), Some("tcp_lat_us")),
    ("write_lat_us", AtMost(1.25), Some("limit_model_lat_us")),
    ("read_lat_us", AtMost(0.6), Some("tcp_lat_us")),
    ("read_lat_us", AtMost(1.25), Some("limit_model_lat_us")),
    ("atomic_lat_us", AtMost(0.8), Some("tcp_lat_us")),
    ("udp_send_lat_us", AtMost(1.5), Some("tcp_lat_us")),
    ("beside_10000_idle_lat_us", AtMost(1.2), Some("send_lat_us")),
    (
        "write_bw_GBps",
        AtLeast(0.85),
        Some("limit_two_copies_GBps"),
    ),
    ("write_bw_GBps", AtLeast(1.5), Some("tcp_bw_GBps")),
    ("read_bw_GBps", AtLeast(0.85), Some("limit_two_copies_GBps")),
    ("read_bw_GBps", AtLeast(1.5), Some("tcp_bw_GBps")),
    ("send_bw_GBps", AtLeast(0.85), Some("limit_two_copies_GBps")),
    ("send_bw_GBps", AtLeast(1.5), Some("tcp_bw_GBps")),
    (
        "udp_write_bw_GBps",
        AtLeast(0.7),
        Some("limit_copies_and_udp_GBps"),
    ),
    (
        "descriptor_write_bw_GBps",
        AtLeast(0.8),
        Some("limit_descriptor_GBps"),
    ),
    (
        "shared_write_bw_GBps",
        AtLeast(0.4),
        Some("limit_memcpy_GBps"),
    ),
    ("lossy_write_bw_GBps", AtLeast(0.25), Some("write_bw_GBps")),
    (
        "qps_1000_write_bw_GBps",
        AtLeast(0.7),
        Some("write_bw_GBps"),
    ),
    ("write_beside_1_qp_us", AtMost(20.0), Some("quiet_write_us")),
    (
        "write_beside_100_qps_us",
        AtMost(20.0),
        Some("quiet_write_us"),
    ),
    (
        "write_beside_1000_qps_us",
        AtMost(20.0),
        Some("quiet_write_us"),
    ),
    ("disturbed_1_qp_GBps", AtLeast(0.8), Some("write_bw_GBps")),
    (
        "disturbed_100_qps_GBps",
        AtLeast(0.8),
        Some("qps_100_write_bw_GBps"),
    ),
    (
        "disturbed_1000_qps_GBps",
        AtLeast(0.8),
        Some("qps_1000_write_bw_GBps"),
    ),
    (
        "verb_beside_100_qps_us",
        AtMost(20.0),
        Some("quiet_verb_us"),
    ),
    (
        "four_sleeping_pairs_GBps",
        AtLeast(1.4),
        Some("limit_two_copies_GBps"),
    ),
    ("paced_to_5_Gbps", AtLeast(4.5), None),
    ("paced_to_5_Gbps", AtMost(5.5), None),
    ("capped_at_1_Gbps", AtLeast(0.9), None),
    ("capped_at_1_Gbps", AtMost(1.1), None),
    ("small_write_Mps", AtLeast(4.0), Some("limit_datagrams_Mps")),
    ("small_send_Mps", AtLeast(5.0), Some("limit_datagrams_Mps")),
    (
        "inline_in_cqe_Mps",
        AtLeast(16.0),
        Some("limit_datagrams_Mps"),
    ),
    ("connect_pair_us", AtMost(20.0), Some("tcp_lat_us")),
    ("idle_qp_KiB", AtMost(16.0), None),
    ("idle_daemon_MiB", AtMost(15.0), None),
    ("idle_wakeups_per_s", AtMost(0.0), None),
    ("start_ms", AtMost(30.0), None),
];

#[cfg(test)]
mod tests {
    use super::TARGETS;
    use crate::bench::MEASURES;

    #[test]
    fn every_target_names_measures() {
        for name in TARGETS
            .iter()
            .flat_map(|(name, _, base)| base.iter().chain([name]))
        {
            assert!(
                MEASURES.iter().any(|measure| measure.name == *name),
                "{name}"
            );
        }
    }
}
