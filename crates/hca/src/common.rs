//! What a QP's requester and responder both use.

use crate::payload::Packet;
use smallvec::SmallVec;
use softhca_queue::{Cqe, Doorbell, InlineData, QpMemory, Sge};
use softhca_types::{
    Access, Cause, Chaos, Counters, EventType, Handle, Psn, QpAttr, QpState, QpType, WcStatus,
    WrOpcode,
};
use softhca_wire::{Family, Headers, Opcode, PacketKind, Transport};

use crate::cq::Held;
use crate::event::{HcaEvent, Incident, Subject};
use crate::faults::Hook;
use crate::link::{Grh, Origin, Transmit};
use crate::memory::region::Authority;
use crate::objects::QpInfo;
use crate::objects::{Owner, XrcDomain};
use crate::pacer::Pacer;
use crate::port::Path;
use crate::resources::Resources;
use crate::spoil::Spoil;
use crate::train::Train;

/// Ethernet, IPv4, UDP, BTH and ICRC, which a rate counts too.
const FRAMING: usize = 14 + 20 + 8 + 12 + 4;

/// Nothing tells an unreliable QP that another daemon has fallen behind, so it is held to this.
const REMOTE_UNRELIABLE_KBPS: u64 = 2_500_000;

/// What decides which memory a QP reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Domain {
    Pd(Handle),
    /// Each request names an SRQ of this domain, whose PD counts.
    Xrc(XrcDomain),
}

#[derive(Debug)]
pub(crate) struct Common {
    pub(crate) info: QpInfo,
    pub(crate) transport: Transport,
    /// Its handles. Only an XRC receive QP has more than one.
    pub(crate) handles: SmallVec<[(Owner, Handle); 1]>,
    pub(crate) domain: Domain,
    pub(crate) send_cq: Option<Handle>,
    pub(crate) recv_cq: Option<Handle>,
    pub(crate) srq: Option<Handle>,
    pub(crate) sq_sig_all: bool,
    /// An XRC receive QP has neither.
    pub(crate) rings: Option<(QpMemory, Doorbell)>,
    /// As they were set. The PSNs are the first ones.
    pub(crate) attr: QpAttr,
    /// The entry of the P_Key table that `attr` names.
    pub(crate) pkey: u16,
    pub(crate) path: Path,
    pub(crate) pacer: Pacer,
    pub(crate) counters: Counters,
}

impl Common {
    #[inline]
    pub(crate) fn state(&self) -> QpState {
        self.attr.state
    }

    pub(crate) fn set_state(&mut self, state: QpState) {
        self.attr.state = state;
        if let Some((memory, _)) = &self.rings {
            memory.set_state(state);
        }
    }

    #[inline]
    pub(crate) fn is_sending(&self) -> bool {
        matches!(self.state(), QpState::Rts | QpState::Sqd)
    }

    #[inline]
    pub(crate) fn memory(&self) -> Option<&QpMemory> {
        self.rings.as_ref().map(|(memory, _)| memory)
    }

    /// The handle that its completions name.
    #[inline]
    pub(crate) fn handle(&self) -> Handle {
        self.handles
            .first()
            .map(|(_, handle)| *handle)
            .unwrap_or_default()
    }

    /// The context that has made it, or else the first that has it open.
    #[inline]
    pub(crate) fn context(&self) -> softhca_types::ContextId {
        (self.handles.first()).map_or_else(Default::default, |(owner, _)| owner.context)
    }

    #[inline]
    pub(crate) fn pd(&self) -> Handle {
        match self.domain {
            Domain::Pd(pd) => pd,
            Domain::Xrc(_) => Handle::default(),
        }
    }

    #[inline]
    pub(crate) fn authority(&self, access: Access) -> Authority {
        Authority {
            pd: self.pd(),
            qpn: self.info.qpn,
            access,
        }
    }

    /// The largest payload of a packet.
    #[inline]
    pub(crate) fn mtu(&self) -> u32 {
        self.attr.path_mtu.unwrap_or_default().bytes()
    }

