//! Gives QPs their turns, and moves each packet one way: device, links, faults, capture,
//! routing, device.

use std::ops::Range;

use softhca_fault::{Damage, Verdict};
use softhca_hca::{Grh, Train, Transfer, TransferId, Transmit};
use softhca_types::{CaptureNote, Cause, DeviceId, FindingKind, Instant, Qpn, RunId};
use softhca_wire::{Packet, ParseError};

use crate::capture::{Captured, Captures, remarks};
use crate::copies::Copies;
use crate::devices::Devices;
use crate::driver::ClientMemory;
use crate::gate::Gate;
use crate::injection::breakage::Breakage;
use crate::injection::ends::{Ends, MadParties};
use crate::injection::packets::PacketFaults;
use crate::injection::rules::{QpId, Rules};
use crate::network::frame;
use crate::network::links::LinkEvent;
use crate::network::{Network, SocketBound, Way};
use crate::senders::Obstacle;
use crate::setup::Setup;
use crate::timelines::Timelines;
use crate::turns::Turns;

pub(crate) struct DataPath {
    pub(crate) devices: Devices,
    pub(crate) gate: Gate,
    pub(crate) copies: Copies,
    pub(crate) rules: Rules,
    pub(crate) breakage: Breakage,
    faults: PacketFaults,
    pub(crate) captures: Captures,
    pub(crate) timelines: Timelines,
    pub(crate) network: Network,
    pub(crate) turns: Turns,
    /// Room for what a device has sent.
    trains: Vec<Train>,
}

impl DataPath {
    pub(crate) fn new(setup: &Setup) -> Self {
        let config = &setup.info.config;
        let mut devices = Devices::new(setup);
        Self {
            gate: Gate::new(config, &mut devices),
            devices,
            timelines: Timelines::default(),
            copies: Copies::new(config),
            rules: Rules::new(config),
            breakage: Breakage::default(),
            faults: PacketFaults::default(),
            captures: Captures::default(),
            network: Network::new(config),
            turns: Turns::default(),
            trains: Vec::new(),
        }
    }

    /// Gives one QP of a device a turn, and returns whether one wanted it.
    #[inline]
    pub(crate) fn serve(
        &mut self,
        id: DeviceId,
        may_send: bool,
        memory: &mut impl ClientMemory,
    ) -> bool {
        if !self.devices[id].may_have_turns() {
            return false;
        }
        let (now, has_company) = (self.devices.now, self.devices.any_has_turns());
        let device = self.devices.wake(id);
        if device.digest(
            &mut self.copies.for_device(id, now, has_company, memory),
            self.rules.hook(),
        ) {
            return true;
        }
        let sender = (may_send && self.gate.has_room(id))
            .then(|| device.next_sender())
            .flatten();
        sender
            .map(|qpn| self.try_to_send((id, qpn), None, memory))
            .is_some()
    }

    /// Lets every QP deal with what has arrived for it.
    pub(crate) fn digest_all(&mut self, memory: &mut impl ClientMemory) {
        for id in Vec::from_iter(self.devices.with_turns()) {
            while self.serve(id, false, memory) {}
        }
    }

    /// Gives a QP its turn ahead of the others, if it waits for one.
    pub(crate) fn serve_first(&mut self, (id, qpn): QpId, memory: &mut impl ClientMemory) {
        if self.devices.wake(id).take_sender(qpn) {
            self.try_to_send((id, qpn), None, memory);
        }
    }

    #[inline]
    fn try_to_send(&mut self, qp: QpId, cleared: Option<Obstacle>, memory: &mut impl ClientMemory) {
        let is_gated = self.copies.have_been_slow || self.gate.has_queues;
        if let Some(limit) = if is_gated {
            self.gate.admit(qp, cleared, &self.devices)
        } else {
            Some(u32::MAX)
        } {
            let (now, has_company) = (self.devices.now, self.devices.any_has_turns());
            let limit = limit.min(self.turns.limit(now));
            let dma = &mut self.copies.for_device(qp.0, now, has_company, memory);
            let device = self.devices.wake(qp.0);
            if let Some((context, packets)) = device.send(qp.1, limit, dma, self.rules.hook()) {
                self.turns.note_turn(context, packets, now);
            }
        }
    }

