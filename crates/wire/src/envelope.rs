//! The IP and UDP headers around a packet, and the GRH that a UD receiver sees in their place.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytes::{Buf, BufMut};
use softhca_types::Gid;

use crate::ParseError;
use crate::error::require;

/// The UDP port of RoCEv2.
pub const ROCE_PORT: u16 = 4791;

/// The length of the global route header at the start of every UD receive buffer.
pub const GRH_LEN: usize = 40;

pub(crate) const IPV4_LEN: usize = 20;
pub(crate) const IPV6_LEN: usize = 40;
pub(crate) const UDP_LEN: usize = 8;

const PROTOCOL_UDP: u8 = 17;
/// The next header of a GRH on an InfiniBand link: a BTH.
const PROTOCOL_IBA: u8 = 0x1b;
const DONT_FRAGMENT: u16 = 0x4000;

/// The outer headers. They are IPv4 when both addresses are, and IPv6 otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The sender.
    pub src: IpAddr,
    /// The receiver or multicast group.
    pub dst: IpAddr,
    /// Spreads flows over paths. Nothing is sent back to it.
    pub src_port: u16,
    /// [`ROCE_PORT`], except within one daemon.
    pub dst_port: u16,
    /// The IPv4 identification, which the ICRC covers.
    pub ip_id: u16,
    /// The IPv6 traffic class or IPv4 type of service.
    pub traffic_class: u8,
    /// 20 bits, on IPv6 only.
    pub flow_label: u32,
    /// The IPv6 hop limit or IPv4 time to live.
    pub hop_limit: u8,
}

impl Envelope {
    /// From and to the RoCEv2 port, with the usual hop limit.
    pub const fn new(src: IpAddr, dst: IpAddr) -> Self {
        Self {
            src,
            dst,
            src_port: ROCE_PORT,
            dst_port: ROCE_PORT,
            ip_id: 0,
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 64,
        }
    }

    /// Whether the IP header is IPv4.
    pub const fn is_ipv4(&self) -> bool {
        self.src.is_ipv4() && self.dst.is_ipv4()
    }

    /// The length of the IP and UDP headers.
    pub const fn wire_len(&self) -> usize {
        UDP_LEN + if self.is_ipv4() { IPV4_LEN } else { IPV6_LEN }
    }

    /// The GRH of a RoCEv2 receive: the IPv6 header, or 20 zeros and the IPv4 header.
    /// `packet_len` is [`Packet::wire_len`](crate::Packet::wire_len).
    pub fn grh(&self, packet_len: usize) -> [u8; GRH_LEN] {
        let mut grh = [0; GRH_LEN];
        let start = GRH_LEN + UDP_LEN - self.wire_len();
        self.put_ip(UDP_LEN + packet_len, &mut grh[start..]);
        grh
    }

    /// The GRH of a receive on an InfiniBand link, which holds whole GIDs whatever they look like.
    pub fn infiniband_grh(&self, packet_len: usize) -> [u8; GRH_LEN] {
        let mut grh = [0; GRH_LEN];
        self.put_ipv6(PROTOCOL_IBA, packet_len, &mut grh);
        grh
    }

    /// Reads either kind of GRH. It holds no ports, so both are [`ROCE_PORT`].
    pub fn from_grh(grh: &[u8; GRH_LEN]) -> Result<Self, ParseError> {
        // Adapters leave the bytes before an IPv4 header undefined, so they may look like IPv6.
        let tail = &grh[GRH_LEN - IPV4_LEN..];
        match Self::parse_ipv4(tail) {
            Err(_) if grh[0] >> 4 == 6 => Self::parse_ipv6(grh),
            ipv4 => ipv4,
        }
        .map(|header| header.envelope)
    }

    /// Writes [`Self::wire_len`] bytes. The UDP checksum is 0, as RoCEv2 asks.
    #[inline]
    pub(crate) fn put(&self, packet_len: usize, out: &mut [u8]) {
        let (ip, mut udp) = out.split_at_mut(self.wire_len() - UDP_LEN);
        self.put_ip(UDP_LEN + packet_len, ip);
        udp.put_u16(self.src_port);
        udp.put_u16(self.dst_port);
        udp.put_u16((UDP_LEN + packet_len) as u16);
        udp.put_u16(0);
    }