    /// How many packets, and so PSNs, a message takes.
    #[inline]
    pub(crate) fn packets_for(&self, length: u32) -> u64 {
        // The MTU is a power of two, and a division would be felt.
        let mtu = u64::from(self.mtu());
        ((u64::from(length) + mtu - 1) >> mtu.trailing_zeros()).max(1)
    }

    /// Follows a path, at the lowest of the rates that apply to it.
    #[inline]
    pub(crate) fn set_path(&mut self, path: Path) {
        let unwatched = path.is_remote && !self.transport.is_reliable();
        let rates = [
            path.kbps,
            self.attr.rate_limit.into(),
            u64::from(unwatched) * REMOTE_UNRELIABLE_KBPS,
        ];
        self.pacer.set_rate(
            rates
                .into_iter()
                .filter(|kbps| *kbps != 0)
                .min()
                .unwrap_or(0),
        );
        self.path = path;
    }

    #[inline]
    pub(crate) fn opcode(&self, operation: PacketKind) -> Opcode {
        let opcode = Opcode::new(self.transport, operation);
        debug_assert!(
            opcode.is_some(),
            "{operation:?} passed the checks of {:?}",
            self.transport
        );
        opcode.unwrap_or_default()
    }

    /// The headers of a packet to the peer.
    #[inline]
    pub(crate) fn headers(&self, operation: PacketKind, psn: Psn) -> Headers {
        Headers {
            mig_req: true,
            pkey: self.pkey,
            ..Headers::new(self.opcode(operation), self.attr.dest_qp_num, psn)
        }
    }
}

/// What counts as payload: an atomic's operand and result do, so that they count as traffic.
#[inline]
pub(crate) fn payload_bytes(packet: &Packet) -> u64 {
    match packet.headers.opcode.family() {
        Family::Atomic | Family::AtomicAcknowledge => 8,
        _ => packet.payload.len() as u64,
    }
}

/// One QP and the device around it.
pub(crate) struct Cx<'a> {
    pub(crate) qp: &'a mut Common,
    pub(crate) resources: &'a mut Resources,
    pub(crate) faults: Hook<'a>,
}

impl<'a> Cx<'a> {
    #[inline]
    pub(crate) fn new(qp: &'a mut Common, resources: &'a mut Resources, faults: Hook<'a>) -> Self {
        Self {
            qp,
            resources,
            faults,
        }
    }
    /// Sends a packet along the QP's path, or with a longer payload a [`Train`].
    #[inline]
    pub(crate) fn transmit(&mut self, packet: Packet, origin: Origin) {
        let route = self.qp.path.route;
        if !self.resources.port.is_up() {
            return self.drop_packet(&route, &packet.headers, Cause::PortDown);
        }
        let count = self.qp.packets_for(packet.payload.len() as u32);
        let is_repeat = origin.round > 0 && packet.headers.opcode.family() != Family::Acknowledge;
        let counters = &mut self.qp.counters;
        counters.packets_sent += count;
        counters.bytes_sent += payload_bytes(&packet);
        counters.retransmits += if is_repeat { count } else { 0 };
        if self.qp.transport == Transport::Ud && route.dst.is_multicast() {
            self.resources.port.events.multicast_xmit_packets += count;
        }
        self.qp.pacer.charge(
            self.resources.now,
            packet.payload.len() + count as usize * FRAMING,
        );
        let whole = Transmit {
            route,
            packet,
            origin: Origin {
                qp: Some(self.qp.info),
                ..origin
            },
        };
        self.resources.transmits.push(Train {
            whole,
            mtu: self.qp.mtu(),
        });
    }

