//! The requests from one end to the other, and what must come of them.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;
use softhca_queue::{Cqe, Datagram, Operation, Payload, Remote, Sge};
use softhca_sim::{QueuePair, Sim};
use softhca_types::{Handle, Key, QpType, SendFlags, WcFlags, WcOpcode, WcStatus, WrOpcode};

pub(crate) const DEPTH: u32 = 8;
const LONGEST: u32 = 3000;
/// Room for a message in scattered pieces, after a GRH.
const SLOT: u32 = LONGEST + 104;
/// The memory that the peer works on, small enough for requests to collide.
const TARGET: u32 = 2 * LONGEST;
/// The target, and a slot for each send and each receive.
pub(crate) const BUFFER: u32 = TARGET + 2 * DEPTH * SLOT;

/// A QP with its registered memory.
pub(crate) struct End {
    pub(crate) qp: QueuePair,
    pub(crate) pd: Handle,
    pub(crate) region: Handle,
    pub(crate) key: Key,
    pub(crate) rkey: Key,
    pub(crate) buffer: u64,
}

impl End {
    /// Unaligned memory in up to four pieces, of which some may be empty.
    fn pieces(&self, rng: &mut Rng, slot: u64, mut length: u32) -> Vec<Sge> {
        let mut at = self.buffer + u64::from(TARGET) + slot * u64::from(SLOT);
        let pieces = (0..rng.u32(1..=QueuePair::MAX_SGE)).rev().map(|more| {
            let own = if more == 0 {
                length
            } else {
                rng.u32(..=length)
            };
            length -= own;
            at += u64::from(own) + rng.u64(..9);
            Sge {
                addr: at - u64::from(own),
                length: own,
                lkey: self.key.0,
            }
        });
        pieces.collect()
    }
}

fn gather(sim: &mut Sim, sges: &[Sge]) -> Vec<u8> {
    let mut bytes = Vec::new();
    sges.iter()
        .for_each(|sge| bytes.extend_from_slice(sim.memory.at(sge.addr, sge.length)));
    bytes
}

struct Send {
    wr_id: u64,
    opcode: WcOpcode,
    is_signaled: bool,
    /// What its memory must hold once it has succeeded.
    result: (Vec<Sge>, Vec<u8>),
}

/// What a receive will get.
struct Message {
    opcode: WcOpcode,
    imm: Option<u32>,
    bytes: Vec<u8>,
}

pub(crate) struct Flow {
    /// What the target holds once every request has been carried out.
    target: Vec<u8>,
    /// What READs since the last fence cover. Changing it needs a fence, as they may be repeated.
    read: Vec<Range<u32>>,
    posted: u64,
    sends: VecDeque<Send>,
    messages: Vec<Message>,
    receives_posted: u64,
    receives: VecDeque<(u64, Vec<Sge>)>,
    delivered: usize,
    /// Whether the send queue and the receive queue have had an error.
    has_failed: [bool; 2],
    /// Silent damage may have been done to its data.
    pub(crate) is_garbled: bool,
}

impl Flow {
    pub(crate) fn new() -> Self {
        Self {
            target: vec![0; TARGET as usize],
            read: Vec::new(),
            posted: 0,
            sends: VecDeque::new(),
            messages: Vec::new(),
            receives_posted: 0,
            receives: VecDeque::new(),
            delivered: 0,
            has_failed: [false; 2],
            is_garbled: false,
        }
    }

    pub(crate) fn post_receive(&mut self, sim: &mut Sim, rng: &mut Rng, to: &End) {
        if self.receives.len() < DEPTH as usize {
            let sges = to.pieces(
                rng,
                u64::from(DEPTH) + self.receives_posted % u64::from(DEPTH),
                LONGEST + 40,
            );
            to.qp.post_recv(sim, self.receives_posted, &sges);
            self.receives.push_back((self.receives_posted, sges));
            self.receives_posted += 1;
        }
    }

