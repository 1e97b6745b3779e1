//! Ring slots with any contents: through the decoder, and carried out between two QPs.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::BytesMut;
use softhca_queue::*;
use softhca_types::{QpType, SendFlags};

use crate::input::{padded, record, records};
use crate::target::Target;
use crate::victim::{Aim, Area, TYPES, Victim, assert_within};

/// What is decoded fits what was granted and encodes to the same, and reaches only its regions.
pub const WQE: Target = Target { check, seeds };

/// The kinds of record.
const SEND: u8 = 0;
const RECEIVE: u8 = 1;
const WAIT: u8 = 2;
const SCRIBBLE: u8 = 3;
/// In a tag: the request is the second QP's.
const FAR: u8 = 0x10;
/// In a tag: the packets that follow are lost.
const LOSE: u8 = 0x20;
/// In a tag: the scribbling is on the SRQ, if there is one.
const SHARED: u8 = 0x40;
/// In a tag: the device gets no turn before the next record.
const HURRY: u8 = 0x80;

const ALLOWED: &[Area] = &[Area::Open, Area::ReadOnly, Area::ZeroBased, Area::Local];

fn check(input: &[u8]) -> bool {
    let Some((&setup, script)) = input.split_first() else {
        return false;
    };
    let mut victim = Victim::new(setup, |kind, piece| assert_within(ALLOWED, kind, piece));
    for (tag, body) in records(script) {
        let side = usize::from(tag & FAR != 0);
        match tag & 3 {
            kind @ (SEND | RECEIVE) => post(&mut victim, side, kind == RECEIVE, body),
            WAIT => victim.wait(padded::<1>(body)[0]),
            _ => {
                let [low, high, value @ ..] = padded::<10>(body);
                let end = &victim.ends[side];
                let words = if tag & SHARED == 0 {
                    end.send.1.words()
                } else {
                    end.recv.1.words()
                };
                let at = usize::from(u16::from_le_bytes([low, high])) % words.len();
                words[at].store(u64::from_le_bytes(value), Relaxed);
                victim.is_orderly &= side != 0;
            }
        }
        let end = &victim.ends[side];
        end.client.ring(&mut victim.sim, end.qps[0].doorbell);
        if tag & HURRY == 0 {
            victim.work(tag & LOSE == 0);
        }
    }
    victim.assert_survived()
}

/// Stages a request, and returns the words of its slot. A marker shows where the ring has them.
fn stage((ring, memory): &(WorkQueue, SharedMemory), wr_id: u64) -> Option<&[AtomicU64]> {
    const MARKER: u64 = 0x9e37_79b9_7f4a_7c15;
    ring.stage_recv(
        0,
        wr_id,
        &[Sge {
            addr: MARKER,
            ..Sge::default()
        }],
    );
    let words = memory.words();
    let mut marked = (0..words.len()).filter(|&at| words[at].load(Relaxed) == MARKER);
    let (Some(at), None) = (marked.next(), marked.next()) else {
        return None;
    };
    Some(&words[at - 3..][..ring.stride() as usize / 8])
}

fn post(victim: &mut Victim, side: usize, is_receive: bool, body: &[u8]) {
    let end = &victim.ends[side];
    let (queue, caps) = (
        if is_receive {
            end.recv.clone()
        } else {
            end.send.clone()
        },
        end.qps[0].layout.caps,
    );
    let ring = &queue.0;
    if ring.room() == 0 {
        return;
    }
    let wr_id = if side == 0 {
        victim.next_id(is_receive)
    } else {
        0
    };
    let Some(slot) = stage(&queue, wr_id) else {
        victim.is_orderly = false;
        return;
    };
    let write = || {
        for (index, word) in slot.iter().enumerate() {
            let given = u64::from_le_bytes(padded(body.get(8 * index..).unwrap_or_default()));
            let [low, high] = [given, given >> 32].map(|half| u64::from(victim.key(half as u32)));
            word.store(low | high << 32, Relaxed);
        }
    };
    write();
    let index = ring.outstanding().end;
    match is_receive {
        true => assert_recv_decodes(ring, index, softhca_sim::QueuePair::MAX_SGE),
        false => assert_send_decodes(ring, index, victim.qp_type(), caps.max_send_sge),
    }
    write();
    ring.publish(1);
}

fn assert_recv_decodes(ring: &WorkQueue, index: u64, max_sge: u32) {
    if let Ok(wqe) = ring.fetch_recv(index, max_sge) {
        assert!(wqe.sges.len() <= max_sge as usize);
        ring.stage_recv(0, wqe.wr_id, &wqe.sges);
        assert_eq!(ring.fetch_recv(index, max_sge), Ok(wqe));
    }
}

