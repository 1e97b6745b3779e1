//! The management datagrams of the connection manager (IBA volume 1, chapter 12), and the IP
//! addressing header that `rdma_cm` puts in their private data (annex A11).
//!
//! Each message is a table of the fields that softhca uses. The others, such as the alternate
//! path, are sent as zero and ignored on receipt.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytes::{Buf, BufMut};
use softhca_types::{Gid, Lid, Psn, Qpn};

use crate::ParseError;
use crate::error::require;

/// The length of every MAD.
pub const MAD_LEN: usize = 256;

const HEADER_LEN: usize = 24;

/// The first four bytes of every connection management MAD.
const PREAMBLE: [(&str, u8); 4] = [
    ("MAD base version", 1),
    ("management class", 0x07),
    ("CM class version", 2),
    ("MAD method", 0x03),
];

/// A connection management datagram: the payload of a UD SEND to QP 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mad {
    /// An answer repeats that of its request.
    pub transaction_id: u64,
    /// The attribute.
    pub message: Message,
}

impl Mad {
    /// Reads a packet's payload.
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        require("a management datagram", MAD_LEN, bytes)?;
        for (&found, (field, expected)) in bytes.iter().zip(PREAMBLE) {
            if found != expected {
                return Err(ParseError::unsupported(field, found));
            }
        }
        let mut header = &bytes[8..];
        Ok(Self {
            transaction_id: header.get_u64(),
            message: Message::read(header.get_u16(), &bytes[HEADER_LEN..])?,
        })
    }

    /// The payload to send.
    pub fn emit(&self) -> [u8; MAD_LEN] {
        let mut bytes = [0; MAD_LEN];
        let (mut header, data) = bytes.split_at_mut(HEADER_LEN);
        header.put_slice(&PREAMBLE.map(|(_, value)| value));
        header.put_u32(0);
        header.put_u64(self.transaction_id);
        header.put_u16(self.message.write(data));
        bytes
    }
}

/// A field of bytes. It has no length of its own, so a receiver sees it padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Padded<const N: usize>(pub [u8; N]);

impl<const N: usize> Padded<N> {
    /// `None` if `bytes` does not fit.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut padded = [0; N];
        padded.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(Self(padded))
    }
}

impl<const N: usize> Default for Padded<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> fmt::Debug for Padded<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = self
            .0
            .iter()
            .rposition(|&byte| byte != 0)
            .map_or(0, |last| last + 1);
        write!(f, "{:02x?}", &self.0[..used])
    }
}

/// A value of `width` bits that starts `offset` bits into a message, most significant bit first.
trait Field {
    fn read(data: &[u8], offset: usize, width: usize) -> Self;
    fn write(&self, data: &mut [u8], offset: usize, width: usize);
}

impl<const N: usize> Field for Padded<N> {
    fn read(data: &[u8], offset: usize, _: usize) -> Self {
        Self(std::array::from_fn(|i| data[offset / 8 + i]))
    }

    fn write(&self, data: &mut [u8], offset: usize, width: usize) {
        data[offset / 8..][..width / 8].copy_from_slice(&self.0);
    }
}

macro_rules! numeric_fields {
    ($($type:ty: $from:expr, $into:expr;)+) => {$(
        impl Field for $type {
            fn read(data: &[u8], offset: usize, width: usize) -> Self {
                let from: fn(u128) -> Self = $from;
                let bit = |at: usize| u128::from(data[at / 8] >> (7 - at % 8) & 1);
                from((offset..offset + width).fold(0, |value, at| value << 1 | bit(at)))
            }

            fn write(&self, data: &mut [u8], offset: usize, width: usize) {
                let into: fn(Self) -> u128 = $into;
                for (place, at) in (offset..offset + width).rev().enumerate() {
                    data[at / 8] |= ((into(*self) >> place) as u8 & 1) << (7 - at % 8);
                }
            }
        }
    )+};
}

numeric_fields! {
    bool: |bits| bits != 0, u128::from;
    u8: |bits| bits as u8, u128::from;
    u16: |bits| bits as u16, u128::from;
    u32: |bits| bits as u32, u128::from;
    u64: |bits| bits as u64, u128::from;
    Lid: |bits| Lid(bits as u16), |lid| lid.0.into();
    Qpn: |bits| Qpn(bits as u32), |qpn| qpn.0.into();
    Psn: |bits| Psn::new(bits as u32), |psn| psn.value().into();
    Gid: |bits| Gid(bits.into()), |gid| gid.0.into();
    CommId: |bits| CommId(bits as u32), |id| id.0.into();
}

/// One end's name for a connection, or for a service ID resolution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommId(pub u32);

