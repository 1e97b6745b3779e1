//! A queue pair: a requester, a responder, and what they have in common.

mod modify;
mod transitions;

use crate::common::{self, Common, Cx};
use crate::faults::{Hook, lend};
use crate::payload::Packet;
use softhca_types::{Cause, EventType, LinkLayer, QpState, QpType};
use softhca_wire::{Family, Trailer};

use crate::dma::{Dma, Transfer, TransferId};
use crate::event::Subject;
use crate::link::Grh;
use crate::partition::pkeys_match;
use crate::requester::Requester;
use crate::resources::Resources;
use crate::responder::Responder;
use crate::roce_v1::v1_address;
use crate::train::Train;
use softhca_types::{Instant, earliest};

/// What a QP waits in line for.
#[derive(Clone, Copy)]
pub(crate) enum Turn {
    /// To digest packets.
    Inbound,
    /// To send, which needs room on the link.
    Outbound,
}

pub(crate) struct Qp {
    pub(crate) common: Common,
    pub(crate) requester: Requester,
    pub(crate) responder: Responder,
    /// Its entry in the device's timer heap.
    pub(crate) timer: Option<Instant>,
    /// Whether it is in the device's queue of QPs with packets to digest.
    pub(crate) in_inbound: bool,
    /// Whether it is in the device's queue of QPs with something to send.
    pub(crate) in_outbound: bool,
}

impl Qp {
    pub(crate) fn new(common: Common) -> Self {
        Self {
            common,
            requester: Requester::default(),
            responder: Responder::default(),
            timer: None,
            in_inbound: false,
            in_outbound: false,
        }
    }

    /// Whether a train would have the same effect whole as packet by packet.
    #[inline]
    pub(crate) fn takes_whole(&self, train: &Train) -> bool {
        let (attr, headers) = (&self.common.attr, &train.whole.packet.headers);
        let (expected, may_wait) = match headers.opcode.family() {
            Family::ReadResponse => (attr.sq_psn + self.requester.unacknowledged(), false),
            // Its last packet may find no receive, after the others have been carried out.
            family => (
                attr.rq_psn + self.responder.expected(),
                family == Family::Write && headers.opcode.trailer() == Trailer::Immediate,
            ),
        };
        self.common.transport.is_reliable()
            && train.mtu == self.common.mtu()
            && headers.psn == expected
            && !may_wait
    }

    /// Takes one packet, or the `count` of a train that it [takes whole](Self::takes_whole).
    /// Returns the turn that it needs for that.
    #[inline]
    pub(crate) fn handle_packet(
        &mut self,
        resources: &mut Resources,
        route: &Grh,
        packet: &mut Packet,
        count: u32,
        mut faults: Hook<'_>,
    ) -> Turn {
        let mut cx = Cx::new(&mut self.common, resources, lend(&mut faults));
        if let Err(cause) = admit(&mut cx, route, packet) {
            cx.drop_packet(route, &packet.headers, cause);
            return Turn::Inbound;
        }
        cx.qp.counters.packets_received += u64::from(count);
        cx.qp.counters.bytes_received += common::payload_bytes(packet);
        if packet.headers.opcode.family().is_response() {
            self.requester.handle_response(&mut cx, packet, count);
            return Turn::Inbound;
        }
        self.responder.handle_request(&mut cx, route, packet, count);
        match self.responder.waits_to_respond() {
            true => Turn::Outbound,
            false => Turn::Inbound,
        }
    }

    pub(crate) fn handle_transfer(&mut self, id: TransferId, mut transfer: Transfer) {
        self.requester.pipeline.handle_transfer(id, &mut transfer);
        self.responder.pipeline.handle_transfer(id, &mut transfer);
    }

    pub(crate) fn handle_timeout(&mut self, resources: &mut Resources) {
        self.requester
            .handle_timeout(&mut Cx::new(&mut self.common, resources, None));
    }

