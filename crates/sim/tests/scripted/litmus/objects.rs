//! Sizes, numbers and shared queues.

use std::time::Duration;

use softhca_control::Verb;
use softhca_fabric::VerbAnswer;
use softhca_queue::Operation;
use softhca_sim::Shape;
use softhca_types::{Access, ObjectKind, QpState, QpType, SendFlags};

use super::{DATA, LENGTH, Run, litmus};
use crate::pair::End;

const SHAPE: Shape = Shape {
    qp_type: QpType::Rc,
    has_srq: false,
    depth: 5,
};

fn end(run: &mut Run, node: usize, shape: Shape) -> End {
    End::new(&mut run.sim, &run.clients[node], LENGTH, shape)
}

#[test]
fn a_queue_has_at_least_what_was_asked_for() {
    litmus(&["exactly", "more"], |run| {
        let qp = end(run, 0, SHAPE).qp;
        let (asked, granted) = (qp.init.caps, qp.qps[0].layout.caps);
        assert!(granted.max_send_wr >= 5 && granted.max_recv_wr >= 5 && qp.cq.1.depth() >= 10);
        assert!(
            granted.max_send_sge >= asked.max_send_sge
                && granted.max_inline_data >= asked.max_inline_data
        );
        run.allow(if granted == asked { "exactly" } else { "more" }, true);
    });
}

#[test]
fn keys_may_differ_and_come_back_and_always_work() {
    litmus(&["the old key again", "two keys"], |run| {
        let [mut alice, bob] = run.pair();
        let mut client = bob.qp.client.clone();
        client.takes_any_keys = true;
        let access = Access::LOCAL_WRITE | Access::REMOTE;
        let register = |run: &mut Run| {
            client
                .register(&mut run.sim, bob.pd, bob.buffer, DATA.into(), access)
                .unwrap()
        };
        let old = register(run);
        client
            .destroy(&mut run.sim, ObjectKind::Mr, old.handle)
            .unwrap();
        let [new, newer] = [(); 2].map(|()| register(run));
        assert_ne!(new.key.index(), newer.key.index());
        run.allow("the old key again", new.key == old.key);
        run.allow("two keys", new.rkey.is_some());
        run.write(&alice, &bob, new.rkey.unwrap_or(new.key), 0, DATA);
        run.completion(&mut alice);
        run.until(|run| run.has(&bob, 0, DATA).then_some(()));
    });
}

#[test]
fn a_qp_number_comes_back_only_when_nobody_sends_to_it() {
    litmus(&["the old number again"], |run| {
        for peer_knows in [false, true] {
            let [alice, bob] = run.pair();
            let old = bob.qp.qpn();
            bob.qp.destroy(&mut run.sim).unwrap();
            if peer_knows {
                alice.qp.move_to(&mut run.sim, QpState::Err).unwrap();
            }
            let is_reused = end(run, 1, SHAPE).qp.qpn() == old;
            assert!(peer_knows || !is_reused);
            run.allow("the old number again", is_reused);
        }
    });
}

#[test]
fn an_srq_completes_each_receive_once_in_any_order() {
    litmus(&["in posting order", "out of order"], |run| {
        let mut first = [
            end(run, 0, SHAPE),
            end(
                run,
                1,
                Shape {
                    has_srq: true,
                    ..SHAPE
                },
            ),
        ];
        let mut second = [end(run, 0, SHAPE), end(run, 1, SHAPE)];
        let sibling = run.clients[1].call(&mut run.sim, Verb::CreateQp(first[1].qp.init));
        let Ok(VerbAnswer::Qp(sibling)) = sibling else {
            panic!("no QP")
        };
        second[1].qp.qps[0] = sibling;
        for (wr_id, pair) in [&mut first, &mut second].into_iter().enumerate() {
            End::connect(&mut run.sim, pair, |_| {});
            run.post(
                &pair[0],
                wr_id as u64,
                Operation::Send { imm: None },
                (0, 0),
                SendFlags::empty(),
            );
        }
        let [_, mut receiver] = first;
        (0..3).for_each(|wr_id| receiver.qp.post_recv(&mut run.sim, wr_id, &[]));
        let order = [(); 2].map(|()| run.completion(&mut receiver).wr_id);
        assert!(matches!(order, [0, 1] | [1, 0]));
        run.allow(
            if order[0] == 0 {
                "in posting order"
            } else {
                "out of order"
            },
            true,
        );
        run.sim.run_for(Duration::from_secs(10));
        assert_eq!(receiver.status(), None);
    });
}