    /// Posts a random request, and applies it to the model.
    pub(crate) fn post(&mut self, sim: &mut Sim, rng: &mut Rng, [from, to]: [&End; 2]) {
        let qp_type = from.qp.shape.qp_type;
        // What is not reliable must find its receive waiting.
        let may_get_lost =
            !qp_type.is_reliable() && self.messages.len() as u64 >= self.receives_posted;
        if self.sends.len() == DEPTH as usize || may_get_lost {
            return;
        }
        let kind = if qp_type.is_reliable() {
            rng.u8(..8)
        } else {
            0
        };
        let near_mtu = (256 * rng.u32(..9) + rng.u32(..3)).saturating_sub(1);
        let lengths = [near_mtu, rng.u32(..64), rng.u32(..=LONGEST)];
        let (mut length, slot) = (lengths[rng.usize(..3)], self.posted % u64::from(DEPTH));
        let (mut offset, mut sges) = (rng.u32(..=TARGET - length), from.pieces(rng, slot, length));
        if kind >= 6 {
            (length, offset) = (8, 8 * rng.u32(..4));
            sges = vec![Sge {
                length,
                ..from.pieces(rng, slot, 0)[0]
            }];
        }
        sges.iter()
            .for_each(|sge| rng.fill(sim.memory.at(sge.addr, sge.length)));
        let (data, remote) = (
            gather(sim, &sges),
            Remote {
                addr: to.buffer + u64::from(offset),
                rkey: to.rkey,
            },
        );
        let imm = (!qp_type.is_reliable() || rng.bool()).then_some(self.messages.len() as u32);
        let there = &mut self.target[offset as usize..][..length as usize];
        let word = there
            .first_chunk()
            .map_or(0, |word| u64::from_ne_bytes(*word));
        let (operation, new) = match kind {
            0 if qp_type == QpType::Ud => {
                let to = Datagram {
                    ah: QueuePair::ah(to.qp.client.gid),
                    pd: from.pd,
                    qpn: to.qp.qpn(),
                    qkey: 0,
                };
                (Operation::SendDatagram { to, imm }, None)
            }
            0 | 1 => (Operation::Send { imm }, None),
            2 | 3 => (Operation::Write { remote, imm }, Some(data.clone())),
            4 | 5 => (Operation::Read { remote }, None),
            6 => (
                Operation::FetchAdd { remote, add: 3 },
                Some(word.wrapping_add(3).to_ne_bytes().into()),
            ),
            _ => {
                let (compare, swap) = (word ^ rng.u64(..2), rng.u64(..));
                (
                    Operation::CompareSwap {
                        remote,
                        compare,
                        swap,
                    },
                    (compare == word).then(|| swap.to_ne_bytes().into()),
                )
            }
        };
        let (opcode, range) = (operation.opcode(), offset..offset + length);
        let result = if opcode.carries_payload() {
            data.clone()
        } else {
            there.to_vec()
        };
        let mut flags = SendFlags::empty();
        if let Some(new) = new {
            there.copy_from_slice(&new);
            if self
                .read
                .iter()
                .any(|read| read.start < range.end && range.start < read.end)
            {
                flags |= SendFlags::FENCE;
                self.read.clear();
            }
        } else if opcode == WrOpcode::RdmaRead {
            self.read.push(range);
        }
        flags.set(
            SendFlags::SIGNALED,
            rng.bool() || self.sends.len() + 2 >= DEPTH as usize,
        );
        let is_inline = opcode.carries_payload() && length <= QueuePair::MAX_INLINE && rng.bool();
        from.qp.post(
            sim,
            self.posted,
            operation,
            flags,
            if is_inline {
                Payload::Inline(&data)
            } else {
                Payload::Sges(&sges)
            },
        );
        self.sends.push_back(Send {
            wr_id: self.posted,
            opcode: opcode.completion(),
            is_signaled: flags.contains(SendFlags::SIGNALED),
            result: (sges, result),
        });
        self.posted += 1;
        if opcode.completion() == WcOpcode::Send {
            self.messages.push(Message {
                opcode: WcOpcode::Recv,
                imm,
                bytes: data,
            });
        } else if opcode == WrOpcode::RdmaWriteWithImm {
            self.messages.push(Message {
                opcode: WcOpcode::RecvRdmaWithImm,
                imm,
                bytes: data,
            });
        }
    }

