//! RoCEv2 over UDP sockets.
//!
//! A public address has a socket on port 4791. Every other address of the fabric gets a private
//! socket on loopback when it is first used, and its port tells the receiver who is meant. So
//! `--wire udp` needs no interface with those addresses, and no IPv6.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::Context;
use ipnet::IpNet;
use rustc_hash::FxHashMap;
use softhca_fault::action::Damage;
use softhca_hca::Route;
use softhca_types::{FabricConfig, Gid, Wire};
use softhca_wire::{Envelope, Packet, ParseError, ROCE_PORT, icrc};

use super::socket::Endpoint;
use crate::io::{Backend, Incoming, MAX_BATCH, Outgoing, Token};

/// What one send can hold.
const MAX_SEGMENTS: u16 = 64;
const MAX_SEND: usize = 65_000;

/// What the kernel charges a socket's buffer for a datagram beyond its bytes, at most.
const OVERHEAD: usize = 1024;

/// The most that is sent before it is received, so that it is still in the cache then.
const MAX_UNRECEIVED: usize = 384 * 1024;

/// Loopback nearly always delivers during the send, so private sockets are not watched, which
/// would cost a wake-up for each datagram. What is late is looked for at this interval, and after
/// this many looks a firewall has eaten it.
const PATIENCE: Duration = Duration::from_micros(200);
const LOOKS: u32 = 500;

/// A datagram that one of our sockets has accepted.
pub(super) struct Arrival {
    pub(super) route: Route,
    pub(super) packet: Result<Packet, ParseError>,
}

struct Queued {
    route: Route,
    packet: Packet,
    is_local: bool,
    damage: Option<Damage>,
}

pub(super) struct Udp {
    /// By the number in their token.
    endpoints: FxHashMap<u32, Endpoint>,
    last_number: u32,
    public: FxHashMap<Gid, u32>,
    private: FxHashMap<Gid, u32>,
    /// The address that each of our sockets stands for.
    ours: FxHashMap<SocketAddr, Gid>,
    allow: Vec<IpNet>,
    queue: VecDeque<Queued>,
    /// The sockets that are not drained.
    readable: Vec<u32>,
    /// What has been sent to our own sockets and not received, in bytes. Holding it below their
    /// buffers' size is what makes the wire lossless.
    unreceived: usize,
    /// How often that has been looked for in vain.
    looks: u32,
    /// Whether a fault has ever damaged a packet.
    has_damaged: bool,
    /// The smallest receive buffer.
    buffer: usize,
    sends: Vec<Outgoing>,
    spare_buffers: Vec<Vec<u8>>,
    receives: Vec<Incoming>,
    arrivals: VecDeque<Arrival>,
}

impl Udp {
    pub(super) fn new(
        config: &FabricConfig,
        allow: Vec<IpNet>,
        backend: &mut dyn Backend,
    ) -> anyhow::Result<Self> {
        let mut udp = Self {
            endpoints: FxHashMap::default(),
            last_number: 0,
            public: FxHashMap::default(),
            private: FxHashMap::default(),
            ours: FxHashMap::default(),
            allow,
            queue: VecDeque::new(),
            readable: Vec::new(),
            unreceived: 0,
            looks: 0,
            has_damaged: false,
            buffer: usize::MAX,
            sends: Vec::new(),
            spare_buffers: Vec::new(),
            receives: Vec::new(),
            arrivals: VecDeque::new(),
        };
        for ip in config
            .devices
            .iter()
            .flat_map(|device| &device.public_addresses)
        {
            let address = SocketAddr::new(*ip, ROCE_PORT);
            udp.open(backend, address, Gid::from(*ip), true)
                .with_context(|| format!("cannot bind UDP {address}"))?;
        }
        if config.wire == Wire::Udp
            && let Some(gid) = config
                .devices
                .first()
                .and_then(|device| device.gids.first())
        {
            udp.private(backend, *gid)
                .context("--wire udp needs 127.0.0.1; is the loopback interface up?")?;
        }
        Ok(udp)
    }

    fn open(
        &mut self,
        backend: &mut dyn Backend,
        address: SocketAddr,
        gid: Gid,
        is_public: bool,
    ) -> io::Result<u32> {
        let endpoint = Endpoint::bind(address, gid, is_public)?;
        self.last_number += 1;
        if is_public {
            backend.watch(endpoint.fd.clone(), Token::Socket(self.last_number))?;
        }
        self.buffer = self.buffer.min(endpoint.buffer);
        self.ours.insert(endpoint.bound, gid);
        self.endpoints.insert(self.last_number, endpoint);
        let table = if is_public {
            &mut self.public
        } else {
            &mut self.private
        };
        table.insert(gid, self.last_number);
        Ok(self.last_number)
    }

    fn private(&mut self, backend: &mut dyn Backend, gid: Gid) -> io::Result<u32> {
        match self.private.get(&gid) {
            Some(number) => Ok(*number),
            None => self.open(backend, (Ipv4Addr::LOCALHOST, 0).into(), gid, false),
        }
    }