/// Each field is `name: type = [byte, bit, width in bits]`.
macro_rules! messages {
    ($(
        $(#[$doc:meta])* $name:ident = $attribute:literal, $text:literal {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = [$byte:literal, $bit:literal, $width:literal],)+
        }
    )+) => {
        /// What a [`Mad`] says. "Local" always means the sender.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Message {
            $($(#[$doc])* $name($name),)+
        }

        impl Message {
            /// Every [`Self::name`].
            pub const NAMES: &[&str] = &[$($text),+];

            /// The specification's abbreviation, such as `REQ`.
            pub const fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => $text,)+
                }
            }

            fn read(attribute: u16, data: &[u8]) -> Result<Self, ParseError> {
                match attribute {
                    $($attribute => Ok(Self::$name($name {
                        $($field: Field::read(data, $byte * 8 + $bit, $width),)+
                    })),)+
                    _ => Err(ParseError::unsupported("CM attribute", attribute)),
                }
            }

            /// Fills zeroed `data` and returns the attribute ID.
            fn write(&self, data: &mut [u8]) -> u16 {
                match self {
                    $(Self::$name(message) => {
                        $(message.$field.write(data, $byte * 8 + $bit, $width);)+
                        $attribute
                    })+
                }
            }
        }

        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Default, PartialEq, Eq)]
            pub struct $name {
                $($(#[$field_doc])* #[doc = concat!("(Byte ", $byte, ".)")] pub $field: $type,)+
            }

            impl From<$name> for Message {
                fn from(message: $name) -> Self {
                    Self::$name(message)
                }
            }
        )+
    };
}

messages! {
    /// Request for communication. Its time-outs are exponents: 4.096 µs × 2^n.
    Req = 0x10, "REQ" {
        local_comm_id: CommId = [0, 0, 32],
        service_id: u64 = [8, 0, 64],
        local_ca_guid: u64 = [16, 0, 64],
        local_qpn: Qpn = [32, 0, 24],
        responder_resources: u8 = [35, 0, 8],
        initiator_depth: u8 = [39, 0, 8],
        /// How soon the receiver is expected to answer.
        remote_cm_response_timeout: u8 = [43, 0, 5],
        /// 0 for RC, 1 for UC, 3 for an extended type.
        transport_service_type: u8 = [43, 5, 2],
        flow_control: bool = [43, 7, 1],
        /// The first PSN that the receiver is to send.
        starting_psn: Psn = [44, 0, 24],
        /// How soon the sender will answer.
        local_cm_response_timeout: u8 = [47, 0, 5],
        retry_count: u8 = [47, 5, 3],
        pkey: u16 = [48, 0, 16],
        path_mtu: u8 = [50, 0, 4],
        /// For the receiver's QP.
        rnr_retry_count: u8 = [50, 5, 3],
        max_cm_retries: u8 = [51, 0, 4],
        srq: bool = [51, 4, 1],
        /// 1 for XRC.
        extended_transport_type: u8 = [51, 5, 3],
        local_lid: Lid = [52, 0, 16],
        remote_lid: Lid = [54, 0, 16],
        local_gid: Gid = [56, 0, 128],
        remote_gid: Gid = [72, 0, 128],
        flow_label: u32 = [88, 0, 20],
        packet_rate: u8 = [91, 2, 6],
        traffic_class: u8 = [92, 0, 8],
        hop_limit: u8 = [93, 0, 8],
        sl: u8 = [94, 0, 4],
        subnet_local: bool = [94, 4, 1],
        local_ack_timeout: u8 = [95, 0, 5],
        private_data: Padded<92> = [140, 0, 736],
    }

    /// Message receipt acknowledgement: the answer will take longer.
    Mra = 0x11, "MRA" {
        local_comm_id: CommId = [0, 0, 32],
        remote_comm_id: CommId = [4, 0, 32],
        /// One of [`subject`].
        subject: u8 = [8, 0, 2],
        service_timeout: u8 = [9, 0, 5],
    }

    /// Reject.
    Rej = 0x12, "REJ" {
        local_comm_id: CommId = [0, 0, 32],
        remote_comm_id: CommId = [4, 0, 32],
        /// One of [`subject`].
        subject: u8 = [8, 0, 2],
        info_length: u8 = [9, 0, 7],
        /// See [`reason`].
        reason: u16 = [10, 0, 16],
        info: Padded<72> = [12, 0, 576],
        private_data: Padded<148> = [84, 0, 1184],
    }

    /// Reply to a request for communication.
    Rep = 0x13, "REP" {
        local_comm_id: CommId = [0, 0, 32],
        remote_comm_id: CommId = [4, 0, 32],
        local_qpn: Qpn = [12, 0, 24],
        /// Takes the place of `local_qpn` for XRC.
        local_eecn: Qpn = [16, 0, 24],
        /// The first PSN that the receiver is to send.
        starting_psn: Psn = [20, 0, 24],
        responder_resources: u8 = [24, 0, 8],
        initiator_depth: u8 = [25, 0, 8],
        target_ack_delay: u8 = [26, 0, 5],
        flow_control: bool = [26, 7, 1],
        /// For the receiver's QP.
        rnr_retry_count: u8 = [27, 0, 3],
        srq: bool = [27, 3, 1],
        local_ca_guid: u64 = [28, 0, 64],
        private_data: Padded<196> = [36, 0, 1568],
    }

    /// Ready to use.
    Rtu = 0x14, "RTU" {
        local_comm_id: CommId = [0, 0, 32],
        remote_comm_id: CommId = [4, 0, 32],
    }

    /// Request for disconnection.
    Dreq = 0x15, "DREQ" {
        local_comm_id: CommId = [0, 0, 32],
        remote_comm_id: CommId = [4, 0, 32],
        remote_qpn: Qpn = [8, 0, 24],
    }

    /// Reply to a request for disconnection.
    Drep = 0x16, "DREP" {
        local_comm_id: CommId = [0, 0, 32],
        remote_comm_id: CommId = [4, 0, 32],
    }

    /// Service ID resolution request: which UD QP serves a port?
    SidrReq = 0x17, "SIDR_REQ" {
        request_id: CommId = [0, 0, 32],
        pkey: u16 = [4, 0, 16],
        service_id: u64 = [8, 0, 64],
        private_data: Padded<216> = [16, 0, 1728],
    }

    /// Service ID resolution reply.
    SidrRep = 0x18, "SIDR_REP" {
        request_id: CommId = [0, 0, 32],
        /// One of [`sidr_status`].
        status: u8 = [4, 0, 8],
        qpn: Qpn = [8, 0, 24],
        service_id: u64 = [12, 0, 64],
        qkey: u32 = [20, 0, 32],
        private_data: Padded<136> = [96, 0, 1088],
    }
}

