//! The ACK extended transport header.

use std::fmt;
use std::time::Duration;

use crate::ParseError;

/// What a responder says about the requests up to a PSN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    /// ACK or NAK.
    pub syndrome: Syndrome,
    /// The message sequence number: 24 bits that count completed messages.
    pub msn: u32,
}

/// The first byte of an AETH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// The requests were executed.
    Ack {
        /// The encoded number of free receives. 31 says that the responder does not count them.
        credits: u8,
    },
    /// Receiver not ready.
    RnrNak {
        /// The encoded wait: see [`rnr_delay`].
        timer: u8,
    },
    /// The request was refused.
    Nak(NakCode),
}

/// Why a responder refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NakCode {
    /// A packet is missing. This is the only NAK that is retried.
    PsnSequenceError = 0,
    /// The opcode, its order or the length is wrong.
    InvalidRequest = 1,
    /// The R_Key does not allow the access.
    RemoteAccessError = 2,
    /// The responder failed for a reason of its own.
    RemoteOperationalError = 3,
    /// The XRC domain or SRQ does not match. The name comes from reliable datagrams.
    InvalidRdRequest = 4,
}

impl Syndrome {
    /// An ACK without end-to-end flow control.
    pub const ACK: Self = Self::Ack { credits: 31 };

    /// Reads the byte.
    #[inline]
    pub fn parse(raw: u8) -> Result<Self, ParseError> {
        Ok(match (raw >> 5 & 3, raw & 0x1f) {
            (0, credits) => Self::Ack { credits },
            (1, timer) => Self::RnrNak { timer },
            (3, 0) => Self::Nak(NakCode::PsnSequenceError),
            (3, 1) => Self::Nak(NakCode::InvalidRequest),
            (3, 2) => Self::Nak(NakCode::RemoteAccessError),
            (3, 3) => Self::Nak(NakCode::RemoteOperationalError),
            (3, 4) => Self::Nak(NakCode::InvalidRdRequest),
            _ => return Err(ParseError::unsupported("AETH syndrome", raw)),
        })
    }

    /// The byte on the wire.
    #[inline]
    pub const fn raw(self) -> u8 {
        match self {
            Self::Ack { credits } => credits & 0x1f,
            Self::RnrNak { timer } => 0x20 | timer & 0x1f,
            Self::Nak(code) => 0x60 | code as u8,
        }
    }
}

impl Default for Syndrome {
    fn default() -> Self {
        Self::ACK
    }
}

impl fmt::Display for NakCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::PsnSequenceError => "PSN sequence error",
            Self::InvalidRequest => "invalid request",
            Self::RemoteAccessError => "remote access error",
            Self::RemoteOperationalError => "remote operational error",
            Self::InvalidRdRequest => "invalid RD request",
        })
    }
}

impl fmt::Display for Syndrome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Ack { .. } => f.write_str("ACK"),
            Self::RnrNak { timer } => write!(f, "RNR NAK ({:?})", rnr_delay(timer)),
            Self::Nak(code) => write!(f, "NAK ({code})"),
        }
    }
}

/// The least time that a requester waits after an RNR NAK. Code 0 is the longest.
pub const fn rnr_delay(timer: u8) -> Duration {
    const TENS_OF_MICROSECONDS: [u64; 32] = [
        65536, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024,
        1536, 2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 49152,
    ];
    Duration::from_micros(10 * TENS_OF_MICROSECONDS[(timer & 0x1f) as usize])
}
