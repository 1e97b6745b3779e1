//! The orders in which a responder may carry out what it has accepted.

use softhca_queue::Sge;
use softhca_types::{Access, Chaos, Instant, Key, Placement};
use softhca_wire::{Aeth, Family, Syndrome};

use super::Responder;
use super::step::Step;
use crate::batch::{Batch, Need};
use crate::common::Cx;
use crate::dma::{AtomicOp, Dma};
use crate::faults::RequestPacket;
use crate::payload::Packet;
use crate::resources::Resources;

/// An aligned word is placed at once.
const WORD: u32 = 8;

/// A pause before the step that comes next.
pub(super) struct Hold {
    chaos: Chaos,
    /// Its end, until that has come.
    until: Option<Instant>,
    /// What the held atomic has read, and how many the device had carried out by then.
    atomic_read: Option<(u64, u64)>,
}

fn is_write(step: &Step) -> bool {
    matches!(step, Step::Store { by, .. } if by.access != Access::LOCAL_WRITE)
}

fn is_ack(step: &Step) -> bool {
    matches!(
        step,
        Step::Answer {
            syndrome: Syndrome::Ack { .. },
            ..
        }
    )
}

fn is_relaxed(cx: &Cx<'_>, key: Key) -> bool {
    let region = cx
        .resources
        .keys
        .region(key)
        .filter(|region| region.rkey == key);
    region.is_some_and(|region| region.access.contains(Access::RELAXED_ORDERING))
}

impl Responder {
    /// What the rules are told of the packet that is expected.
    pub(super) fn view(&self, cx: &Cx<'_>, packet: &Packet) -> RequestPacket {
        let (opcode, length) = (packet.headers.opcode, packet.payload.len());
        let ends = opcode.position().ends()
            && length > 0
            && matches!(opcode.family(), Family::Write | Family::Send);
        let rkey = self
            .message
            .and_then(|message| message.target)
            .map_or(packet.headers.reth.rkey, |(reth, _)| reth.rkey);
        RequestPacket {
            opcode,
            length,
            relative_psn: self.expected,
            round: self.naks,
            sender: cx.qp.attr.dest_qp_num,
            may_scramble: ends
                && cx.resources.placement != Placement::Ordered
                && (length > WORD as usize || self.message.is_some()),
            is_relaxed: ends
                && opcode.family() == Family::Write
                && !opcode.takes_receive()
                && is_relaxed(cx, rkey),
        }
    }

    /// Puts a hold before what is left of the message that has just arrived. `first` is its PSN.
    #[cold]
    pub(super) fn apply_chaos(&mut self, cx: &mut Cx<'_>, chaos: Chaos, first: u64) {
        // Nothing that could still fail or be answered may be acknowledged early.
        let may_acknowledge = self
            .pipeline
            .steps()
            .all(|step| is_write(step) || is_ack(step) || matches!(step, Step::Hold(_)));
        let Some(steps) = self.pipeline.unbegun() else {
            return;
        };
        let is_own = |step: &Step| matches!(step, Step::Store { psn, .. } | Step::Atomic { psn, .. } | Step::Respond(super::step::Response { psn, .. }) if *psn >= first);
        let (Some(at), Some(last)) = (
            steps.iter().position(is_own),
            steps.iter().rposition(is_own),
        ) else {
            return;
        };
        let tail = match (&mut steps[last], chaos) {
            (
                Step::Store {
                    psn, sge, by, data, ..
                },
                Chaos::LastBytesFirst(_),
            ) => {
                let body = sge.length.saturating_sub(WORD);
                let tail = Sge {
                    addr: sge.addr.wrapping_add(body.into()),
                    length: sge.length - body,
                    ..*sge
                };
                let bytes = data.slice(body as usize..data.len());
                let tail = Step::Store {
                    psn: *psn,
                    sge: tail,
                    by: *by,
                    data: bytes,
                    ends: true,
                };
                (sge.length, *data) = (body, data.slice(0..body as usize));
                steps.retain(|step| {
                    !matches!(
                        step,
                        Step::Store {
                            sge: Sge { length: 0, .. },
                            ..
                        }
                    )
                });
                Some(tail)
            }
            _ => None,
        };
        steps.insert(at, Step::Hold(chaos));
        tail.into_iter().for_each(|tail| steps.insert(at, tail));
        if matches!(chaos, Chaos::LateVisibility(_) | Chaos::RelaxedWrite(_)) && may_acknowledge {
            steps.retain(|step| !is_ack(step));
            self.send_pending_ack(cx);
            self.answer(
                cx,
                self.expected - 1,
                Aeth {
                    syndrome: Syndrome::ACK,
                    msn: self.msn,
                },
            );
        }
    }