    /// Digests what has arrived and sends up to `limit` bytes. Returns whether it
    /// has more to send.
    #[inline]
    pub(crate) fn work(
        &mut self,
        resources: &mut Resources,
        dma: &mut dyn Dma,
        limit: u32,
        mut faults: Hook<'_>,
    ) -> bool {
        let mut cx = Cx::new(&mut self.common, resources, lend(&mut faults));
        let allowance = cx.qp.pacer.allowance(cx.resources.now);
        let budget = allowance.min(limit);
        if cx.qp.state() != QpState::Err && !self.responder.is_idle() {
            self.responder.work(&mut cx, dma, budget);
        }
        if cx.qp.is_sending() {
            self.requester.work(&mut cx, dma, budget);
        }
        match cx.qp.state() {
            QpState::Err => {
                self.requester.flush(&mut cx);
                self.responder.flush(&mut cx);
            }
            QpState::Sqe => self.requester.flush(&mut cx),
            _ => {}
        }
        self.requester.settle(&mut cx);
        allowance > 0
            && cx.qp.state() != QpState::Err
            && (self.responder.pipeline.has_work() && self.responder.held_until().is_none()
                || cx.qp.is_sending() && self.requester.has_work())
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        earliest(
            earliest(self.requester.deadline(), self.common.pacer.deadline()),
            self.responder.held_until(),
        )
    }

    /// Sends the QP to the error state for a cause that no work request is to blame for.
    pub(crate) fn fail(
        &mut self,
        resources: &mut Resources,
        event: Option<EventType>,
        cause: Cause,
    ) {
        if !matches!(self.common.state(), QpState::Reset | QpState::Err) {
            let mut cx = Cx::new(&mut self.common, resources, None);
            cx.qp.set_state(QpState::Err);
            cx.report(Subject::Fatal, cause);
            if let Some(event) = event {
                cx.raise(event);
            }
        }
    }

    /// Forgets all work without completing it.
    pub(crate) fn abandon(&mut self, resources: &mut Resources) {
        let mut cx = Cx::new(&mut self.common, resources, None);
        std::mem::take(&mut self.requester).abandon(&mut cx);
        std::mem::take(&mut self.responder).abandon(&mut cx);
    }
}

/// The checks that come before a packet's PSN means anything (IBA 9.6).
#[inline]
fn admit(cx: &mut Cx<'_>, route: &Grh, packet: &Packet) -> Result<(), Cause> {
    let (qp, headers) = (&*cx.qp, &packet.headers);
    let (qpn, opcode) = (qp.info.qpn, headers.opcode);
    let one_sided = match opcode.family().is_response() {
        true => QpType::XrcRecv,
        false => QpType::XrcSend,
    };
    match qp.state() {
        state @ (QpState::Reset | QpState::Init) => return Err(Cause::QpNotReady { qpn, state }),
        QpState::Err if cx.resources.has_failed => return Err(Cause::DeviceFatal),
        QpState::Err => return Err(Cause::QpInError { qpn }),
        _ if opcode.transport() != qp.transport || qp.info.qp_type == one_sided => {
            return Err(Cause::WrongTransport {
                opcode: opcode.raw(),
            });
        }
        _ => {}
    }
    let port = &mut cx.resources.port.attr;
    if !pkeys_match(headers.pkey, qp.pkey) {
        port.bad_pkey_cntr = port.bad_pkey_cntr.saturating_add(1);
        return Err(Cause::BadPkey { pkey: headers.pkey });
    }
    if qp.info.qp_type == QpType::Ud {
        if route
            .of_v1()
            .is_some_and(|route| port.gids.contains(&route.dst))
            && cx.resources.config.details.attributes.roce_v1.is_empty()
        {
            return Err(Cause::RoceVersion { sent: 1, taken: 2 });
        }
        if headers.deth.qkey != qp.attr.qkey {
            port.qkey_viol_cntr = port.qkey_viol_cntr.saturating_add(1);
            return Err(Cause::BadQkey {
                qkey: headers.deth.qkey,
                expected: qp.attr.qkey,
            });
        }
    } else if route.src != qp.path.route.dst && port.link_layer == LinkLayer::Roce {
        return Err(match (route.src, qp.path.route.dst) {
            (source, peer) if source == v1_address(peer) => {
                Cause::RoceVersion { sent: 1, taken: 2 }
            }
            (source, peer) if v1_address(source) == peer => {
                Cause::RoceVersion { sent: 2, taken: 1 }
            }
            (source_gid, expected) => Cause::WrongSource {
                source_gid,
                expected,
            },
        });
    }
    Ok(())
}