    /// Adds a completion, filling in what the QP and the clock know. Returns what chaos wants.
    #[inline]
    pub(crate) fn complete(
        &mut self,
        cq: Option<Handle>,
        mut cqe: Cqe,
        inline: Option<&InlineData>,
        solicited: bool,
    ) -> Option<Chaos> {
        (cqe.qp_num, cqe.timestamp) = (self.qp.info.qpn, self.resources.now.0);
        let (cq, cqs) = (cq.unwrap_or_default(), &mut self.resources.cqs);
        if self.faults.is_some() || cqs.has_late() {
            return self.complete_under_rules(cq, cqe, inline.copied(), solicited);
        }
        cqs.push(cq, &cqe, inline, solicited);
        None
    }

    #[cold]
    fn complete_under_rules(
        &mut self,
        cq: Handle,
        mut cqe: Cqe,
        inline: Option<InlineData>,
        solicited: bool,
    ) -> Option<Chaos> {
        let (now, qp) = (self.resources.now, &self.qp.info);
        let (hold, chaos) =
            (self.faults.as_mut()).map_or((None, None), |faults| faults.completion(now, qp, &cqe));
        if let Some(Chaos::UndefinedFields(noise)) = chaos {
            cqe.fill_undefined(noise, qp.qp_type == QpType::Ud);
        }
        let entry = Held {
            hold,
            cqe,
            inline,
            solicited,
        };
        let due = chaos.and_then(Chaos::hold).map(|time| now + time);
        self.resources.cqs.push_late(cq, entry, due);
        chaos
    }

    /// Fills the buffer of a request that has failed, if `chaos` says so.
    pub(crate) fn spoil(&mut self, chaos: Option<Chaos>, sges: &[Sge], pd: Handle) {
        if let Some(Chaos::Spoil(noise)) = chaos {
            let by = Authority {
                pd,
                ..self.qp.authority(Access::LOCAL_WRITE)
            };
            let spoils = sges.iter().map(|&sge| Spoil { sge, by, noise });
            self.resources.spoils.extend(spoils);
        }
    }

    /// Adds an error completion, and reports it unless it is a flush.
    pub(crate) fn complete_in_error(
        &mut self,
        cq: Option<Handle>,
        cqe: Cqe,
        opcode: Option<WrOpcode>,
        status: WcStatus,
        cause: Cause,
    ) -> Option<Chaos> {
        let mut code = cause.code();
        if cause == Cause::Flushed && self.resources.has_failed {
            code = Cause::DeviceFatal.code();
        } else if cause != Cause::Flushed {
            self.qp.counters.error_completions += 1;
            self.report(
                Subject::Completion {
                    wr_id: cqe.wr_id,
                    opcode,
                    status,
                },
                cause,
            );
        }
        self.complete(
            cq,
            Cqe {
                status,
                vendor_err: code,
                ..cqe
            },
            None,
            false,
        )
    }

    pub(crate) fn report(&mut self, subject: Subject, cause: Cause) {
        self.resources.port.events.count(subject, cause);
        let qp = &*self.qp;
        let connected = qp.info.qp_type != QpType::Ud && qp.attr.path_mtu.is_some();
        let peer = connected.then_some((qp.path.route.dst, qp.attr.dest_qp_num));
        self.resources
            .events
            .push_back(HcaEvent::Incident(Incident {
                qp: Some(qp.info),
                peer,
                subject,
                cause,
            }));
    }

    pub(crate) fn drop_packet(&mut self, route: &Grh, headers: &Headers, cause: Cause) {
        self.qp.counters.packets_dropped += 1;
        self.report(Subject::dropped(route, headers), cause);
    }

    /// Drops a packet of the connected peer.
    pub(crate) fn drop_from_peer(&mut self, packet: &Packet, cause: Cause) {
        let Grh { src, dst, .. } = self.qp.path.route;
        self.drop_packet(&Grh::new(dst, src), &packet.headers, cause);
    }

    /// Raises an event for everyone who has the QP open.
    pub(crate) fn raise(&mut self, event: EventType) {
        if matches!(event, EventType::QpLastWqeReached | EventType::SqDrained) {
            self.resources.cqs.release_all_of(self.qp.info.qpn);
        }
        for (owner, handle) in &self.qp.handles {
            self.resources.raise(owner.context, event, Some(*handle));
        }
    }
}
