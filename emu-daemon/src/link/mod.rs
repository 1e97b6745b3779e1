//! The link: takes each packet from the device that sends it to the one that it is for.

mod late_ack;
mod socket;
mod sockets;
mod udp;

use std::io;

use ipnet::IpNet;
use late_ack::LateAck;
use rustc_hash::FxHashMap;
pub(crate) use socket::{WANTED_BUFFER, try_socket};
use sockets::Sockets;
use softhca_fault::action::Damage;
use softhca_hca::{Device, Instant, Origin, Route, Train, Transmit, gid_of_lid, lid_of_gid};
use softhca_types::{Cause, ClientId, DeviceId, FabricConfig, Gid, LinkLayer, Wire};
use softhca_wire::Packet;
use udp::{Arrival, Udp};

use crate::io::Backend;

pub(crate) struct Link {
    wire: Wire,
    owners: Owners,
    udp: Udp,
    late_ack: LateAck,
    /// With this, packets from other hosts wait here for the fault rules and captures.
    diverted: Option<Vec<(Route, Packet)>>,
    /// Packets that crossed a socket, by sending device and by sending process.
    udp_by_device: Vec<u64>,
    udp_by_client: FxHashMap<ClientId, u64>,
}

/// The device behind each address of the fabric.
struct Owners {
    table: FxHashMap<Gid, DeviceId>,
    /// The last lookup. Packets come in runs.
    recent: (Gid, Option<DeviceId>),
}

impl Owners {
    #[inline]
    fn of(&mut self, gid: Gid) -> Option<DeviceId> {
        if self.recent.0 != gid {
            self.recent = (gid, self.table.get(&gid).copied());
        }
        self.recent.1
    }

    #[inline]
    fn deliver(&mut self, route: &Route, packet: Packet, devices: &mut [Device]) {
        match self.of(route.dst) {
            Some(owner) => devices[usize::from(owner.0)].handle_packet(route, packet),
            None => {
                for device in devices
                    .iter_mut()
                    .filter(|device| device.is_member(route.dst))
                {
                    device.handle_packet(route, packet.clone());
                }
            }
        }
    }
}

impl Link {
    pub(crate) fn new(
        config: &FabricConfig,
        allow: Vec<IpNet>,
        backend: &mut dyn Backend,
    ) -> anyhow::Result<Self> {
        let mut owners = FxHashMap::default();
        for (id, device) in (0..).map(DeviceId).zip(&config.devices) {
            let lid = (device.link_layer == LinkLayer::InfiniBand).then(|| gid_of_lid(device.lid));
            owners.extend(device.gids.iter().copied().chain(lid).map(|gid| (gid, id)));
        }
        owners.remove(&Gid::ZERO);
        Ok(Self {
            wire: config.wire,
            owners: Owners {
                table: owners,
                recent: (Gid::ZERO, None),
            },
            udp: Udp::new(Sockets::new(config, allow, backend)?),
            late_ack: LateAck::default(),
            diverted: None,
            udp_by_device: vec![0; config.devices.len()],
            udp_by_client: FxHashMap::default(),
        })
    }

    /// The device that has this address.
    #[inline]
    pub(crate) fn owner(&mut self, gid: Gid) -> Option<DeviceId> {
        self.owners.of(gid)
    }

    /// How many packets may be in flight to one address of another daemon or host.
    pub(crate) fn remote_window(&self) -> u32 {
        self.udp.remote_window()
    }

