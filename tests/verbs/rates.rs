//! Static rates and rate limits. How closely they are met is a matter for benchmarks.

use std::time::{Duration, Instant};

use super::*;
use crate::harness::{in_fabric, on_both_wires};

/// For each rate asked for, in Mb/s, the one that a query must report.
fn reports(cases: &[(u32, u32)]) {
    for &(asked, in_effect) in cases {
        let rate = if asked == 0 {
            Rate::MAX
        } else {
            Rate::at_most(asked)
        };
        let (a, _b) = pair_with(QpType::Rc, |path| path.ah.static_rate = rate);
        assert_eq!(
            a.qp.query().unwrap().ah.static_rate.mbps(),
            Some(in_effect),
            "{asked}"
        );
    }
}

#[test]
fn the_default_profile_has_every_step_up_to_the_port() {
    in_fabric("", || {
        reports(&[(0, 100_000), (14_000, 14_000), (400_000, 100_000)])
    });
}

#[test]
fn tavor_has_fixed_steps() {
    in_fabric("--profile mthca-tavor", || {
        reports(&[(0, 20_000), (2500, 2500), (5000, 5000), (14_000, 10_000)])
    });
}

#[test]
fn arbel_divides_the_ports_rate() {
    in_fabric("--profile mthca-arbel", || {
        reports(&[
            (0, 20_000),
            (14_000, 10_000),
            (2500, 2500),
            (30_000, 20_000),
        ])
    });
}

#[test]
fn a_query_fills_only_the_paths_that_exist() {
    in_fabric("", || {
        assert_eq!(End::datagram().qp.query().unwrap().ah, AhAttr::default());
        assert_eq!(
            End::new(QpType::Rc).qp.query().unwrap().ah,
            AhAttr::default()
        );
        let connected = pair(QpType::Rc).0.qp.query().unwrap();
        assert_eq!(
            (connected.ah.port_num, connected.alt),
            (PORT, AltPath::default())
        );
    });
}

#[test]
fn traffic_never_outruns_a_rate_limit() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        a.qp.set_rate_limit(40_000).unwrap();
        assert_eq!(a.qp.query().unwrap().rate_limit, 40_000);
        let start = Instant::now();
        (0..4).for_each(|_| a.perform(write(b.region.remote(0)), &[a.sge(0..250_000)]));
        // 8 Mb at 40 Mb/s. A slow machine only makes it longer.
        assert!(
            start.elapsed() > Duration::from_millis(180),
            "{:?}",
            start.elapsed()
        );
    });
}
