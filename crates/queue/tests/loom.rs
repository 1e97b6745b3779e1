//! Model-checks the rings and the wake-up protocol: their own source, on loom's atomics.

#![allow(
    dead_code,
    unused_imports,
    unreachable_pub,
    unfulfilled_lint_expectations,
    reason = "only parts of the modules are used"
)]

use loom::thread;
use softhca_types::{QpCaps, QpState};

/// Stands in for `src/memory.rs`.
mod memory {
    use std::sync::Arc;

    pub(crate) use loom::sync::atomic::{AtomicU64, fence};

    pub(crate) const LINE: usize = 1;

    #[derive(Clone, Debug)]
    pub struct SharedMemory(Arc<[AtomicU64]>, usize);

    impl SharedMemory {
        pub(crate) fn new(bytes: usize) -> Self {
            Self((0..bytes / 8).map(|_| AtomicU64::new(0)).collect(), 0)
        }

        pub(crate) fn skip(&self, words: usize) -> Self {
            Self(self.0.clone(), self.1 + words)
        }

        pub(crate) fn words(&self) -> &[AtomicU64] {
            &self.0[self.1..]
        }
    }
}

#[path = "../src/cq.rs"]
mod cq;
#[path = "../src/cqe.rs"]
mod cqe;
#[path = "../src/layout.rs"]
mod layout;
#[path = "../src/qp.rs"]
mod qp;
#[path = "../src/ring.rs"]
mod ring;
#[path = "../src/wake.rs"]
mod wake;
#[path = "../src/work_queue.rs"]
mod work_queue;
#[path = "../src/wqe/mod.rs"]
mod wqe;

use cq::{CompletionQueue, CqProducer};
use cqe::Cqe;
use layout::{CqLayout, QpLayout};
use memory::SharedMemory;
use qp::QpMemory;
use ring::RingLayout;
use wake::{Doorbell, Doorbells};
use wqe::Sge;

fn bells(memory: &SharedMemory) -> Doorbells<'_> {
    let words = memory.words();
    Doorbells {
        summary: &words[0],
        asleep: &words[1],
        bits: &words[2..],
    }
}

fn collect(memory: &SharedMemory) -> Vec<u32> {
    let mut rung = Vec::new();
    bells(memory).collect(128, |bell| rung.push(bell.0));
    rung
}

fn qp() -> QpMemory {
    let ring = RingLayout {
        depth: 1,
        stride: 64,
    };
    let layout = QpLayout {
        caps: QpCaps::default(),
        send: ring,
        recv: ring,
    };
    QpMemory::new(SharedMemory::new(layout.bytes()), &layout)
}

fn cq(depth: u32) -> (CqProducer, CompletionQueue) {
    let layout = CqLayout {
        ring: RingLayout { depth, stride: 64 },
    };
    let memory = SharedMemory::new(layout.bytes());
    (
        CqProducer::new(memory.clone(), layout),
        CompletionQueue::new(memory, layout),
    )
}

fn entry(number: u64) -> Cqe {
    Cqe {
        wr_id: number,
        wqe_index: number,
        ..Cqe::default()
    }
}

/// Returns whether there was room.
fn deliver(producer: &mut CqProducer, number: u64) -> bool {
    let pushed = producer.push(&entry(number), None, false);
    assert!(!producer.publish(), "the CQ is not armed");
    pushed.is_ok()
}

#[test]
fn the_daemon_never_sleeps_on_a_rung_doorbell() {
    loom::model(|| {
        let page = SharedMemory::new(4 * 8);
        let ringers = [3, 70].map(|bell| {
            let page = page.clone();
            thread::spawn(move || bells(&page).ring(Doorbell(bell)))
        });
        let heard = collect(&page);
        let sleeps = bells(&page).announce_sleep();
        let woken = ringers.map(|ringer| ringer.join().unwrap()).contains(&true);
        assert!(heard.len() == 2 || !sleeps || woken);
        assert_eq!(heard.len() + collect(&page).len(), 2);
    });
}

