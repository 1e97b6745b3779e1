//! Litmus tests: under chaos, no seed breaks a promise, and some seed shows each freedom.

mod connections;
mod events;
mod objects;
mod ordering;

use std::collections::BTreeSet;
use std::time::Duration;

use softhca_fault::BEHAVIOURS;
use softhca_queue::{Cqe, Operation, Payload, Remote, Sge};
use softhca_sim::{Client, Sim, config};
use softhca_types::{Key, SeedHash, SendFlags, WcStatus};

use crate::pair::{DEPTH, End, open};

const SEEDS: u64 = 10_000;
const DATA: u32 = 3000;
const FLAG: u64 = 4096;
const COPY: u64 = 8192;
const LENGTH: u32 = 16384;

/// What one seed has to work with, and the allowed outcomes that have been seen.
struct Run<'a> {
    sim: Sim,
    clients: [Client; 2],
    seen: &'a mut BTreeSet<&'static str>,
}

impl Run<'_> {
    /// The first end's buffer starts with ones, and the second's with zeros.
    fn pair(&mut self) -> [End; 2] {
        // With no RNR retry, a receive that is not in force when its call returns fails a SEND.
        let ends = End::pair(
            &mut self.sim,
            self.clients.each_ref(),
            LENGTH,
            DEPTH,
            |attr| attr.rnr_retry = 0,
        );
        self.sim.memory.at(ends[0].buffer, DATA).fill(1);
        ends
    }

    fn post(
        &mut self,
        end: &End,
        wr_id: u64,
        operation: Operation,
        (offset, length): (u64, u32),
        flags: SendFlags,
    ) {
        let sge = Sge {
            addr: end.buffer + offset,
            length,
            lkey: end.key.0,
        };
        end.qp.post(
            &mut self.sim,
            wr_id,
            operation,
            flags | SendFlags::SIGNALED,
            Payload::Sges(&[sge]),
        );
    }

    fn write(&mut self, from: &End, to: &End, rkey: Key, offset: u64, length: u32) {
        let remote = Remote {
            addr: to.buffer + offset,
            rkey,
        };
        self.post(
            from,
            offset,
            Operation::Write { remote, imm: None },
            (0, length),
            SendFlags::empty(),
        );
    }

    fn notify(&mut self, from: &End, to: &End) {
        to.qp.post_recv(&mut self.sim, 9, &[]);
        self.post(
            from,
            9,
            Operation::Send { imm: None },
            (0, 0),
            SendFlags::empty(),
        );
    }

    fn has(&mut self, end: &End, offset: u64, length: u32) -> bool {
        self.sim
            .memory
            .at(end.buffer + offset, length)
            .iter()
            .all(|byte| *byte == 1)
    }

    /// Stops at the first moment at which `reached` gives something. Everything ends in the end.
    fn until<T>(&mut self, mut reached: impl FnMut(&mut Self) -> Option<T>) -> T {
        let limit = self.sim.now() + Duration::from_secs(10);
        loop {
            self.sim.work();
            if let Some(result) = reached(self) {
                return result;
            }
            assert!(self.sim.step(limit), "nothing more happens");
        }
    }

    fn completion(&mut self, end: &mut End) -> Cqe {
        let cqe = self.until(|_| end.qp.poll());
        assert_eq!(cqe.status, WcStatus::Success);
        cqe
    }

    fn allow(&mut self, outcome: &'static str, has_happened: bool) {
        self.seen.extend(has_happened.then_some(outcome));
    }
}

fn litmus(allowed: &[&str], test: fn(&mut Run)) {
    let mut seen = BTreeSet::new();
    for seed in 0..SEEDS {
        let mut sim = Sim::new(config(2, seed));
        let chosen = BEHAVIOURS
            .iter()
            .filter(|behaviour| SeedHash(seed).with_text(behaviour.name).with(0).fraction() < 0.5);
        chosen.for_each(|behaviour| drop(sim.add_rule(&format!("{},p=0.5", behaviour.name))));
        let clients = [0, 1].map(|node| open(&mut sim, node, None));
        let run = std::panic::AssertUnwindSafe(|| {
            test(&mut Run {
                sim,
                clients,
                seen: &mut seen,
            })
        });
        assert!(std::panic::catch_unwind(run).is_ok(), "with seed {seed}");
    }
    assert_eq!(Vec::from_iter(seen), allowed);
}
