//! Devices that fail and come back.

use std::time::Duration;

use softhca_control::{Request, Verb};
use softhca_sim::{Client, Sim, config};
use softhca_types::{Errno, WcStatus};

use crate::pair::{open, pair};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_failed_device_returns_without_its_contexts() {
    for rule in [
        "event=device_fatal,for=20s",
        "event=device_removal,for=20s",
        "power-off,for=20s",
        "event=device_fatal",
        "event=device_removal",
    ] {
        let mut sim = Sim::new(config(2, 1));
        let [peer, old] = [0, 1].map(|node| open(&mut sim, node, None));
        let [mut from, to] = pair(&mut sim, [&peer, &old], |_| {});
        sim.add_rule(&format!("{rule},node=1"));
        from.write(&mut sim, &to, 8);
        sim.run_for(19 * SECOND);
        assert_eq!(from.status(), Some(WcStatus::RetryExcErr), "{rule}");
        assert!(Client::open(&mut sim, Sim::hello(1, "early")).is_err());
        sim.run_for(2 * SECOND);
        if !rule.contains("for=") {
            sim.request::<()>(Request::FaultClear { run: None })
                .unwrap();
            assert!(Client::open(&mut sim, Sim::hello(1, "early")).is_err());
            sim.request::<()>(Request::Reset {
                device: "softhca0".into(),
                node: Some("1".into()),
            })
            .unwrap();
        }
        assert_eq!(
            old.call(&mut sim, Verb::AllocPd).unwrap_err().errno,
            Errno::EIO
        );
        to.qp.destroy(&mut sim).unwrap();
        let new = open(&mut sim, 1, None);
        let [mut from, to] = pair(&mut sim, [&peer, &new], |_| {});
        from.write(&mut sim, &to, 8);
        sim.run_for(SECOND);
        assert_eq!(from.status(), Some(WcStatus::Success), "{rule}");
    }
}