    #[inline]
    fn put_ip(&self, payload_len: usize, out: &mut [u8]) {
        let (IpAddr::V4(src), IpAddr::V4(dst)) = (self.src, self.dst) else {
            return self.put_ipv6(PROTOCOL_UDP, payload_len, out);
        };
        let mut rest = &mut *out;
        rest.put_slice(&[0x45, self.traffic_class]);
        rest.put_u16((IPV4_LEN + payload_len) as u16);
        rest.put_u16(self.ip_id);
        rest.put_u16(DONT_FRAGMENT);
        rest.put_slice(&[self.hop_limit, PROTOCOL_UDP, 0, 0]);
        rest.put_slice(&src.octets());
        rest.put_slice(&dst.octets());
        let checksum = ipv4_checksum(&out[..IPV4_LEN]);
        out[10..12].copy_from_slice(&checksum.to_be_bytes());
    }

    #[inline]
    fn put_ipv6(&self, next_header: u8, payload_len: usize, mut out: &mut [u8]) {
        out.put_u32(6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff);
        out.put_u16(payload_len as u16);
        out.put_slice(&[next_header, self.hop_limit]);
        out.put_slice(&Gid::from(self.src).octets());
        out.put_slice(&Gid::from(self.dst).octets());
    }

    /// Reads an IP datagram that holds UDP, and returns the UDP payload too.
    pub(crate) fn parse(datagram: &[u8]) -> Result<(Self, &[u8]), ParseError> {
        let (header, header_len) = match datagram.first().map(|byte| byte >> 4) {
            Some(6) => (Self::parse_ipv6(datagram)?, IPV6_LEN),
            _ => (Self::parse_ipv4(datagram)?, IPV4_LEN),
        };
        if header.protocol != PROTOCOL_UDP {
            return Err(ParseError::unsupported("IP protocol", header.protocol));
        }
        let udp = &datagram[header_len..];
        require("a UDP header", UDP_LEN, udp)?;
        let mut fields = udp;
        let envelope = Self {
            src_port: fields.get_u16(),
            dst_port: fields.get_u16(),
            ..header.envelope
        };
        let len = fields.get_u16();
        require("this UDP datagram", len.into(), udp)?;
        match udp.get(UDP_LEN..len.into()) {
            Some(payload) => Ok((envelope, payload)),
            None => Err(ParseError::unsupported("UDP length", len)),
        }
    }

    fn parse_ipv4(mut bytes: &[u8]) -> Result<IpHeader, ParseError> {
        require("an IPv4 header", IPV4_LEN, bytes)?;
        if bytes[0] != 0x45 {
            return Err(ParseError::unsupported(
                "IP version and header length",
                bytes[0],
            ));
        }
        if ipv4_checksum(&bytes[..IPV4_LEN]) != 0 {
            return Err(ParseError::Ipv4Checksum);
        }
        let [_, traffic_class, _, _] = bytes.get_u32().to_be_bytes();
        let ip_id = bytes.get_u16();
        let [_, _, hop_limit, protocol] = bytes.get_u32().to_be_bytes();
        bytes.advance(2);
        let mut address = || Ipv4Addr::from(bytes.get_u32()).into();
        let envelope = Self {
            ip_id,
            traffic_class,
            hop_limit,
            ..Self::new(address(), address())
        };
        Ok(IpHeader { envelope, protocol })
    }

    fn parse_ipv6(mut bytes: &[u8]) -> Result<IpHeader, ParseError> {
        require("an IPv6 header", IPV6_LEN, bytes)?;
        let first = bytes.get_u32();
        let [_, _, protocol, hop_limit] = bytes.get_u32().to_be_bytes();
        let mut address = || Ipv6Addr::from(bytes.get_u128()).to_canonical();
        let envelope = Self {
            traffic_class: (first >> 20) as u8,
            flow_label: first & 0xf_ffff,
            hop_limit,
            ..Self::new(address(), address())
        };
        Ok(IpHeader { envelope, protocol })
    }
}

struct IpHeader {
    envelope: Envelope,
    protocol: u8,
}

/// RFC 1071. Over a header that holds its checksum, the result is 0.
#[inline]
fn ipv4_checksum(header: &[u8]) -> u16 {
    let words = header.as_chunks().0.iter();
    let sum: u32 = words.map(|&word| u32::from(u16::from_be_bytes(word))).sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    !((sum + (sum >> 16)) as u16)
}