    /// Lets the links' time pass until devices should have a turn, and returns whether anything happened.
    #[inline(never)]
    pub(crate) fn serve_links(
        &mut self,
        mads: &dyn MadParties,
        memory: &mut impl ClientMemory,
    ) -> bool {
        let now = self.devices.now;
        let mut any = self
            .gate
            .links
            .as_mut()
            .is_some_and(|links| links.advance(now));
        while let Some(event) = self
            .gate
            .links
            .as_mut()
            .and_then(|links| links.poll_event())
        {
            match event {
                LinkEvent::Departed(id, departure) => {
                    self.devices.wake(id).handle_departure(departure, now)
                }
                LinkEvent::Drained(id) => _ = self.devices.wake(id),
                LinkEvent::Unpaced(id, qpn) => self.try_to_send((id, qpn), None, memory),
                LinkEvent::Arrived(from, transmit) => {
                    self.forget_if_gone(&transmit);
                    self.forward(Some(from), transmit.into(), mads);
                }
                LinkEvent::Discarded(from, lost) => {
                    self.forget_if_gone(&lost);
                    let ends = Ends::find(Some(from), &lost, &mut self.rules, &self.devices, mads);
                    self.captures.record(&ends, &lost, None, || {
                        Some("dropped by the switch, whose buffer was full".into())
                    });
                    let counter = self.devices.destination(lost.route.dst).unwrap_or(from);
                    self.devices.wake(counter).drop_packet(
                        &lost.route,
                        &lost.packet.headers,
                        Cause::SwitchBufferFull,
                    );
                }
                LinkEvent::Notified(route, qpn) if !self.captures.is_empty() => {
                    let Some(to) = self.devices.destination(route.dst) else {
                        continue;
                    };
                    let sender = self
                        .rules
                        .select_qp((to, qpn), || self.devices[to].qp_info(qpn));
                    self.captures.record_cnp(sender.party(), &route, qpn);
                }
                LinkEvent::Notified(..) => {}
            }
            any = true;
        }
        if let Some(queue @ 1..) = self
            .gate
            .links
            .as_mut()
            .map(|links| std::mem::take(&mut links.longest_queue))
        {
            self.timelines.add_queue(now, queue);
            self.captures.note_queue(now, queue);
        }
        any
    }

    /// A packet that outlives its QP may have brought back what the links keep for that.
    fn forget_if_gone(&mut self, transmit: &Transmit) {
        if let Some(qp) = transmit
            .origin
            .qp
            .filter(|qp| self.devices[qp.device].qp_info(qp.qpn).is_none())
        {
            self.gate.forget_qp((qp.device, qp.qpn));
        }
    }

    /// Whether no packet is between two devices, as far as the fabric can tell.
    pub(crate) fn is_quiet(&self) -> bool {
        !self.faults.holds_packets() && self.gate.links.is_none()
    }

    /// Whether anything but the devices may have something to do.
    #[inline]
    pub(crate) fn has_waiting(&self) -> bool {
        self.has_faults() || self.gate.has_waiting() || self.copies.poll_timeout().is_some()
    }

    #[inline]
    fn has_faults(&self) -> bool {
        !self.rules.set.is_empty() || self.faults.holds_packets()
    }

    /// Goes on with the senders, copies, rules and packets whose wait is over.
    pub(crate) fn serve_waiting(&mut self, may_send: bool, memory: &mut impl ClientMemory) {
        if may_send {
            for (qp, cleared) in self.gate.take_ready(&self.devices) {
                self.try_to_send(qp, Some(cleared), memory);
            }
        }
        self.resume_copies(self.devices.now, memory);
        self.apply_rules();
    }

    /// Goes on with the copies whose pause ends by `until`.
    pub(crate) fn resume_copies(&mut self, until: Instant, memory: &mut impl ClientMemory) {
        while let Some(((device, id), transfer)) =
            self.copies.poll_transfer(self.devices.now, until, memory)
        {
            self.devices.wake(device).handle_transfer(id, transfer);
        }
    }

    /// Breaks and mends what is due, and lets the packets go on whose time has come.
    pub(crate) fn apply_rules(&mut self) {
        while let Some(lifted) =
            self.breakage
                .apply_due(&mut self.rules, &mut self.devices, &mut self.gate)
        {
            self.faults.release(lifted, self.devices.now);
        }
        while let Some(passed) = self.faults.poll_packet(self.devices.now) {
            self.route(passed.from, passed.transmit.into(), passed.damage);
        }
    }