#[test]
fn a_doorbell_shows_the_whole_request_behind_it() {
    loom::model(|| {
        let (page, qp) = (SharedMemory::new(4 * 8), qp());
        let sge = Sge {
            addr: 1,
            length: 2,
            lkey: 3,
        };
        let (poster_page, poster_qp) = (page.clone(), qp.clone());
        let poster = thread::spawn(move || {
            poster_qp.recv.stage_recv(0, 7, &[sge]);
            poster_qp.recv.publish(1);
            bells(&poster_page).ring(Doorbell(0));
        });
        let heard = !collect(&page).is_empty();
        match qp.recv.available(0).unwrap() {
            0 => assert!(!heard),
            _ => assert_eq!(
                qp.recv.fetch_recv(0, 1).map(|wqe| (wqe.wr_id, wqe.sges[0])),
                Ok((7, sge))
            ),
        }
        poster.join().unwrap();
    });
}

#[test]
fn a_receive_that_races_with_the_error_state_is_flushed_by_one_side() {
    loom::model(|| {
        let qp = qp();
        let poster_qp = qp.clone();
        let poster = thread::spawn(move || {
            poster_qp.recv.stage_recv(0, 7, &[]);
            poster_qp.recv.publish(1);
            poster_qp.needs_flush()
        });
        qp.set_state(QpState::Err);
        let flushed = qp.recv.available(0) == Ok(1);
        assert!(poster.join().unwrap() || flushed);
    });
}

#[test]
fn a_completion_slot_is_not_overwritten_while_it_is_read() {
    loom::model(|| {
        let (mut producer, mut consumer) = cq(1);
        let daemon = thread::spawn(move || {
            (1..=2)
                .take_while(|number| deliver(&mut producer, *number))
                .count()
        });
        let mut polled: Vec<_> = (0..2).filter_map(|_| consumer.pop()).collect();
        let pushed = daemon.join().unwrap() as u64;
        polled.extend(std::iter::from_fn(|| consumer.pop()));
        assert_eq!(
            polled,
            Vec::from_iter((1..=pushed).map(|number| (entry(number), None)))
        );
    });
}

#[test]
fn arming_and_then_polling_loses_no_completion() {
    for solicited_only in [false, true] {
        loom::model(move || {
            let (mut producer, mut consumer) = cq(1);
            let daemon = thread::spawn(move || {
                producer.push(&entry(1), None, solicited_only).unwrap();
                producer.publish()
            });
            consumer.arm(solicited_only);
            let polled = consumer.pop().is_some();
            assert!(daemon.join().unwrap() || polled);
        });
    }
}

#[test]
fn a_completion_that_was_polled_before_arming_raises_no_event() {
    loom::model(|| {
        let (mut producer, mut consumer) = cq(1);
        let daemon = thread::spawn(move || {
            producer.push(&entry(1), None, false).unwrap();
            producer.publish()
        });
        let polled = consumer.pop().is_some();
        consumer.arm(false);
        assert!(!(daemon.join().unwrap() && polled));
    });
}

#[test]
fn purging_keeps_what_the_daemon_adds_meanwhile() {
    loom::model(|| {
        let (mut producer, mut consumer) = cq(3);
        let queue = softhca_types::Handle(7);
        producer.push(&entry(1), None, false).unwrap();
        producer
            .push(&Cqe { queue, ..entry(2) }, None, false)
            .unwrap();
        let _ = producer.publish();
        let daemon = thread::spawn(move || assert!(deliver(&mut producer, 3)));
        consumer.purge(cq::CqeSource::Queue(queue), |cqe| assert_eq!(cqe.wr_id, 2));
        daemon.join().unwrap();
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| consumer.pop())),
            [(entry(1), None), (entry(3), None)]
        );
    });
}