    pub(super) fn close_private(&mut self, unused: impl Fn(Gid) -> bool) {
        for (_, number) in self.private.extract_if(|gid, _| unused(*gid)) {
            self.readable.retain(|readable| *readable != number);
            if let Some(endpoint) = self.endpoints.remove(&number) {
                self.ours.remove(&endpoint.bound);
            }
        }
    }

    pub(super) fn is_public(&self, gid: Gid) -> bool {
        self.public.contains_key(&gid)
    }

    /// The peer's buffer is taken to be like ours. It must hold our requests, the responses to
    /// its own, and the kernel's overhead.
    pub(super) fn remote_window(&self) -> u32 {
        (self.buffer / (3 * (4096 + OVERHEAD))).clamp(8, 256) as u32
    }

    #[inline]
    pub(super) fn is_flushed(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    fn may_send(&self) -> bool {
        self.unreceived
            < (self.buffer / 2)
                .saturating_sub(MAX_SEND)
                .clamp(1, MAX_UNRECEIVED)
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.readable.is_empty() || !self.queue.is_empty() && self.may_send()
    }

    #[inline]
    pub(super) fn expects_arrivals(&self) -> bool {
        !self.public.is_empty()
    }

    pub(super) fn patience(&self) -> Option<Duration> {
        (self.unreceived > 0).then_some(PATIENCE)
    }

    pub(super) fn handle_stall(&mut self) {
        self.looks += 1;
        if self.looks >= LOOKS {
            (self.unreceived, self.looks) = (0, 0);
        }
    }

    #[inline]
    pub(super) fn look_for_late(&mut self) {
        if self.unreceived > 0 && self.readable.is_empty() {
            for number in self.private.values().copied().collect::<Vec<_>>() {
                self.expect(number, 1);
            }
        }
    }

    #[inline]
    pub(super) fn queue(&mut self, route: Route, packet: Packet, is_local: bool) {
        self.queue.push_back(Queued {
            route,
            packet,
            is_local,
            damage: None,
        });
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Has the packet at this place in the queue, if there is one, leave with a flipped bit.
    pub(super) fn damage(&mut self, place: usize, damage: Damage) {
        self.has_damaged = true;
        if let Some(queued) = self.queue.get_mut(place) {
            queued.damage = Some(damage);
        }
    }

    #[inline]
    pub(super) fn next_arrival(&mut self) -> Option<Arrival> {
        self.arrivals.pop_front()
    }

    pub(super) fn handle_readable(&mut self, number: u32) {
        self.expect(number, 2);
    }

    fn expect(&mut self, number: u32, receives: usize) {
        if let Some(endpoint) = self.endpoints.get_mut(&number) {
            if endpoint.expected == 0 {
                self.readable.push(number);
            }
            endpoint.expected += receives;
        }
    }

    /// Sends a batch and receives one. Returns whether anything moved.
    pub(super) fn exchange(&mut self, backend: &mut dyn Backend) -> io::Result<bool> {
        while self.sends.len() < MAX_BATCH && self.may_send() && self.prepare_send(backend) {}
        let mut shares = smallvec::SmallVec::<[(u32, usize); 4]>::new();
        let mut used = 0;
        while used < MAX_BATCH && !self.readable.is_empty() {
            let number = self.readable.remove(0);
            let Some(endpoint) = self.endpoints.get_mut(&number) else {
                continue;
            };
            let count = std::mem::take(&mut endpoint.expected).min(MAX_BATCH - used);
            self.receives
                .resize_with(self.receives.len().max(used + count), Incoming::new);
            self.receives[used..used + count]
                .iter_mut()
                .for_each(|receive| receive.fd = endpoint.fd.as_raw_fd());
            shares.push((number, count));
            used += count;
        }
        backend.exchange(&mut self.sends, &mut self.receives[..used])?;

        let sent = !self.sends.is_empty();
        while let Some(send) = self.sends.pop() {
            self.finish_send(send);
        }
        let mut first = 0;
        for (number, count) in shares {
            let indexes = first..first + count;
            first += count;
            let filled = indexes.filter(|index| self.accept(number, *index)).count();
            // A socket is drained only once a receive has found nothing, or all of ours is back.
            let is_public = self
                .endpoints
                .get(&number)
                .is_some_and(|endpoint| endpoint.is_public);
            if filled == count && (is_public || self.unreceived > 0) {
                self.expect(number, (2 * count).min(8));
            }
        }
        Ok(sent || !self.arrivals.is_empty())
    }

    /// The socket to send from, and the address and own socket to send to.
    fn resolve(
        &mut self,
        backend: &mut dyn Backend,
        route: &Route,
        is_local: bool,
    ) -> io::Result<(u32, SocketAddr, Option<u32>)> {
        let (from, to) = (
            self.public.get(&route.src).copied(),
            self.public.get(&route.dst).copied(),
        );
        let (from, to) = match (from, to) {
            (Some(from), _) if !is_local => {
                return Ok((from, SocketAddr::new(route.dst.ip(), ROCE_PORT), None));
            }
            (Some(from), Some(to)) if route.src.is_ipv4() == route.dst.is_ipv4() => (from, to),
            _ => (
                self.private(backend, route.src)?,
                self.private(backend, route.dst)?,
            ),
        };
        Ok((from, self.endpoints[&to].bound, Some(to)))
    }

    /// Turns the packets at the head of the queue into one send. Returns false if there are none.
    fn prepare_send(&mut self, backend: &mut dyn Backend) -> bool {
        let Some(&Queued {
            route,
            ref packet,
            is_local,
            ..
        }) = self.queue.front()
        else {
            return false;
        };
        let segment = packet.wire_len();
        let (from, to, receiver) = match self.resolve(backend, &route, is_local) {
            Ok(resolved) => resolved,
            Err(error) => {
                tracing::warn!(
                    "lost a packet from {} to {}: cannot open a socket: {error}",
                    route.src,
                    route.dst
                );
                return self.queue.pop_front().is_some();
            }
        };
        let from = &self.endpoints[&from];
        let mut send = Outgoing::new(
            from.fd.clone(),
            to,
            self.spare_buffers.pop().unwrap_or_default(),
            segment,
        );
        (send.traffic_class, send.hop_limit) = (route.traffic_class, route.hop_limit);
        let mut envelope = envelope(from.bound, to);
        // The kernel numbers the datagrams of one send from 0. Only the last may be shorter.
        while let Some(next) = self.queue.pop_front_if(|next| {
            let length = next.packet.wire_len();
            next.route == route
                && length <= segment
                && (envelope.ip_id == 0 || send.bytes.len() + length <= MAX_SEND)
        }) {
            let payload = send.bytes.len() + next.packet.headers.opcode.header_len();
            next.packet.emit(&envelope, &mut send.bytes);
            if let Some(damage) = next.damage {
                damage.inflict(&mut send.bytes[payload..]);
            }
            envelope.ip_id += 1;
            if !from.segments
                || envelope.ip_id == MAX_SEGMENTS
                || !send.bytes.len().is_multiple_of(segment)
            {
                break;
            }
        }
        if let Some(receiver) = receiver {
            self.unreceived += send.bytes.len() + OVERHEAD;
            self.expect(receiver, 1);
        }
        self.sends.push(send);
        true
    }

    fn finish_send(&mut self, mut send: Outgoing) {
        if let (Some(error), Some(to)) = (&send.error, send.to.as_socket()) {
            if self.ours.contains_key(&to) {
                self.unreceived = self.unreceived.saturating_sub(send.bytes.len() + OVERHEAD);
            }
            // An interface without checksum offload refuses segmented sends.
            if error.raw_os_error() == Some(libc::EIO) {
                let from = self
                    .endpoints
                    .values_mut()
                    .filter(|endpoint| endpoint.fd.as_raw_fd() == send.socket.as_raw_fd());
                from.for_each(|endpoint| endpoint.segments = false);
            }
            tracing::info!("lost packets to {to}: {error}");
        }
        send.bytes.clear();
        self.spare_buffers.push(send.bytes);
    }

    /// Checks and parses what a receive brought. Returns whether it brought anything.
    fn accept(&mut self, number: u32, index: usize) -> bool {
        if !self.receives[index].is_filled() {
            return false;
        }
        let (Some(mut received), Some(endpoint)) =
            (self.receives[index].take(), self.endpoints.get(&number))
        else {
            return true;
        };
        let sender = received.from.ip();
        // Between private sockets only a fault can change a bit.
        let is_intact = !endpoint.is_public && !self.has_damaged;
        let src = match self.ours.get(&received.from) {
            Some(gid) => {
                self.unreceived = self
                    .unreceived
                    .saturating_sub(received.bytes.len() + OVERHEAD);
                self.looks = 0;
                *gid
            }
            None if endpoint.is_public
                && (self.allow.is_empty()
                    || self.allow.iter().any(|net| net.contains(&sender))) =>
            {
                sender.into()
            }
            None => {
                tracing::debug!(
                    "ignored a datagram from {}, which is not allowed",
                    received.from
                );
                return true;
            }
        };
        let (traffic_class, hop_limit) = (received.traffic_class, received.hop_limit);
        let route = Route {
            traffic_class,
            hop_limit,
            ..Route::new(src, endpoint.gid)
        };
        let mut envelope = envelope(received.from, endpoint.bound);
        loop {
            let datagram = received
                .bytes
                .split_to(received.segment.max(1).min(received.bytes.len()));
            let checked = if is_intact {
                Ok(0)
            } else {
                icrc::verify(&envelope, &datagram)
            };
            envelope.ip_id = checked.unwrap_or(envelope.ip_id).wrapping_add(1);
            self.arrivals.push_back(Arrival {
                route,
                packet: checked.and_then(|_| Packet::parse(datagram)),
            });
            if received.bytes.is_empty() {
                return true;
            }
        }
    }
}

/// The headers that the ICRC covers: those on the socket, whatever addresses they stand for.
fn envelope(from: SocketAddr, to: SocketAddr) -> Envelope {
    Envelope {
        src_port: from.port(),
        dst_port: to.port(),
        ..Envelope::new(from.ip(), to.ip())
    }
}
