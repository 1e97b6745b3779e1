//! Ethernet frames, as capture files hold them.

use std::net::IpAddr;

use bytes::{Buf, BufMut};

use crate::error::require;
use crate::{Envelope, ParseError};

const ETHERNET_LEN: usize = 14;
const ETHERTYPE_IPV4: u16 = 0x0800;
const ETHERTYPE_IPV6: u16 = 0x86dd;

/// A UDP datagram on Ethernet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The receiver's MAC address.
    pub dst_mac: [u8; 6],
    /// The sender's MAC address.
    pub src_mac: [u8; 6],
    /// The IP and UDP headers.
    pub envelope: Envelope,
    /// The UDP payload, as [`Packet::emit`](crate::Packet::emit) writes it.
    pub datagram: &'a [u8],
}

impl<'a> Frame<'a> {
    /// A frame whose MAC addresses are made from the IP addresses.
    pub fn new(envelope: Envelope, datagram: &'a [u8]) -> Self {
        Self {
            dst_mac: mac_for(envelope.dst),
            src_mac: mac_for(envelope.src),
            envelope,
            datagram,
        }
    }

    /// Reads a frame without a VLAN tag or IP options. Bytes after the datagram are ignored.
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, ParseError> {
        require("an Ethernet header", ETHERNET_LEN, bytes)?;
        let (mut dst_mac, mut src_mac) = ([0; 6], [0; 6]);
        bytes.copy_to_slice(&mut dst_mac);
        bytes.copy_to_slice(&mut src_mac);
        let (envelope, datagram) = match bytes.get_u16() {
            ETHERTYPE_IPV4 | ETHERTYPE_IPV6 => Envelope::parse(bytes)?,
            other => return Err(ParseError::unsupported("EtherType", other)),
        };
        Ok(Self {
            dst_mac,
            src_mac,
            envelope,
            datagram,
        })
    }

    /// Appends the frame, without a frame check sequence.
    pub fn emit(&self, out: &mut Vec<u8>) {
        out.put_slice(&self.dst_mac);
        out.put_slice(&self.src_mac);
        out.put_u16(match self.envelope.is_ipv4() {
            true => ETHERTYPE_IPV4,
            false => ETHERTYPE_IPV6,
        });
        let start = out.len();
        out.resize(start + self.envelope.wire_len(), 0);
        self.envelope.put(self.datagram.len(), &mut out[start..]);
        out.put_slice(self.datagram);
    }
}

/// The standard address of a group (RFC 1112, RFC 2464), or a locally administered one.
fn mac_for(ip: IpAddr) -> [u8; 6] {
    let [.., a, b, c, d] = softhca_types::Gid::from(ip).octets();
    match (ip.is_multicast(), ip.is_ipv4()) {
        (true, true) => [0x01, 0x00, 0x5e, b & 0x7f, c, d],
        (true, false) => [0x33, 0x33, a, b, c, d],
        (false, _) => [0x02, 0x00, a, b, c, d],
    }
}
