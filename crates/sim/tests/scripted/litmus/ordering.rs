//! The order of data and completions.

use std::time::Duration;

use softhca_queue::{Operation, Payload, Remote};
use softhca_types::{Access, SendFlags, WcStatus};

use super::{COPY, DATA, FLAG, litmus};

#[test]
fn writes_of_one_qp_appear_and_complete_in_order() {
    litmus(&["completed before visible", "last byte first"], |run| {
        let [mut alice, bob] = run.pair();
        run.write(&alice, &bob, bob.key, 0, DATA);
        run.write(&alice, &bob, bob.key, FLAG, 8);
        let mut completed = Vec::new();
        run.until(|run| {
            let (last, all, flag) = (
                run.has(&bob, u64::from(DATA) - 1, 1),
                run.has(&bob, 0, DATA),
                run.has(&bob, FLAG, 1),
            );
            assert!(all || !flag);
            completed
                .extend(std::iter::from_fn(|| alice.qp.poll()).map(|cqe| (cqe.wr_id, cqe.status)));
            run.allow("last byte first", last && !all);
            run.allow("completed before visible", !completed.is_empty() && !all);
            (flag && completed.len() == 2).then_some(())
        });
        assert_eq!(
            completed,
            [(0, WcStatus::Success), (FLAG, WcStatus::Success)]
        );
    });
}

#[test]
fn a_receive_shows_earlier_writes_even_in_a_relaxed_region() {
    litmus(&["flag before data"], |run| {
        let [alice, mut bob] = run.pair();
        let access = Access::LOCAL_WRITE | Access::REMOTE | Access::RELAXED_ORDERING;
        let relaxed = bob
            .qp
            .client
            .register(&mut run.sim, bob.pd, bob.buffer, COPY, access)
            .unwrap()
            .key;
        run.write(&alice, &bob, relaxed, 0, DATA);
        run.write(&alice, &bob, relaxed, FLAG, 8);
        run.notify(&alice, &bob);
        run.until(|run| {
            let is_early = run.has(&bob, FLAG, 8) && !run.has(&bob, 0, DATA);
            run.allow("flag before data", is_early);
            bob.qp.poll()
        });
        assert!(run.has(&bob, 0, DATA) && run.has(&bob, FLAG, 8));
    });
}

#[test]
fn a_read_follows_earlier_writes_and_only_a_fence_holds_later_ones() {
    litmus(&["read the later write"], |run| {
        let [mut alice, bob] = run.pair();
        let at = |offset| Remote {
            addr: bob.buffer + offset,
            rkey: bob.key,
        };
        run.write(&alice, &bob, bob.key, 0, DATA);
        run.post(
            &alice,
            1,
            Operation::Read { remote: at(0) },
            (COPY, FLAG as u32 + 16),
            SendFlags::empty(),
        );
        run.write(&alice, &bob, bob.key, FLAG, 8);
        run.post(
            &alice,
            2,
            Operation::Write {
                remote: at(FLAG + 8),
                imm: None,
            },
            (0, 8),
            SendFlags::FENCE,
        );
        assert_eq!(
            [(); 4].map(|()| run.completion(&mut alice).wr_id),
            [0, 1, FLAG, 2]
        );
        assert!(run.has(&alice, COPY, DATA) && !run.has(&alice, COPY + FLAG + 8, 1));
        let has_read_late = run.has(&alice, COPY + FLAG, 8);
        run.allow("read the later write", has_read_late);
    });
}

#[test]
fn a_payload_is_fetched_late_but_not_after_its_completion() {
    litmus(&["fetched after the post"], |run| {
        let [mut alice, bob] = run.pair();
        run.write(&alice, &bob, bob.key, 0, 8);
        run.sim.work();
        run.sim.memory.at(alice.buffer, 8).fill(2);
        run.completion(&mut alice);
        run.sim.memory.at(alice.buffer, 8).fill(3);
        let arrived =
            run.until(|run| Some(run.sim.memory.at(bob.buffer, 1)[0]).filter(|byte| *byte != 0));
        assert_ne!(arrived, 3);
        run.allow("fetched after the post", arrived == 2);
    });
}

#[test]
fn different_queues_have_no_order_and_each_message_comes_once() {
    litmus(
        &["notice before data", "reply before send completion"],
        |run| {
            let ([alice, bob], [mut carol, mut dave]) = (run.pair(), run.pair());
            run.write(&alice, &bob, bob.key, 0, DATA);
            run.notify(&carol, &dave);
            run.completion(&mut dave);
            let is_early = !run.has(&bob, 0, DATA);
            run.allow("notice before data", is_early);

            run.notify(&dave, &carol);
            let receives = [(); 2].map(|()| run.completion(&mut carol).opcode.is_receive());
            assert_ne!(receives[0], receives[1]);
            run.allow("reply before send completion", receives[0]);
            dave.qp.post_recv(&mut run.sim, 9, &[]);
            assert!(!run.completion(&mut dave).opcode.is_receive());
            run.sim.run_for(Duration::from_secs(10));
            assert!(dave.qp.poll().is_none());
        },
    );
}

