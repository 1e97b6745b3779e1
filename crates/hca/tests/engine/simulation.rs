//! Random work over a link that drops, duplicates, reorders and corrupts, against a model in which
//! each request simply happens once, in order.
//!
//! `SEEDS=0..100000 cargo test --release -p softhca-hca simulation` runs it for longer.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use softhca_queue::*;
use softhca_types::*;

use crate::net::{LATENCY, Net};
use crate::node::{BASE, Node, Qp};

const MEMORY: usize = 6 << 20;
const DEPTH: u32 = 24;
const REQUESTS: u64 = 60;
const LONGEST: u32 = 20_000;
/// The memory that one QP's peer works on, small enough for requests to collide.
const TARGET: u32 = 2 * LONGEST;

fn seeds() -> Range<u64> {
    let range = std::env::var("SEEDS").unwrap_or_else(|_| "0..150".to_owned());
    let (first, end) = range.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// What one side's memory must hold in the end.
struct Model {
    bytes: Vec<u8>,
    used: u64,
}

impl Model {
    fn at(&mut self, address: u64, length: u32) -> &mut [u8] {
        &mut self.bytes[(address - BASE) as usize..][..length as usize]
    }

    /// Fresh, unaligned memory in up to four pieces, of which some may be empty.
    fn allocate(&mut self, rng: &mut Rng, node: &Node, mut length: u32) -> Vec<Sge> {
        let pieces = (0..rng.u32(1..=4)).rev().map(|more| {
            let own = if more == 0 {
                length
            } else {
                rng.u32(..=length)
            };
            length -= own;
            self.used += u64::from(own) + rng.u64(..9);
            node.sge(self.used - u64::from(own), own)
        });
        pieces.collect()
    }

    fn gather(&mut self, sges: &[Sge]) -> Vec<u8> {
        sges.iter()
            .flat_map(|sge| self.at(sge.addr, sge.length).to_vec())
            .collect()
    }

    fn scatter(&mut self, sges: &[Sge], mut bytes: &[u8]) {
        for sge in sges {
            let own = bytes
                .split_off(..bytes.len().min(sge.length as usize))
                .unwrap();
            self.at(sge.addr, own.len() as u32).copy_from_slice(own);
        }
    }

    fn assert_holds(&mut self, node: &mut Node, sges: &[Sge], what: &str) {
        for &Sge { addr, length, .. } in sges {
            assert!(
                node.memory.at(addr, length).unwrap() == self.at(addr, length),
                "{what}: wrong bytes at {addr:#x}"
            );
        }
    }
}

/// A completion to come, and memory that must be right by then.
struct Expected {
    wr_id: u64,
    opcode: WcOpcode,
    received: Option<(u32, Option<u32>)>,
    sges: Vec<Sge>,
}

/// The requests of one QP.
#[derive(Default)]
struct Flow {
    target: u64,
    posted: u64,
    /// What READs since the last fence cover. Changing it needs a fence, as they may be repeated.
    read: Vec<Range<u64>>,
    sends: VecDeque<Expected>,
    /// The peer's receives, and how many of the last of them it has still to post.
    receives: VecDeque<Expected>,
    unposted: usize,
}

struct Run {
    rng: Rng,
    net: Net,
    models: [Model; 2],
}

impl Run {
    fn new(seed: u64, damage: &[f64]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut net = Net::new(MEMORY, rng.bool());
        let models = net.nodes.each_mut().map(|node| {
            rng.fill(&mut node.memory.bytes);
            Model {
                bytes: node.memory.bytes.clone(),
                used: 0,
            }
        });
        let [drop, duplicate, reorder, corrupt] = [(); 4].map(|()| *rng.choice(damage).unwrap());
        let mut dice = rng.fork();
        net.fate = Box::new(move |_| {
            let copies = usize::from(dice.f64() >= drop) + usize::from(dice.f64() < duplicate);
            let copy = |_| {
                let late = if dice.f64() < reorder {
                    dice.u32(1..200)
                } else {
                    0
                };
                (
                    LATENCY * (1 + late),
                    (dice.f64() < corrupt).then(|| dice.usize(..)),
                )
            };
            (0..copies).map(copy).collect()
        });
        Self { rng, net, models }
    }

    fn length(&mut self, mtu: u32, longest: u32) -> u32 {
        let near = self.rng.u32(..4) * mtu + self.rng.u32(..3);
        let lengths = [
            near.saturating_sub(1),
            self.rng.u32(..64),
            self.rng.u32(..=longest),
        ];
        self.rng.choice(lengths).unwrap().min(longest)
    }

    fn pair(&mut self, qp_type: QpType) -> ([Qp; 2], u32) {
        let (mtu, reads) = (*self.rng.choice(Mtu::ALL).unwrap(), self.rng.u8(1..=8));
        // Many connections wrap soon.
        let psns = [(); 2].map(|()| Psn::new(self.rng.u32(..600).wrapping_neg()));
        let qps = self.net.pair(qp_type, DEPTH, |side, attr| {
            (attr.path_mtu, attr.max_rd_atomic, attr.max_dest_rd_atomic) =
                (Some(mtu), reads, reads);
            (attr.sq_psn, attr.rq_psn) = (psns[side], psns[1 - side]);
        });
        (qps, mtu.bytes())
    }

    /// Posts a random request, and applies it to the models.
    fn post(&mut self, side: usize, qp: &Qp, flow: &mut Flow, mtu: u32) {
        let (kind, mut length) = (self.rng.u8(..8), self.length(mtu, LONGEST));
        let Self { rng, net, models } = self;
        let [own, peer] = models.get_disjoint_mut([side, 1 - side]).unwrap();
        let [node, far] = net.nodes.get_disjoint_mut([side, 1 - side]).unwrap();
        let mut remote = far.remote(flow.target + u64::from(rng.u32(..=TARGET - length)));
        if kind >= 6 {
            (length, remote) = (8, far.remote(flow.target + 8 * rng.u64(..4)));
        }
        let mut sges = own.allocate(rng, node, length);
        if kind >= 6 {
            own.used += 8;
            sges = vec![node.sge(own.used - 8, 8)];
        }
        let (data, imm) = (own.gather(&sges), rng.bool().then(|| rng.u32(..)));
        let there = peer.at(remote.addr, length);
        let word = there
            .first_chunk()
            .map_or(0, |word| u64::from_ne_bytes(*word));
        let (operation, new) = match kind {
            0 | 1 => (Operation::Send { imm }, None),
            2 | 3 => (Operation::Write { remote, imm }, Some(data.clone())),
            4 | 5 => (Operation::Read { remote }, None),
            6 => (
                Operation::FetchAdd { remote, add: 3 },
                Some(word.wrapping_add(3).to_ne_bytes().to_vec()),
            ),
            _ => {
                let (compare, swap) = (word ^ rng.u64(..2), rng.u64(..));
                (
                    Operation::CompareSwap {
                        remote,
                        compare,
                        swap,
                    },
                    (compare == word).then(|| swap.to_ne_bytes().to_vec()),
                )
            }
        };
        let opcode = operation.opcode();
        if !opcode.carries_payload() {
            own.scatter(&sges, there);
        }
        if let Some(new) = &new {
            there.copy_from_slice(new);
        }

        let range = remote.addr..remote.addr + u64::from(length);
        let mut flags = SendFlags::empty();
        if new.is_some()
            && flow
                .read
                .iter()
                .any(|read| read.start < range.end && range.start < read.end)
        {
            flags |= SendFlags::FENCE;
            flow.read.clear();
        } else if opcode == WrOpcode::RdmaRead {
            flow.read.push(range);
        }
        let wr_id = flow.posted;
        flow.posted += 1;
        if rng.bool() || flow.posted == REQUESTS || qp.rings.send.room() == 1 {
            flags |= SendFlags::SIGNALED;
            flow.sends.push_back(Expected {
                wr_id,
                opcode: opcode.completion(),
                received: None,
                sges: sges.clone(),
            });
        }
        let is_send = opcode.completion() == WcOpcode::Send;
        if is_send || opcode == WrOpcode::RdmaWriteWithImm {
            let capacity = if is_send { length + rng.u32(..3) } else { 0 };
            let sges = peer.allocate(rng, far, capacity);
            peer.scatter(&sges, &data);
            let opcode = if is_send {
                WcOpcode::Recv
            } else {
                WcOpcode::RecvRdmaWithImm
            };
            flow.receives.push_back(Expected {
                wr_id,
                opcode,
                received: Some((length, imm)),
                sges,
            });
            flow.unposted += 1;
        }
        let is_inline = opcode.carries_payload() && length <= 300 && rng.bool();
        node.post(
            qp,
            wr_id,
            operation,
            flags,
            if is_inline {
                Payload::Inline(&data)
            } else {
                Payload::Sges(&sges)
            },
        );
    }

    fn check(&mut self, side: usize, cqe: &Cqe, expected: Option<Expected>) {
        let node = &mut self.net.nodes[side];
        assert_eq!(cqe.status, WcStatus::Success, "{:?}", node.events.last());
        let Expected {
            wr_id,
            opcode,
            received,
            sges,
        } = expected.expect("a completion too many");
        assert_eq!((cqe.wr_id, cqe.opcode), (wr_id, opcode));
        let imm = cqe
            .flags
            .contains(WcFlags::WITH_IMM)
            .then_some(cqe.imm_or_key);
        assert!(
            received.is_none_or(|received| received == (cqe.byte_len, imm)),
            "{cqe:?}"
        );
        self.models[side].assert_holds(node, &sges, opcode.name());
    }

    /// Lets some time pass, in which copies finish in any order and memory turns slow or quick.
    fn pass_time(&mut self, slowness: f64) {
        for node in &mut self.net.nodes {
            node.memory.is_slow = self.rng.f64() < slowness;
            while !node.memory.away.is_empty() && self.rng.u8(..4) > 0 {
                node.finish_transfer(self.rng.usize(..node.memory.away.len()));
            }
        }
        let limit = self.net.now + LATENCY * (1 << self.rng.u32(..11));
        if !self.net.step(limit) {
            self.net.set_time(limit);
        }
        self.net.log.clear();
    }
}

fn reliable(seed: u64) -> Counters {
    let mut run = Run::new(seed, &[0.0, 0.0, 0.01, 0.05]);
    let slowness = *run.rng.choice(&[0.0, 0.0, 0.3]).unwrap();
    let mut pairs: Vec<_> = (0..run.rng.u8(1..=3))
        .map(|_| (run.pair(QpType::Rc), [Flow::default(), Flow::default()]))
        .collect();
    for (side, flow) in pairs
        .iter_mut()
        .flat_map(|(_, flows)| flows.iter_mut().enumerate())
    {
        let peer = &mut run.models[1 - side];
        (flow.target, peer.used) = (peer.used, peer.used + u64::from(TARGET));
    }

    let is_busy =
        |flow: &Flow| flow.posted < REQUESTS || !flow.sends.is_empty() || !flow.receives.is_empty();
    while pairs.iter().flat_map(|(_, flows)| flows).any(is_busy) {
        assert!(
            run.net.now - Default::default() < Duration::from_secs(600),
            "it hangs"
        );
        for ((qps, mtu), flows) in &mut pairs {
            for side in 0..2 {
                let flow = &mut flows[side];
                while flow.posted < REQUESTS
                    && qps[side].rings.send.room() > 0
                    && run.rng.u8(..3) == 0
                {
                    run.post(side, &qps[side], flow, *mtu);
                }
                // Some receives come late enough for an RNR NAK.
                while flow.unposted > 0
                    && qps[1 - side].rings.recv.room() > 0
                    && run.rng.u8(..4) == 0
                {
                    let receive = &flow.receives[flow.receives.len() - flow.unposted];
                    qps[1 - side].post_recv(receive.wr_id, &receive.sges);
                    flow.unposted -= 1;
                }
                while let Some(cqe) = qps[side].poll() {
                    let queue = if cqe.opcode.is_receive() {
                        &mut flows[1 - side].receives
                    } else {
                        &mut flows[side].sends
                    };
                    run.check(side, &cqe, queue.pop_front());
                }
            }
        }
        run.pass_time(slowness);
    }

    // Late duplicates must change nothing.
    (0..200).for_each(|_| run.pass_time(0.0));
    run.net.run();
    for (node, model) in run.net.nodes.iter().zip(&run.models) {
        assert!(
            node.memory.bytes == model.bytes,
            "memory differs from the model"
        );
        assert_eq!(node.raised(), []);
    }
    assert!(
        pairs
            .iter()
            .flat_map(|((qps, _), _)| qps)
            .all(|qp| qp.poll().is_none())
    );
    run.net
        .nodes
        .iter()
        .map(|node| node.device.counters())
        .sum()
}

/// Whatever is delivered is one whole message, and a clean link delivers all. Returns how many of
/// [`REQUESTS`] were.
fn unreliable(seed: u64, qp_type: QpType, damage: f64) -> u64 {
    let mut run = Run::new(seed, &[damage]);
    let (qps, mtu) = run.pair(qp_type);
    let (longest, header) = if qp_type == QpType::Ud {
        (4096, 40)
    } else {
        (LONGEST, 0)
    };
    let (mut messages, mut delivered, mut receives) = (Vec::new(), 0, 0);
    let slot = |wr_id: u64| wr_id * u64::from(longest + header);
    for index in 0..REQUESTS {
        while qps[1].rings.recv.room() > 0 {
            qps[1].post_recv(
                receives,
                &[run.net.nodes[1].sge(slot(receives), longest + header)],
            );
            receives += 1;
        }
        let length = run.length(mtu, longest);
        let [node, far] = &mut run.net.nodes;
        let sges = run.models[0].allocate(&mut run.rng, node, length);
        messages.push(run.models[0].gather(&sges));
        let (imm, to) = (
            Some(index as u32),
            Datagram {
                ah: node.ah(far),
                pd: node.pd,
                qpn: qps[1].new.qpn,
                qkey: 0,
            },
        );
        let operation = if qp_type == QpType::Ud {
            Operation::SendDatagram { to, imm }
        } else {
            Operation::Send { imm }
        };
        node.post(
            &qps[0],
            index,
            operation,
            SendFlags::SIGNALED,
            Payload::Sges(&sges),
        );
        if index % 4 == 3 {
            run.net.run();
            let sent: Vec<_> = (index - 3..=index)
                .map(|wr_id| (wr_id, WcStatus::Success))
                .collect();
            assert_eq!(qps[0].statuses(), sent);
        }
        while let Some(cqe) = qps[1].poll() {
            assert_eq!(
                (cqe.status, cqe.wr_id),
                (WcStatus::Success, delivered),
                "no receive may be skipped"
            );
            let bytes = run.net.nodes[1]
                .memory
                .at(BASE + slot(cqe.wr_id), cqe.byte_len)
                .unwrap();
            assert!(bytes[header as usize..] == messages[cqe.imm_or_key as usize]);
            delivered += 1;
        }
    }
    delivered
}

/// Names the seed when an assertion fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repeat this with SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

#[test]
fn reliable_work_happens_once_and_in_order() {
    let total: Counters = seeds().map(Seed).map(|seed| reliable(seed.0)).sum();
    let recoveries = [total.retransmits, total.naks_sent, total.rnr_naks_sent];
    assert!(
        seeds().count() < 20 || !recoveries.contains(&0),
        "the link was too kind: {total:?}"
    );
}

#[test]
fn unreliable_messages_arrive_whole_or_not_at_all() {
    for seed in seeds().step_by(5).map(Seed) {
        for qp_type in [QpType::Uc, QpType::Ud] {
            assert_eq!(unreliable(seed.0, qp_type, 0.0), REQUESTS);
            assert!(unreliable(seed.0, qp_type, 0.03) > 0);
        }
    }
}