    pub(crate) fn poll_timeout(&mut self) -> Option<Instant> {
        let deadlines = [
            self.devices.poll_timeout(),
            self.copies.poll_timeout(),
            self.rules.set.deadline(),
            self.faults.poll_timeout(),
            self.gate.poll_timeout(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Sends on what a device has sent, and returns whether there was anything.
    #[inline]
    pub(crate) fn forward_from(&mut self, id: DeviceId, mads: &dyn MadParties) -> bool {
        if !self.devices[id].has_transmits() {
            return false;
        }
        let mut trains = std::mem::take(&mut self.trains);
        self.devices.wake(id).poll_transmits(&mut trains);
        let is_direct = !self.gate.has_queues
            && !self.has_faults()
            && self.captures.is_empty()
            && self.timelines.is_empty();
        for train in &mut trains {
            match self.network.way(
                train.whole.route.src,
                train.whole.route.dst,
                &mut self.devices,
            ) {
                Way::Memory(Some(to)) if is_direct => {
                    self.devices.wake(to).handle_train(train, None)
                }
                _ => self.leave_port(id, train.clone(), mads),
            }
        }
        trains.clear();
        self.trains = trains;
        true
    }

    #[inline(never)]
    fn leave_port(&mut self, id: DeviceId, mut train: Train, mads: &dyn MadParties) {
        // From here on it may be held, which a view of a READ's source must not be.
        if train.whole.packet.headers.opcode.family().is_response() {
            train.whole.packet.payload.copied();
        }
        if let Some(links) = &mut self.gate.links {
            return links.send(id, self.devices.destination(train.whole.route.dst), train);
        }
        let departure = train
            .whole
            .departure(train.count())
            .filter(|_| self.gate.has_queues);
        let time = self.forward(Some(id), train, mads);
        departure.inspect(|departure| self.devices.wake(id).handle_departure(*departure, time));
    }

    /// `from` is `None` for another host. Returns when the last packet will have crossed the links of
    /// `rate` rules.
    pub(crate) fn forward(
        &mut self,
        from: Option<DeviceId>,
        train: Train,
        mads: &dyn MadParties,
    ) -> Instant {
        if !self.timelines.is_empty() {
            self.timelines.add_train(&train, &self.devices);
        }
        let is_captured = !self.captures.is_empty();
        if let Some(qp) = train.whole.origin.qp.filter(|_| {
            self.gate.shapers.lowest.is_some() && !train.whole.packet.payload.is_empty()
        }) {
            self.gate.shapers.set_bottleneck((qp.device, qp.qpn), None);
        }
        if (is_captured || self.has_faults())
            && let Some(ends) = self.faults.ends(
                from,
                &train.whole,
                is_captured,
                (&mut self.rules, &self.devices, mads),
            )
        {
            return self.forward_each(&ends, from, train);
        }
        self.route(from, train, None);
        self.devices.now
    }

    /// Returns when it will have crossed the links that a verdict names.
    fn shape(&mut self, transmit: &Transmit, verdict: &mut Verdict) -> Instant {
        let crossed = self.gate.shapers.pass(
            &verdict.shapers,
            frame::bytes_of(transmit),
            self.devices.now,
        );
        if let Some((qp, (_, shaper))) = transmit.origin.qp.zip(crossed)
            && transmit.packet.headers.opcode.family() != softhca_wire::Family::Acknowledge
        {
            self.gate
                .shapers
                .set_bottleneck((qp.device, qp.qpn), Some(shaper));
        }
        let time = crossed.map_or(self.devices.now, |(time, _)| time);
        verdict.not_before = verdict.not_before.max(time);
        time
    }

    #[inline(never)]
    fn forward_each(&mut self, ends: &Ends, from: Option<DeviceId>, train: Train) -> Instant {
        // Packets that no rule touches go on together, unless a responder's rules count them.
        let (mut crossed, mut untouched) = (self.devices.now, 0..0);
        for index in 0..train.count() {
            if self.rules.hook().is_some() {
                self.route_part(from, &train, &mut untouched);
            }
            let mut transmit = train.part(index..index + 1);
            let mut verdict =
                self.faults
                    .evaluate(ends, &mut transmit, &mut self.rules, &self.devices);
            if !verdict.shapers.is_empty() {
                crossed = self.shape(&transmit, &mut verdict);
            }
            self.captures.record(ends, &transmit, verdict.damage, || {
                remarks(&transmit, &verdict, &self.rules.set)
            });
            if self.faults.leaves_alone(ends, &verdict) {
                untouched.end += 1;
                continue;
            }
            self.route_part(from, &train, &mut untouched);
            untouched = index + 1..index + 1;
            if verdict.dropped
                && let Some(counter) = self.devices.destination(transmit.route.dst).or(from)
            {
                self.devices.wake(counter).drop_packet(
                    &transmit.route,
                    &transmit.packet.headers,
                    Cause::Injected,
                );
            }
            (self.faults).submit(ends, transmit, &verdict, self.devices.now);
            // What a packet sets off comes before its arrival.
            self.apply_rules();
        }
        self.route_part(from, &train, &mut untouched);
        crossed
    }

    /// Routes some of a train's packets, and takes them off the range.
    fn route_part(&mut self, from: Option<DeviceId>, train: &Train, packets: &mut Range<u32>) {
        if packets.start < packets.end {
            let whole = train.part(packets.clone());
            self.route(from, Train { whole, ..*train }, None);
            packets.start = packets.end;
        }
    }

    #[inline]
    fn route(&mut self, from: Option<DeviceId>, mut train: Train, damage: Option<Damage>) {
        let Grh { src, dst, .. } = train.whole.route;
        let Some(from) = from else {
            return self.deliver_each(train, damage);
        };
        match self.network.way(src, dst, &mut self.devices) {
            Way::Memory(Some(to)) if damage.is_none() => self
                .devices
                .wake(to)
                .handle_train(&mut train, self.rules.hook()),
            Way::Memory(_) => self.deliver_each(train, damage),
            Way::Socket { is_local } => self.network.send_to_socket(
                from,
                SocketBound {
                    train,
                    is_local,
                    damage,
                },
            ),
            Way::Nowhere(cause) => {
                for lost in train.packets() {
                    self.devices
                        .wake(from)
                        .drop_packet(&lost.route, &lost.packet.headers, cause);
                }
            }
        }
    }

    /// Takes packets of this fabric back from a socket, which may have joined them.
    #[inline]
    pub(crate) fn deliver(&mut self, mut train: Train) {
        match (
            self.devices.destination(train.whole.route.dst),
            self.rules.hook(),
        ) {
            (Some(to), None) => self.devices.wake(to).handle_train(&mut train, None),
            _ => self.deliver_each(train, None),
        }
    }

    /// Delivers packet by packet, with every check.
    pub(crate) fn deliver_each(&mut self, train: Train, damage: Option<Damage>) {
        let dst = train.whole.route.dst;
        let owner = self.devices.destination(dst);
        let members = owner
            .is_none()
            .then(|| Vec::from_iter(self.devices.members(dst)));
        for sent in train.packets() {
            for id in owner.iter().chain(members.iter().flatten()) {
                let device = self.devices.wake(*id);
                match damage {
                    // A packet in memory has no ICRC, and needs none: a CRC catches every flipped bit.
                    Some(_) => {
                        device.drop_packet(&sent.route, &sent.packet.headers, Cause::BadIcrc)
                    }
                    None => {
                        device.handle_packet(&sent.route, sent.packet.clone(), self.rules.hook())
                    }
                }
            }
        }
    }

    /// Takes a datagram that has come through a socket.
    pub(crate) fn handle_datagram(
        &mut self,
        route: Grh,
        packet: Result<Packet, ParseError>,
        mads: &dyn MadParties,
    ) {
        let cause = match packet.map(|packet| Transmit::received(route, packet)) {
            // Our own have passed the rules and captures on their way out.
            Ok(own) if self.devices.owner(route.src).is_some() => {
                return self.deliver_each(own.into(), None);
            }
            Ok(foreign) => {
                self.forward(None, foreign.into(), mads);
                return;
            }
            Err(ParseError::Icrc { .. }) => Cause::BadIcrc,
            Err(_) => Cause::MalformedPacket,
        };
        if let Some(to) = self.devices.owner(route.dst) {
            self.devices.wake(to).drop_unreadable(route, cause);
        }
    }

    /// Takes back a copy that the driver has finished later.
    pub(crate) fn handle_transfer(&mut self, device: DeviceId, id: TransferId, part: Transfer) {
        let now = self.devices.now;
        if let Some(whole) = self.copies.handle_transfer((device, id), part, now) {
            self.devices.wake(device).handle_transfer(id, whole);
        }
    }

    /// Shows a finding on the timelines, and in the captures of these runs.
    pub(crate) fn mark_finding(&mut self, runs: &[RunId], kind: FindingKind, count: u64) {
        let (now, name) = (self.devices.now, kind.name());
        self.timelines.add_mark(now, true, name, count);
        let note = Captured::Note(CaptureNote::Finding(name.into()));
        self.captures.add(|run| runs.contains(&run), note);
    }

    /// Forgets QPs that have been destroyed.
    pub(crate) fn forget_qps(&mut self, device: DeviceId, qpns: &[Qpn], mads: &dyn MadParties) {
        for &qpn in qpns {
            if let Some(ack) = self.faults.rescue_last_ack((device, qpn), &mut self.rules) {
                self.devices.wake(device).send_packet(ack);
            }
        }
        self.forward_from(device, mads);
        for &qpn in qpns {
            self.rules.set_cm_port((device, qpn), None);
            self.gate.forget_qp((device, qpn));
        }
    }

    /// Whether nothing is left of any client.
    pub(crate) fn is_unused(&self) -> bool {
        self.devices.ids().all(|id| self.devices[id].is_unused())
            && self.gate.is_empty()
            && self.copies.is_empty()
            && self.rules.knows_nobody()
            && self.faults.is_empty()
            && self.network.udp_by_client.is_empty()
    }
}
