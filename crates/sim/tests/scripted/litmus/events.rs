//! Completion events, async events, and requests that fail.

use std::time::Duration;

use softhca_fabric::Output;
use softhca_queue::{Operation, Remote};
use softhca_types::{SendFlags, WcOpcode, WcStatus};

use super::{DATA, LENGTH, Run, litmus};

const LONG: Duration = Duration::from_secs(10);

fn completion_events(run: &Run) -> usize {
    let outputs = run.sim.outputs.iter();
    outputs
        .filter(|it| matches!(it, Output::Completion { .. }))
        .count()
}

#[test]
fn an_arming_raises_one_event_and_none_before_its_completion() {
    litmus(&["event after its completion was polled"], |run| {
        let [alice, mut bob] = run.pair();
        bob.qp.cq.1.arm(false);
        run.notify(&alice, &bob);
        run.notify(&alice, &bob);
        run.until(|run| {
            let cqe = bob.qp.poll();
            assert!(cqe.is_some() || completion_events(run) == 0);
            cqe
        });
        run.allow(
            "event after its completion was polled",
            completion_events(run) == 0,
        );
        run.sim.run_for(LONG);
        assert_eq!(completion_events(run), 1);

        bob.qp.cq.1.arm(true);
        for (flags, events) in [(SendFlags::empty(), 1), (SendFlags::SOLICITED, 2)] {
            bob.qp.post_recv(&mut run.sim, 0, &[]);
            run.post(&alice, 0, Operation::Send { imm: None }, (0, 0), flags);
            run.sim.run_for(LONG);
            assert_eq!(completion_events(run), events);
        }
    });
}

#[test]
fn a_failed_request_may_spoil_only_its_own_buffer_and_the_undefined_fields() {
    let allowed = [
        "event before the flush",
        "flush before the event",
        "spoiled READ",
        "spoiled receive",
        "wrong opcode",
    ];
    litmus(&allowed, |run| {
        let [mut alice, mut bob] = run.pair();
        bob.qp.post_recv(&mut run.sim, 5, &bob.sges(64));
        let remote = Remote {
            addr: bob.buffer + u64::from(LENGTH),
            rkey: bob.key,
        };
        run.post(
            &alice,
            7,
            Operation::Read { remote },
            (0, 64),
            SendFlags::empty(),
        );
        let has_event = |run: &Run| {
            run.sim
                .outputs
                .iter()
                .any(|it| matches!(it, Output::Async(..)))
        };
        let mut flush = run.until(|run| {
            let cqe = bob.qp.poll();
            run.allow("event before the flush", cqe.is_none() && has_event(run));
            cqe
        });
        run.allow("flush before the event", !has_event(run));
        let received = run.sim.memory.at(bob.buffer, LENGTH).to_vec();
        let failed = run.until(|_| alice.qp.poll());
        let read = run.sim.memory.at(alice.buffer, LENGTH).to_vec();

        flush.reveal();
        assert_eq!(
            (flush.wr_id, flush.status, flush.qp_num),
            (5, WcStatus::WrFlushErr, bob.qp.qpn())
        );
        assert_eq!((failed.wr_id, failed.status), (7, WcStatus::RemAccessErr));
        run.allow("wrong opcode", flush.opcode != WcOpcode::Recv);
        run.allow("spoiled READ", read[..64] != [1; 64]);
        run.allow("spoiled receive", received[..64] != [0; 64]);
        assert!(run.has(&alice, 64, DATA - 64) && received[64..].iter().all(|byte| *byte == 0));
        run.sim.run_for(LONG);
        assert!(has_event(run));
        assert_eq!(run.sim.memory.at(bob.buffer, LENGTH), received);
        assert_eq!(run.sim.memory.at(alice.buffer, LENGTH), read);
    });
}
