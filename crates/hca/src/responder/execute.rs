//! Carries out what the responder has decided, as memory allows.

use crate::payload::Packet;
use crate::payload::PayloadBytes;
use softhca_types::{Access, Cause, Key, QpState, WcStatus};
use softhca_wire::{Aeth, Family, PacketKind, Position, Syndrome, Trailer};

use super::Responder;
use super::rejection::Fatal;
use super::step::{Response, Step};
use crate::batch::Outcome;
use crate::common::Cx;
use crate::dma::{AtomicOp, Dma};
use crate::event::Subject;
use crate::link::Origin;

impl Responder {
    /// Whether a turn would find nothing to do.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.pipeline.is_idle() && self.hold.is_none() && self.pending_ack.is_none()
    }

    /// Whether a READ's response must be sent before anything else can happen.
    #[inline]
    pub(crate) fn waits_to_respond(&self) -> bool {
        matches!(self.pipeline.first(), Some(Step::Respond(_)))
    }

    /// Places what has arrived, and answers READs with up to `budget` bytes.
    #[inline(never)]
    pub(crate) fn work(&mut self, cx: &mut Cx<'_>, dma: &mut dyn Dma, mut budget: u32) {
        let (qpn, mtu) = (cx.qp.info.qpn, cx.qp.mtu());
        let last_change = (!cx.qp.path.is_remote).then_some(self.last_change);
        if self.hold.is_some() {
            self.conclude_hold(cx);
        }
        while cx.qp.state() != QpState::Err
            && self.hold.is_none()
            && let Some((step, outcome)) =
                self.pipeline
                    .next(qpn, cx.resources, dma, &mut budget, |step, left| {
                        step.need(left, mtu, last_change)
                    })
        {
            match outcome {
                Outcome::Failed(cause) => self.memory_failed(cx, &step, *cause),
                outcome => self.finish(cx, dma, step, outcome),
            }
        }
        self.send_pending_ack(cx);
    }

    #[inline]
    fn finish(&mut self, cx: &mut Cx<'_>, dma: &mut dyn Dma, step: Step, read: Outcome) {
        match step {
            Step::Store { .. } => {}
            Step::Hold(chaos) => self.start_hold(cx, dma, chaos),
            Step::Complete(delivery) => {
                if let Some(receive) = self.claimed.pop_front() {
                    receive.complete(cx, delivery);
                }
            }
            Step::Answer {
                psn,
                msn,
                syndrome: Syndrome::Ack { .. },
            } => self.pending_ack = Some((psn, msn)),
            Step::Answer { psn, msn, syndrome } => self.nak_now(cx, psn, msn, syndrome),
            Step::Respond(response) => self.respond(cx, response, read.data()),
            Step::Atomic { psn, op, .. } => {
                cx.resources.atomics += 1;
                let original = match op {
                    AtomicOp::Commit { original, .. } => Some(original),
                    _ => read.data().word(),
                };
                if let Some(past) = self.history.iter_mut().rfind(|past| past.psns.start == psn) {
                    past.original = original;
                }
                self.confirm(
                    cx,
                    psn,
                    original.filter(|_| !matches!(op, AtomicOp::Write { .. })),
                    0,
                );
            }
            Step::Confirm {
                psn,
                is_atomic: false,
                round,
            } => self.confirm(cx, psn, None, round),
            Step::Confirm { psn, round, .. } => {
                let past = self.history.iter().find(|past| past.psns.start == psn);
                if let Some(original) = past.and_then(|past| past.original) {
                    self.confirm(cx, psn, Some(original), round);
                }
            }
            Step::Invalidate { psn, key } => self.invalidate(cx, psn, key),
            Step::Fail {
                psn,
                fatal,
                has_receive,
            } => self.fail(cx, psn, *fatal, has_receive),
        }
    }

    #[cold]
    fn memory_failed(&mut self, cx: &mut Cx<'_>, step: &Step, cause: Cause) {
        match *step {
            Step::Store { psn, by, .. } if by.access == Access::LOCAL_WRITE => {
                self.fail(
                    cx,
                    psn,
                    Fatal::bad_receive(WcStatus::LocProtErr, cause),
                    true,
                );
            }
            Step::Store { psn, .. }
            | Step::Atomic { psn, .. }
            | Step::Respond(Response { psn, .. }) => {
                self.fail(cx, psn, Fatal::access(cause), false);
            }
            _ => {}
        }
    }

    fn invalidate(&mut self, cx: &mut Cx<'_>, psn: u64, key: Key) {
        let (pd, qpn) = (
            self.claimed.front().map(|receive| receive.pd),
            cx.qp.info.qpn,
        );
        match cx
            .resources
            .keys
            .invalidate(key, pd.unwrap_or_default(), Some(qpn))
        {
            Ok(context) => self.pipeline.wait_for(
                cx.resources.in_flight.drain(context, None),
                cx.resources,
                qpn,
            ),
            Err(cause) => self.fail(cx, psn, Fatal::bad_invalidation(cause), true),
        }
    }

    fn fail(&mut self, cx: &mut Cx<'_>, psn: u64, fatal: Fatal, has_receive: bool) {
        cx.qp.set_state(QpState::Err);
        if let Some(nak) = fatal.nak.filter(|_| cx.qp.transport.is_reliable()) {
            let syndrome = Syndrome::Nak(nak);
            cx.report(Subject::Nak { syndrome }, fatal.cause);
            self.nak_now(cx, psn, self.msn, syndrome);
        }
        match has_receive.then(|| self.claimed.pop_front()).flatten() {
            Some(receive) => receive.fail(cx, fatal.status, fatal.cause),
            None => {
                if !cx.qp.transport.is_reliable() {
                    cx.report(Subject::Fatal, fatal.cause);
                }
                cx.raise(fatal.event());
            }
        }
    }

    fn respond(&mut self, cx: &mut Cx<'_>, mut response: Response, payload: PayloadBytes) {
        self.send_pending_ack(cx);
        let (length, left) = (payload.len() as u32, response.sge.length);
        let position = Position::new(left == response.total, left == length);
        let operation = PacketKind::of(Family::ReadResponse, position, Trailer::None);
        let aeth = Aeth {
            syndrome: Syndrome::ACK,
            msn: response.msn,
        };
        let Packet { headers, .. } = reply(
            cx,
            operation.unwrap_or(PacketKind::RdmaReadResponseOnly),
            response.psn,
            aeth,
        );
        cx.transmit(
            Packet { headers, payload },
            origin(
                response.psn,
                response.total,
                if response.psn < response.unsent {
                    response.round
                } else {
                    0
                },
            ),
        );
        if position.ends() {
            self.unanswered -= u8::from(response.round == 0);
        } else {
            response.psn += cx.qp.packets_for(length);
            response.sge.addr = response.sge.addr.wrapping_add(length.into());
            response.sge.length -= length;
            self.pipeline.resume(Step::Respond(response));
        }
    }

    /// Answers with what an atomic found, or without that with an empty READ response.
    fn confirm(&mut self, cx: &mut Cx<'_>, psn: u64, original: Option<u64>, round: u32) {
        self.send_pending_ack(cx);
        self.unanswered -= u8::from(round == 0);
        let operation = original.map_or(PacketKind::RdmaReadResponseOnly, |_| {
            PacketKind::AtomicAcknowledge
        });
        let mut packet = reply(
            cx,
            operation,
            psn,
            Aeth {
                syndrome: Syndrome::ACK,
                msn: self.msn,
            },
        );
        packet.headers.atomic.swap_add = original.unwrap_or_default();
        cx.transmit(packet, origin(psn, original.map_or(0, |_| 8), round));
    }

    fn nak_now(&mut self, cx: &mut Cx<'_>, psn: u64, msn: u32, syndrome: Syndrome) {
        // A NAK acknowledges all before it, unless it is for a duplicate.
        self.pending_ack
            .take_if(|(acknowledged, _)| *acknowledged < psn);
        self.send_pending_ack(cx);
        match syndrome {
            Syndrome::RnrNak { .. } => cx.qp.counters.rnr_naks_sent += 1,
            _ => cx.qp.counters.naks_sent += 1,
        }
        self.answer(cx, psn, Aeth { syndrome, msn });
    }

    #[inline]
    pub(super) fn send_pending_ack(&mut self, cx: &mut Cx<'_>) {
        if let Some((psn, msn)) = self.pending_ack.take() {
            self.answer(
                cx,
                psn,
                Aeth {
                    syndrome: Syndrome::ACK,
                    msn,
                },
            );
        }
    }

    #[inline]
    pub(super) fn answer(&mut self, cx: &mut Cx<'_>, psn: u64, aeth: Aeth) {
        let (last, count) = self.last_answer;
        let round = if last == psn { count } else { 0 };
        self.last_answer = (psn, round.saturating_add(1));
        cx.transmit(
            reply(cx, PacketKind::Acknowledge, psn, aeth),
            origin(psn, 0, round),
        );
    }
}

#[inline]
fn reply(cx: &Cx<'_>, operation: PacketKind, psn: u64, aeth: Aeth) -> Packet {
    let mut headers = cx.qp.headers(operation, cx.qp.attr.rq_psn + psn);
    headers.aeth = Aeth {
        msn: aeth.msn & 0xff_ffff,
        ..aeth
    };
    Packet {
        headers,
        payload: PayloadBytes::default(),
    }
}

#[inline]
fn origin(relative_psn: u64, length: u32, round: u32) -> Origin {
    Origin {
        length,
        relative_psn,
        round,
        ..Origin::default()
    }
}