#[test]
fn nothing_is_written_through_a_key_that_is_gone() {
    litmus(&["placed", "refused"], |run| {
        let [mut alice, bob] = run.pair();
        let region = bob
            .qp
            .client
            .register(
                &mut run.sim,
                bob.pd,
                bob.buffer,
                COPY,
                Access::LOCAL_WRITE | Access::REMOTE,
            )
            .unwrap();
        run.write(&alice, &bob, region.key, 0, DATA);
        run.sim.work();
        bob.qp
            .client
            .destroy(&mut run.sim, softhca_types::ObjectKind::Mr, region.handle)
            .unwrap();
        let before = run.sim.memory.at(bob.buffer, DATA).to_vec();
        let is_success = run.until(|_| alice.status()) == WcStatus::Success;
        run.sim.run_for(Duration::from_secs(1));
        assert_eq!(run.sim.memory.at(bob.buffer, DATA), before);
        assert_eq!(is_success, run.has(&bob, 0, DATA));
        run.allow(if is_success { "placed" } else { "refused" }, true);
    });
}

#[test]
fn only_a_fence_lets_a_write_carry_what_a_read_has_fetched() {
    litmus(
        &["fetched before the READ's result", "fetched the result"],
        |run| {
            let [alice, mut bob] = run.pair();
            let write = |offset| Operation::Write {
                remote: Remote {
                    addr: alice.buffer + offset,
                    rkey: alice.key,
                },
                imm: None,
            };
            run.post(
                &bob,
                0,
                Operation::Read {
                    remote: alice.remote(),
                },
                (0, 8),
                SendFlags::empty(),
            );
            run.sim.work();
            run.post(&bob, 1, write(FLAG), (0, 8), SendFlags::empty());
            run.post(&bob, 2, write(FLAG + 8), (0, 8), SendFlags::FENCE);
            let inline = Payload::Inline(&[1; 8]);
            bob.qp.post(
                &mut run.sim,
                3,
                write(FLAG + 16),
                SendFlags::SIGNALED,
                inline,
            );
            assert_eq!(
                [(); 4].map(|()| run.completion(&mut bob).wr_id),
                [0, 1, 2, 3]
            );
            run.sim.run_for(Duration::from_secs(1));
            assert!(run.has(&alice, FLAG + 8, 16));
            let has_result = run.has(&alice, FLAG, 8);
            run.allow("fetched the result", has_result);
            run.allow("fetched before the READ's result", !has_result);
        },
    );
}

#[test]
fn atomics_follow_writes_and_exclude_each_other_but_not_the_cpu() {
    litmus(&["kept the CPU's store", "undid the CPU's store"], |run| {
        let ([mut alice, bob], [mut carol, dave]) = (run.pair(), run.pair());
        let access = Access::LOCAL_WRITE | Access::REMOTE;
        let again = dave
            .qp
            .client
            .register(&mut run.sim, dave.pd, bob.buffer, 8, access);
        let remotes = [
            bob.remote(),
            Remote {
                rkey: again.unwrap().key,
                ..bob.remote()
            },
        ];
        let add = |remote| Operation::FetchAdd { remote, add: 1 };
        run.write(&alice, &bob, bob.key, 1, 1);
        run.post(&alice, 0, add(remotes[0]), (COPY, 8), SendFlags::empty());
        run.sim.work();
        run.sim.memory.at(bob.buffer + 7, 1).fill(1);
        // Another QP's atomic may undo a WRITE too.
        run.until(|run| run.has(&bob, 1, 1).then_some(()));
        run.post(&carol, 0, add(remotes[1]), (COPY, 8), SendFlags::empty());
        for _ in 0..2 {
            run.completion(&mut alice);
        }
        run.completion(&mut carol);
        assert!(
            run.has(&alice, COPY + 1, 1),
            "the atomic has overtaken the WRITE"
        );
        let originals = [&alice, &carol].map(|end| run.sim.memory.at(end.buffer + COPY, 1)[0]);
        assert!(matches!(originals, [0, 1] | [1, 0]), "{originals:?}");
        assert_eq!(run.sim.memory.at(bob.buffer, 1), [2]);
        let is_kept = run.has(&bob, 7, 1);
        run.allow(
            if is_kept {
                "kept the CPU's store"
            } else {
                "undid the CPU's store"
            },
            true,
        );
    });
}

#[test]
fn completions_come_late_and_one_at_a_time_but_all_come() {
    litmus(&["none at the first poll", "one at a time"], |run| {
        let [alice, mut bob] = run.pair();
        run.notify(&alice, &bob);
        run.notify(&alice, &bob);
        run.sim.work();
        let is_empty = bob.qp.cq.1.is_empty();
        run.allow("none at the first poll", is_empty);
        run.completion(&mut bob);
        let is_alone = bob.qp.cq.1.is_empty();
        run.allow("one at a time", is_alone);
        // Nobody polls meanwhile.
        run.sim.run_for(Duration::from_secs(10));
        assert_eq!(
            [bob.status(), bob.status()],
            [Some(WcStatus::Success), None]
        );
    });
}