fn assert_send_decodes(ring: &WorkQueue, index: u64, qp_type: QpType, max_sge: u32) {
    let fetch = || ring.fetch_send(index, qp_type, max_sge, &mut BytesMut::new());
    let Ok(mut wqe) = fetch() else { return };
    // These take no data, so the encoder writes none. The engine refuses what a ring holds.
    if let Operation::Bind(_) | Operation::LocalInvalidate { .. } | Operation::Flush { .. } =
        wqe.request.operation
    {
        wqe.data = Data::Sges(Sges::new());
    }
    let (payload, fits) = match &wqe.data {
        Data::Sges(sges) => (Payload::Sges(sges), sges.len() <= max_sge as usize),
        Data::Inline(bytes) => (Payload::Inline(bytes), bytes.len() < ring.stride() as usize),
    };
    assert!(fits, "{wqe:?}");
    ring.stage_send(0, &wqe.request, payload);
    assert_eq!(fetch(), Ok(wqe));
}

/// Each operation from and to each area, after a bind and with a receive waiting.
fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for setup in 0..TYPES.len() as u8 {
        let victim = Victim::new(setup, |kind, piece| assert_within(ALLOWED, kind, piece));
        let (qp, imm) = (&victim.ends[0], Some(1));
        let encode = |tag, write: &dyn Fn(&WorkQueue)| {
            let slot = stage(&qp.send, 0).unwrap();
            slot.iter().for_each(|word| word.store(0, Relaxed));
            write(&qp.send.0);
            let mut bytes = Vec::from_iter(
                slot.iter()
                    .flat_map(|word| word.load(Relaxed).to_le_bytes()),
            );
            while bytes.pop_if(|byte| *byte == 0).is_some() {}
            record(tag, &bytes)
        };
        let send = |tag, operation, payload: Payload<'_>| {
            let request = SendRequest {
                wr_id: 0,
                operation,
                flags: SendFlags::SIGNALED,
                xrc_srqn: victim.ends[usize::from(tag & FAR == 0)].srq_num,
            };
            encode(tag, &|ring| ring.stage_send(0, &request, payload))
        };
        let open = Area::aims().next().unwrap();
        let sge = |aim: Aim, length| {
            let Remote { addr, rkey } = aim.last(length);
            Sge {
                addr,
                length,
                lkey: rkey.0,
            }
        };
        for aim in Area::aims() {
            let (remote, rkey) = (aim.last(600), aim.rkey);
            let (long, word) = ([sge(open, 300), sge(aim, 300)], [sge(open, 8)]);
            let (long, word, none) = (
                Payload::Sges(&long),
                Payload::Sges(&word),
                Payload::Sges(&[]),
            );
            let requests = match victim.qp_type() {
                QpType::Ud => vec![(
                    Operation::SendDatagram {
                        to: victim.datagram(),
                        imm,
                    },
                    long,
                )],
                _ => vec![
                    (Operation::Send { imm }, long),
                    (
                        Operation::SendWithInvalidate { rkey },
                        Payload::Inline(&[1; 40]),
                    ),
                    (Operation::Write { remote, imm }, long),
                    (Operation::Read { remote }, long),
                    (
                        Operation::CompareSwap {
                            remote,
                            compare: 0,
                            swap: 1,
                        },
                        word,
                    ),
                    (Operation::FetchAdd { remote, add: 1 }, word),
                    (Operation::AtomicWrite { remote }, Payload::Inline(&[1; 8])),
                    (
                        Operation::Flush {
                            remote,
                            length: 8,
                            placement: 1,
                            selectivity: 0,
                        },
                        none,
                    ),
                    (Operation::LocalInvalidate { rkey }, none),
                ],
            };
            for (operation, payload) in requests {
                let mut seed = vec![setup | [0, 4, 16, 20][seeds.len() % 4]];
                if victim.qp_type() != QpType::Ud {
                    seed.extend(send(SEND | FAR, Operation::Bind(victim.bind()), none));
                }
                for (tag, aim) in [(RECEIVE | FAR, open), (RECEIVE, aim)] {
                    seed.extend(encode(tag, &|ring| {
                        ring.stage_recv(0, 0, &[sge(aim, 1024)])
                    }));
                }
                seed.extend(
                    [SEND, SEND | FAR]
                        .into_iter()
                        .flat_map(|tag| send(tag, operation, payload)),
                );
                seed.extend([record(WAIT, &[20]), record(SCRIBBLE | FAR, &[0, 0, 3])].concat());
                seeds.push(seed);
            }
        }
    }
    seeds
}