/// The message that an MRA or REJ is about.
pub mod subject {
    /// A REQ.
    pub const REQ: u8 = 0;
    /// A REP.
    pub const REP: u8 = 1;
    /// No message.
    pub const OTHER: u8 = 2;
}

/// The reasons for a REJ that softhca gives.
pub mod reason {
    /// The sender gave up waiting. The additional information is its CA GUID.
    pub const TIMEOUT: u16 = 4;
    /// The message names no connection.
    pub const INVALID_COMM_ID: u16 = 6;
    /// Nothing listens on the port.
    pub const INVALID_SERVICE_ID: u16 = 8;
    /// The listener uses another transport.
    pub const INVALID_TRANSPORT_TYPE: u16 = 9;
    /// The connection has ended.
    pub const STALE_CONNECTION: u16 = 10;
    /// The path does not end at the port that received it.
    pub const INVALID_GID: u16 = 12;
    /// The port cannot carry the path's MTU.
    pub const INVALID_MTU: u16 = 26;
    /// The program said no.
    pub const CONSUMER_DEFINED: u16 = 28;
}

/// The outcomes of a service ID resolution.
pub mod sidr_status {
    /// The QP number and Q_Key are valid.
    pub const SUCCESS: u8 = 0;
    /// Nothing listens on the port.
    pub const UNSUPPORTED: u8 = 1;
    /// The program said no.
    pub const REJECTED: u8 = 2;
}

/// The start of the private data of a REQ or SIDR_REQ. The destination port is in the service ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpCmHeader {
    /// The active side.
    pub src: SocketAddr,
    /// The passive side, in the same family.
    pub dst: IpAddr,
}

impl IpCmHeader {
    /// Its length.
    pub const LEN: usize = 36;

    /// Splits private data into the header and the program's part.
    pub fn parse(mut bytes: &[u8]) -> Result<(Self, &[u8]), ParseError> {
        require("an IP addressing header", Self::LEN, bytes)?;
        let address: fn(u128) -> IpAddr = match bytes.get_u16() & 0xfff0 {
            0x40 => |bits| Ipv4Addr::from(bits as u32).into(),
            0x60 => |bits| Ipv6Addr::from(bits).into(),
            other => return Err(ParseError::unsupported("IP addressing version", other)),
        };
        let port = bytes.get_u16();
        let src = SocketAddr::new(address(bytes.get_u128()), port);
        let dst = address(bytes.get_u128());
        Ok((Self { src, dst }, bytes))
    }

    /// The header followed by the program's private data.
    pub fn emit(&self, private_data: &[u8]) -> Vec<u8> {
        let mut bytes = vec![0, if self.dst.is_ipv4() { 0x40 } else { 0x60 }];
        bytes.put_u16(self.src.port());
        for address in [self.src.ip(), self.dst] {
            bytes.put_u128(match address {
                IpAddr::V4(ip) => ip.to_bits().into(),
                IpAddr::V6(ip) => ip.to_bits(),
            });
        }
        bytes.put_slice(private_data);
        bytes
    }
}
