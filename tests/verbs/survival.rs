//! Threads, forks, and the death of a peer or of the daemon.

use rustix::process::Signal;

use super::*;
use crate::harness::{Fabric, on_both_wires};

#[test]
fn threads_share_a_qp_and_a_cq_while_others_make_and_destroy_objects() {
    const EACH: u64 = 2000;
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let post_and_poll = |thread: u64| {
            let mut polled = Vec::new();
            for wr_id in thread * EACH..(thread + 1) * EACH {
                let request = signaled(wr_id, write(b.region.remote(wr_id as usize * 8)));
                a.qp.post_send(&request, Payload::Inline(&wr_id.to_ne_bytes()))
                    .unwrap();
                let cqe = a.cq.wait(TIME_LIMIT).unwrap();
                assert_eq!(cqe.status, WcStatus::Success);
                polled.push(cqe.wr_id);
            }
            polled
        };
        let mut polled = std::thread::scope(|scope| {
            let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || post_and_poll(thread)));
            for round in 0..100 {
                a.cq.resize(100 + round % 2 * 200).unwrap();
                a.pd.register(&a.buffer, ALL_ACCESS).unwrap();
                let qp =
                    a.pd.create_qp(&QpOptions::new(QpType::Ud, &a.cq, CAPS))
                        .unwrap();
                qp.set_state(QpState::Reset).unwrap();
            }
            threads.map(|thread| thread.join().unwrap()).concat()
        });
        polled.sort_unstable();
        assert!(polled.into_iter().eq(0..4 * EACH));
        let expected = Vec::from_iter((0..4 * EACH).flat_map(u64::to_ne_bytes));
        assert!(b.buffer.to_vec(0..expected.len()) == expected);
    });
}

#[test]
fn a_child_works_on_an_inherited_context_and_leaves_the_parents_objects_alone() {
    c_case("processes", "", "inherit");
}

#[test]
fn the_peer_of_a_killed_process_runs_out_of_retries_even_if_its_child_lives() {
    c_case("processes", "--timer-scale 0.05", "killed");
}

#[test]
fn the_peer_of_a_dying_process_is_not_told_of_a_bad_address() {
    c_case("processes", "--timer-scale 0.05", "killed_under_traffic");
}

#[test]
fn when_the_daemon_dies_work_is_flushed_calls_return_and_destroys_succeed() {
    for case in ["polling", "blocked"] {
        let fabric = Fabric::new("");
        fabric.compile("orphan", "");
        let client = fabric.start(&format!("-- orphan {case}"));
        client.wait_for("ready");
        fabric.daemon.signal(Signal::KILL);
        client
            .finish()
            .says("cleaned up")
            .says("the softhca daemon has gone");
    }
}

#[test]
fn a_client_that_scribbles_on_its_rings_fails_alone() {
    c_case("scribbler", "", "");
}
