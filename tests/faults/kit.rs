//! The test kit itself. The outer fabric only puts `softhca` on the path.

use std::panic::catch_unwind;

use super::*;

#[test]
fn fabrics_run_side_by_side_and_leave_nothing() {
    in_fabric("", || {
        let test = |writes: u64| {
            let fabric = Fabric::start(&["--nodes", "2"]);
            let [alice, bob] = pair_with(&fabric, QpType::Rc, never_time_out);
            let seen = fabric.fault("mark,name=same-everywhere,op=write");
            (0..writes).for_each(|_| alice.write(&bob, 8));
            assert_eq!(seen.wait_for(writes), writes);
            alice.statuses(writes as usize);
            assert_eq!(fabric.counters().bytes_received, 8 * writes);
            fabric.endpoint().socket
        };
        let threads =
            Vec::from_iter((1..=8).map(|writes| std::thread::spawn(move || test(writes))));
        assert!(
            threads
                .into_iter()
                .all(|thread| !thread.join().unwrap().exists())
        );
    });
}

#[test]
fn a_command_runs_in_the_kits_fabric() {
    in_fabric("", || {
        let fabric = Fabric::start(&["--device-name", "mine0"]);
        fabric.set_port("mine0", false);
        let output =
            String::from_utf8(fabric.command("ibv_devinfo").output().unwrap().stdout).unwrap();
        assert!(
            output.contains("mine0") && output.contains("PORT_DOWN"),
            "{output}"
        );
    });
}

#[test]
fn a_fault_that_never_fired_fails_the_test() {
    in_fabric("", || {
        assert!(catch_unwind(|| drop(Fabric::start(&[]).fault("drop"))).is_err());
        assert!(catch_unwind(|| drop(Fabric::start(&["--fault", "drop"]))).is_err());
        drop(Fabric::start(&[]).fault("drop,optional"));
    });
}

#[test]
fn a_test_can_move_itself_into_a_fabric() {
    in_fabric("", || {
        softhca_testkit::inside(&["--device-name", "inner0"], |_| {
            assert_eq!(
                Endpoint::from_env().unwrap().devices().unwrap()[0].name(),
                "inner0"
            );
        });
    });
}