    pub(crate) fn check_send(&mut self, sim: &mut Sim, cqe: &Cqe) {
        // An unsignaled request has succeeded if a later one completes. After an error none does.
        while let Some(done) = self.sends.pop_front_if(|send| send.wr_id < cqe.wr_id) {
            assert!(
                !done.is_signaled && !self.has_failed[0],
                "request {} got no completion",
                done.wr_id
            );
            self.check_result(sim, &done);
        }
        let send = self.sends.pop_front().expect("a completion too many");
        assert_eq!(cqe.wr_id, send.wr_id);
        if cqe.status == WcStatus::Success {
            assert!(
                send.is_signaled && cqe.opcode == send.opcode && !self.has_failed[0],
                "{cqe:?}"
            );
            self.check_result(sim, &send);
        }
        self.has_failed[0] |= cqe.status != WcStatus::Success;
    }

    fn check_result(
        &self,
        sim: &mut Sim,
        Send {
            wr_id,
            opcode,
            result: (sges, bytes),
            ..
        }: &Send,
    ) {
        assert!(
            self.is_garbled || gather(sim, sges) == *bytes,
            "{opcode} {wr_id} has the wrong bytes"
        );
    }

    pub(crate) fn check_receive(&mut self, sim: &mut Sim, cqe: &Cqe, qp_type: QpType) {
        let (wr_id, sges) = self.receives.pop_front().expect("a completion too many");
        assert_eq!(cqe.wr_id, wr_id, "a receive was skipped");
        if cqe.status != WcStatus::Success {
            return self.has_failed[1] = true;
        }
        assert!(
            !self.has_failed[1],
            "a receive has succeeded after an error"
        );
        // What is not reliable may be lost or repeated, but arrives whole.
        let index = if qp_type.is_reliable() {
            self.delivered
        } else {
            cqe.imm_or_key as usize
        };
        let message = self.messages.get(index).expect("a message too many");
        let header = if qp_type == QpType::Ud { 40 } else { 0 };
        let imm = cqe
            .flags
            .contains(WcFlags::WITH_IMM)
            .then_some(cqe.imm_or_key);
        assert_eq!(
            (cqe.opcode, imm, cqe.byte_len as usize),
            (message.opcode, message.imm, header + message.bytes.len())
        );
        let is_placed = self.is_garbled
            || cqe.opcode != WcOpcode::Recv
            || gather(sim, &sges)[header..].starts_with(&message.bytes);
        assert!(is_placed, "{qp_type} message {index} has the wrong bytes");
        self.delivered += 1;
    }

    /// Whether a completion is still to come if all goes well.
    pub(crate) fn is_busy(&self, expects_delivery: bool) -> bool {
        self.sends.iter().any(|send| send.is_signaled)
            || expects_delivery && self.delivered < self.messages.len()
    }

    pub(crate) fn check_target(&self, sim: &mut Sim, to: &End) {
        assert!(
            self.is_garbled || sim.memory.at(to.buffer, TARGET) == self.target,
            "memory differs from the model"
        );
    }

    /// Whether what has no completion yet may do without one, once its QP has failed.
    pub(crate) fn is_flushed(&self, has_srq: bool) -> [bool; 2] {
        [
            self.sends
                .iter()
                .all(|send| !send.is_signaled && !self.has_failed[0]),
            has_srq || self.receives.is_empty(),
        ]
    }
}
