//! Packets on their way past the rules and the captures.

use std::hash::BuildHasher;
use std::rc::Rc;

use bytes::BytesMut;
use rustc_hash::{FxBuildHasher, FxHashMap};
use softhca_fault::action::Damage;
use softhca_fault::{
    Facts, Layer, MAX_WAITING_BYTES, MAX_WAITING_PACKETS, Party, Selection, Time, Verdict,
};
use softhca_hca::{Origin, Transmit};
use softhca_types::{Cause, DeviceId, Gid, Qpn};
use softhca_wire::mad::Mad;
use softhca_wire::{Family, Packet, Transport};

use super::rules::is_settled;
use super::time;
use crate::plane::{Fabric, clock};

/// A packet that is delayed by more than this may be why a request times out.
const LONG_DELAY: Time = Time::from_millis(10);

/// A packet between two ports.
#[derive(Clone)]
pub(super) struct Crossing {
    /// `None` if it comes from another host.
    from: Option<DeviceId>,
    transmit: Transmit,
    /// Damage that the ICRC will show.
    damage: Option<Damage>,
}

/// The two ends of a packet.
#[derive(Clone)]
pub(super) struct Path {
    key: PathKey,
    /// Whether every packet with this key has these ends.
    is_lasting: bool,
    pub(super) ends: [Rc<Selection>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PathKey {
    from: (Gid, Option<Qpn>),
    to: (Gid, Qpn),
}

impl PathKey {
    #[inline]
    fn of(
        Transmit {
            route,
            packet,
            origin,
        }: &Transmit,
    ) -> Self {
        Self {
            from: (route.src, origin.qp.map(|qp| qp.qpn)),
            to: (route.dst, packet.headers.dest_qp),
        }
    }
}

impl Path {
    /// A responder's rules count too, since they must see a train's packets one by one.
    #[inline]
    fn has_rules(&self) -> bool {
        self.ends.iter().any(|end| end.concerns_packets())
            || self.ends[1].concerns(Layer::Responder)
    }
}

/// How often other hosts have sent each packet. Their packets do not say.
#[derive(Default)]
pub(super) struct Repeats(FxHashMap<u64, u32>);

impl Repeats {
    /// Far more than is in flight, and far fewer than there are PSNs.
    const REMEMBERED: usize = 1 << 17;

    fn count(&mut self, packet: impl std::hash::Hash) -> u32 {
        if self.0.len() == Self::REMEMBERED {
            self.0.clear();
        }
        *self
            .0
            .entry(FxBuildHasher.hash_one(packet))
            .and_modify(|count| *count += 1)
            .or_default()
    }
}

impl Fabric {
    /// Sends a device's packets while there are rules or captures.
    pub(in crate::plane) fn send_tapped(&mut self, from: DeviceId) {
        let mut transmits = std::mem::take(&mut self.transmits);
        for train in transmits.drain(..) {
            match self.is_of_interest(Some(from), &train.whole) {
                true => train
                    .packets()
                    .for_each(|transmit| self.tap(Some(from), transmit)),
                false => self.link.send_train(from, train, &mut self.devices),
            }
        }
        self.transmits = transmits;
    }

    /// Takes in the packets of other hosts, and returns whether there were any.
    pub(super) fn receive_tapped(&mut self) -> bool {
        let arrivals = self.link.take_diverted();
        let any = !arrivals.is_empty();
        for (route, packet) in arrivals {
            let mut transmit = Transmit {
                route,
                packet,
                origin: Origin::default(),
            };
            if self.is_of_interest(None, &transmit) {
                transmit.origin = self.infer_origin(&transmit);
                self.tap(None, transmit);
            } else {
                self.link
                    .deliver(&route, transmit.packet, &mut self.devices);
            }
        }
        any
    }

    /// Leaves the packet's ends in `recent`.
    #[inline]
    fn is_of_interest(&mut self, from: Option<DeviceId>, transmit: &Transmit) -> bool {
        let key = PathKey::of(transmit);
        let known = self
            .faults
            .recent
            .as_ref()
            .filter(|path| path.key == key && path.is_lasting);
        let has_rules = match known {
            Some(path) => path.has_rules(),
            None => {
                let ends = self.ends(from, transmit);
                let is_settled =
                    |end: &Rc<Selection>| is_settled(end) || end.party().device.is_empty();
                let path = Path {
                    key,
                    is_lasting: ends.iter().all(is_settled),
                    ends,
                };
                self.faults.recent.insert(path).has_rules()
            }
        };
        has_rules
            || !self.faults.captures.is_empty()
            || self.faults.stage.is_reordering(|| flow(key))
    }

    fn ends(
        &mut self,
        from: Option<DeviceId>,
        Transmit {
            route,
            packet,
            origin,
        }: &Transmit,
    ) -> [Rc<Selection>; 2] {
        let ends = [
            (
                from,
                route.src,
                origin.qp.map_or(Qpn::GSI, |qp| qp.qpn),
                origin.qp,
                true,
            ),
            (
                self.link.owner(route.dst),
                route.dst,
                packet.headers.dest_qp,
                None,
                false,
            ),
        ];
        let mad = mad(packet);
        ends.map(|(device, gid, qpn, info, sends)| match (device, &mad) {
            (Some(device), Some(mad)) if qpn == Qpn::GSI => {
                Rc::new(self.select_mad_end(device, mad, sends))
            }
            (Some(device), _) => {
                let info = || info.or_else(|| Some(self.device(device).qp_status(qpn)?.info));
                self.faults.rules.borrow_mut().select_qp(device, qpn, info)
            }
            (None, _) => Rc::new(Selection::outsider(Party {
                node: gid.ip().to_string(),
                ..Party::default()
            })),
        })
    }

    fn infer_origin(&mut self, Transmit { route, packet, .. }: &Transmit) -> Origin {
        let (opcode, psn, qpn) = (
            packet.headers.opcode,
            packet.headers.psn,
            packet.headers.dest_qp,
        );
        let is_response = opcode.family().is_response();
        let receiver = self
            .link
            .owner(route.dst)
            .and_then(|device| self.device(device).qp_status(qpn));
        let first = receiver.map(|qp| {
            if is_response {
                qp.first_sq_psn
            } else {
                qp.first_rq_psn
            }
        });
        let repeats = &mut self.faults.repeats;
        Origin {
            relative_psn: (psn.value().wrapping_sub(first.unwrap_or_default().value()) & 0xff_ffff)
                .into(),
            round: match opcode.transport() {
                _ if qpn == Qpn::GSI => repeats.count(&packet.payload),
                Transport::Rc | Transport::Xrc => repeats.count((route.dst, qpn, is_response, psn)),
                Transport::Uc | Transport::Ud => 0,
            },
            ..Origin::default()
        }
    }

    fn tap(&mut self, from: Option<DeviceId>, mut transmit: Transmit) {
        let Some(path) = self.faults.recent.clone() else {
            return;
        };
        let [sender, receiver] = &path.ends;
        let now = time(clock::now());
        let mut verdict = Verdict::default();
        if path.has_rules() {
            verdict = self.faults.rules.borrow_mut().book.judge_packet(
                sender,
                receiver,
                &facts(&transmit),
                now,
            );
        }
        if !verdict.hits.is_empty() && !verdict.dropped {
            // The payload is part of a large buffer, which must be neither changed nor kept.
            let mut payload = BytesMut::from(&transmit.packet.payload[..]);
            if let Some(damage) = verdict.damage.take_if(|damage| damage.silent) {
                damage.inflict(&mut payload);
            }
            transmit.packet.payload = payload.freeze();
        }
        self.faults
            .captures
            .record(&path, &transmit, &verdict, &self.faults.rules.borrow().book);

        if let Some(from) = from {
            let book = &self.faults.rules.borrow().book;
            self.faults.lost_acks.note(from, &transmit, &verdict, book);
        }

        let is_kept = verdict.held_by.is_some() || verdict.not_before > now + LONG_DELAY;
        if let Some(rule) = verdict.hits.last()
            && (verdict.dropped || verdict.damage.is_some() || is_kept)
        {
            let ends = path.key.from.1.into_iter().chain([path.key.to.1]);
            self.faults.rules.borrow_mut().blame(*rule, ends);
        }

        let crossing = Crossing {
            from,
            transmit,
            damage: verdict.damage,
        };
        if verdict.hits.is_empty() && !self.faults.stage.is_reordering(|| flow(path.key)) {
            return self.arrive(crossing);
        }
        let Transmit { route, packet, .. } = &crossing.transmit;
        if verdict.dropped
            && let Some(witness) = self.link.owner(route.dst).or(from)
        {
            self.device_mut(witness)
                .drop_packet(route, packet, Cause::Injected);
        }
        self.strike(now);
        let bytes = crossing.transmit.packet.wire_len();
        if !self
            .faults
            .stage
            .submit(crossing, bytes, flow(path.key), &verdict, now)
            && !std::mem::replace(&mut self.faults.has_overflowed, true)
        {
            tracing::warn!(
                "fault rules hold or delay {MAX_WAITING_PACKETS} packets or {} MiB already, so further ones are lost",
                MAX_WAITING_BYTES >> 20
            );
        }
        self.pass_on(now);
    }

    /// Lets the packets arrive whose time has come, and returns whether there were any.
    pub(super) fn pass_on(&mut self, now: Time) -> bool {
        let mut any = false;
        while let Some(crossing) = self.faults.stage.poll(now) {
            self.arrive(crossing);
            any = true;
        }
        any
    }

    fn arrive(
        &mut self,
        Crossing {
            from,
            transmit,
            damage,
        }: Crossing,
    ) {
        let devices = &mut self.devices;
        match (from, damage) {
            (Some(from), None) => self.link.send(from, transmit, devices),
            (Some(from), Some(damage)) => self.link.send_damaged(from, transmit, damage, devices),
            (None, None) => self.link.deliver(&transmit.route, transmit.packet, devices),
            (None, Some(_)) => self.link.deliver_damaged(&transmit, devices),
        }
    }
}

/// Reordering happens among the packets from one QP to another.
fn flow(key: PathKey) -> u64 {
    FxBuildHasher.hash_one(key)
}

fn facts(Transmit { packet, origin, .. }: &Transmit) -> Facts<'static> {
    let opcode = packet.headers.opcode;
    Facts {
        opcode: Some(opcode),
        syndrome: (opcode.family() == Family::Acknowledge).then_some(packet.headers.aeth.syndrome),
        cm_message: mad(packet).map(|mad| mad.message.name()),
        psn: Some(origin.relative_psn),
        round: Some(origin.round.into()),
        wr_id: origin.wr_id,
        length: Some(packet.payload.len() as u64),
        ..Facts::default()
    }
}

fn mad(packet: &Packet) -> Option<Mad> {
    (packet.headers.dest_qp == Qpn::GSI).then(|| Mad::parse(&packet.payload).ok())?
}