    #[cold]
    pub(super) fn start_hold(&mut self, cx: &mut Cx<'_>, dma: &mut dyn Dma, chaos: Chaos) {
        let atomic_read = match chaos {
            Chaos::SlowAtomic(_) => self.read_ahead(cx, dma).zip(Some(cx.resources.atomics)),
            _ => None,
        };
        if let Chaos::Hold(time)
        | Chaos::SlowAtomic(time)
        | Chaos::LateVisibility(time)
        | Chaos::LateRead(time)
        | Chaos::LastBytesFirst(time)
        | Chaos::RelaxedWrite(time) = chaos
        {
            self.hold = Some(Box::new(Hold {
                chaos,
                until: Some(cx.resources.now + time),
                atomic_read,
            }));
        }
    }

    /// The word of the atomic that comes next.
    fn read_ahead(&self, cx: &mut Cx<'_>, dma: &mut dyn Dma) -> Option<u64> {
        let Resources {
            keys, in_flight, ..
        } = cx.resources;
        let (&Step::Atomic { sge, by, .. }, true) =
            (self.pipeline.steps().next()?, in_flight.is_empty())
        else {
            return None;
        };
        let need = Need::Read {
            sges: smallvec::smallvec![sge],
            by,
            may_borrow: false,
            partial: false,
        };
        let mut batch = Batch::optional(need, keys)?;
        in_flight.start(dma, &mut batch.transfer, batch.context, by.qpn);
        batch.next_outcome()?.data().word()
    }

    /// Returns whether a hold has ended.
    pub(crate) fn handle_timeout(&mut self, now: Instant) -> bool {
        (self.hold.as_mut()).is_some_and(|hold| hold.until.take_if(|until| *until <= now).is_some())
    }

    #[inline]
    pub(crate) fn held_until(&self) -> Option<Instant> {
        self.hold.as_ref()?.until
    }

    /// Once a hold is over, lets the WRITEs go first that may overtake what it has held.
    #[cold]
    pub(super) fn conclude_hold(&mut self, cx: &Cx<'_>) {
        let (Some(hold), Some(steps)) = (
            self.hold.take_if(|hold| hold.until.is_none()),
            self.pipeline.unbegun(),
        ) else {
            return;
        };
        // If another of the device's atomics has come between, this one reads again.
        if let Some((original, atomics)) = hold.atomic_read
            && atomics == cx.resources.atomics
            && cx.resources.in_flight.is_empty()
            && let Some(Step::Atomic { op, .. }) = steps.front_mut()
            && let Some(value) = op.apply(original)
        {
            *op = AtomicOp::Commit { original, value };
        }
        let passable = |step: &&Step| {
            is_write(step)
                || is_ack(step)
                || matches!(
                    (step, hold.chaos),
                    (Step::Hold(_), _) | (Step::Respond(_), Chaos::LateRead(_))
                )
        };
        let count = steps.iter().take_while(passable).count();
        let run = &mut steps.make_contiguous()[..count];
        match hold.chaos {
            Chaos::LateRead(_) => run.sort_by_key(|step| !is_write(step)),
            Chaos::RelaxedWrite(time) => {
                let sge = |step: &Step| {
                    if let Step::Store { sge, .. } = step {
                        Some(*sge)
                    } else {
                        None
                    }
                };
                let own = run
                    .iter()
                    .position(|step| matches!(step, Step::Store { ends: true, .. }))
                    .map_or(count, |last| last + 1);
                let overlap = |a: Sge, b: Sge| {
                    a.addr < b.addr.saturating_add(b.length.into())
                        && b.addr < a.addr.saturating_add(a.length.into())
                };
                let may_pass = |later: Sge| {
                    is_relaxed(cx, Key(later.lkey))
                        && run[..own]
                            .iter()
                            .filter_map(sge)
                            .all(|held| held.lkey == later.lkey && !overlap(held, later))
                };
                let passing = run[own..]
                    .iter()
                    .take_while(|step| sge(step).is_none_or(may_pass))
                    .count();
                let later = Vec::from_iter(
                    steps
                        .drain(own..own + passing)
                        .filter(|step| !matches!(step, Step::Hold(_))),
                );
                let (writes, acks): (Vec<_>, Vec<_>) = later.into_iter().partition(is_write);
                acks.into_iter()
                    .rev()
                    .for_each(|ack| steps.insert(own, ack));
                if !writes.is_empty() {
                    steps.push_front(Step::Hold(Chaos::Hold(time)));
                }
                writes
                    .into_iter()
                    .rev()
                    .for_each(|write| steps.push_front(write));
            }
            _ => {}
        }
    }

    pub(crate) fn is_held(&self) -> bool {
        self.hold.is_some()
            || self
                .pipeline
                .steps()
                .any(|step| matches!(step, Step::Hold(_)))
    }

    pub(crate) fn end_holds(&mut self) {
        self.hold = None;
        self.pipeline.cancel(|step| matches!(step, Step::Hold(_)));
    }
}