    /// Whether devices may start sending more.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.udp.is_flushed()
    }

    /// Sends the packets of a train, together if they stay in memory.
    #[inline]
    pub(crate) fn send_train(&mut self, from: DeviceId, train: Train, devices: &mut [Device]) {
        match self.owner(train.whole.route.dst) {
            Some(owner) if self.wire == Wire::Auto => {
                devices[usize::from(owner.0)].handle_train(train)
            }
            Some(_) => {
                self.count_udp(from, &train.whole.origin, train.count());
                self.late_ack
                    .pass(train, |train| self.udp.queue(train, true, None));
            }
            None => (train.packets()).for_each(|transmit| self.send(from, transmit, devices)),
        }
    }

    /// Sends a packet of device `from`.
    #[inline]
    pub(crate) fn send(&mut self, from: DeviceId, transmit: Transmit, devices: &mut [Device]) {
        self.send_with(from, transmit, None, devices);
    }

    #[inline]
    fn send_with(
        &mut self,
        from: DeviceId,
        transmit: Transmit,
        damage: Option<Damage>,
        devices: &mut [Device],
    ) {
        let route = transmit.route;
        let dst = route.dst;
        let is_local = self.owner(dst).is_some()
            || dst.is_multicast() && devices.iter().any(|device| device.is_member(dst));
        let cause = match lid_of_gid(dst) {
            _ if is_local && self.wire == Wire::Auto => {
                return self.deliver(&route, transmit.packet, devices);
            }
            Some(lid) if !is_local => Cause::NoSuchLid { lid },
            None if !is_local && dst.is_multicast() => Cause::NoGroupMember { gid: dst },
            None if !is_local && !self.udp.sockets.is_public(route.src) => {
                Cause::NoRoute { gid: dst }
            }
            _ => {
                self.count_udp(from, &transmit.origin, 1);
                self.release_ack();
                return self.udp.queue(transmit.into(), is_local, damage);
            }
        };
        devices[usize::from(from.0)].drop_packet(&route, &transmit.packet, cause);
    }

    /// Queues the ACK that waits for company, and returns whether there was one.
    pub(crate) fn release_ack(&mut self) -> bool {
        let ack = self.late_ack.take();
        ack.map(|ack| self.udp.queue(ack, true, None)).is_some()
    }

    #[inline]
    pub(crate) fn handle_time(&mut self, now: Instant) {
        if self.late_ack.is_due(now) {
            self.release_ack();
        }
    }

    fn count_udp(&mut self, from: DeviceId, origin: &Origin, packets: u32) {
        self.udp_by_device[usize::from(from.0)] += u64::from(packets);
        if let Some(qp) = origin.qp {
            *self.udp_by_client.entry(qp.client).or_default() += u64::from(packets);
        }
    }

    /// Like [`Self::send`], with a bit flipped after the ICRC has been computed.
    pub(crate) fn send_damaged(
        &mut self,
        from: DeviceId,
        transmit: Transmit,
        damage: Damage,
        devices: &mut [Device],
    ) {
        let dst = transmit.route.dst;
        if self.wire == Wire::Auto && (self.owner(dst).is_some() || dst.is_multicast()) {
            return self.deliver_damaged(&transmit, devices);
        }
        self.send_with(from, transmit, Some(damage), devices);
    }

    /// A packet in memory has no ICRC, and needs none: a CRC catches every single flipped bit.
    pub(crate) fn deliver_damaged(
        &mut self,
        Transmit { route, packet, .. }: &Transmit,
        devices: &mut [Device],
    ) {
        if let Some(owner) = self.owner(route.dst) {
            devices[usize::from(owner.0)].drop_packet(route, packet, Cause::BadIcrc);
        }
    }

    /// Chooses whether packets from other hosts wait for [`Self::take_diverted`].
    pub(crate) fn divert(&mut self, divert: bool) {
        self.diverted = divert.then(|| self.take_diverted());
    }

    pub(crate) fn take_diverted(&mut self) -> Vec<(Route, Packet)> {
        self.diverted
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    /// Hands a packet to the device, or the devices, that it is for.
    #[inline]
    pub(crate) fn deliver(&mut self, route: &Route, packet: Packet, devices: &mut [Device]) {
        self.owners.deliver(route, packet, devices);
    }

    /// Moves packets through the sockets, and returns whether any moved.
    #[inline]
    pub(crate) fn exchange(
        &mut self,
        backend: &mut dyn Backend,
        devices: &mut [Device],
    ) -> io::Result<bool> {
        if !self.udp.has_work() {
            return Ok(false);
        }
        let (owners, diverted) = (&mut self.owners, &mut self.diverted);
        self.udp
            .exchange(backend, |arrival| match (arrival, &mut *diverted) {
                (Arrival::Intact(train), _) => match owners.of(train.whole.route.dst) {
                    Some(owner) if !devices[usize::from(owner.0)].has_faults() => {
                        devices[usize::from(owner.0)].handle_train(train)
                    }
                    _ => (train.packets())
                        .for_each(|sent| owners.deliver(&sent.route, sent.packet, devices)),
                },
                (Arrival::Checked(route, Ok(packet)), Some(diverted))
                    if !owners.table.contains_key(&route.src) =>
                {
                    diverted.push((route, packet))
                }
                (Arrival::Checked(route, Ok(packet)), _) => owners.deliver(&route, packet, devices),
                (Arrival::Checked(Route { src, dst, .. }, Err(error)), _) => {
                    tracing::info!("dropped a datagram from {src} to {dst}: {error}");
                    if let Some(owner) = owners.of(dst) {
                        devices[usize::from(owner.0)].count_damaged();
                    }
                }
            })
    }

    /// The backend has news for a socket.
    pub(crate) fn handle_readable(&mut self, socket: u32) {
        self.udp.handle_readable(socket);
    }

    /// Whether other daemons and hosts can send to us.
    #[inline]
    pub(crate) fn expects_arrivals(&self) -> bool {
        self.udp.sockets.any_is_public()
    }

    /// Whether [`Self::exchange`] has something to do, now or in a moment.
    pub(crate) fn has_work(&self) -> bool {
        self.udp.has_work() || self.late_ack.is_waiting()
    }

    /// How long the data plane may sleep before it calls [`Self::handle_stall`].
    pub(crate) fn patience(&self) -> Option<std::time::Duration> {
        self.udp.patience()
    }

    /// Nothing has arrived for the whole of [`Self::patience`].
    pub(crate) fn handle_stall(&mut self) {
        self.udp.handle_stall();
    }

    /// Makes the next exchange look for packets of our own that loopback has delayed.
    #[inline]
    pub(crate) fn look_for_late(&mut self) {
        self.udp.look_for_late();
    }

    /// Closes the sockets of multicast groups that have no member any more.
    pub(crate) fn prune_groups(&mut self, devices: &[Device]) {
        self.udp.sockets.close_private(|gid| {
            gid.is_multicast() && !devices.iter().any(|device| device.is_member(gid))
        });
    }

    pub(crate) fn udp_packets_of_device(&self, device: DeviceId) -> u64 {
        self.udp_by_device[usize::from(device.0)]
    }

    pub(crate) fn udp_packets_of_client(&self, client: ClientId) -> u64 {
        self.udp_by_client.get(&client).copied().unwrap_or(0)
    }

    /// Forgets a process, and returns its count.
    pub(crate) fn remove_client(&mut self, client: ClientId) -> u64 {
        self.udp_by_client.remove(&client).unwrap_or(0)
    }
}
