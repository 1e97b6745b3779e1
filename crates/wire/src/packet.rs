//! A whole packet: the payload of a UDP datagram.

use bytes::{Buf, Bytes};

use crate::error::require;
use crate::icrc::{self, ICRC_LEN};
use crate::{Envelope, Headers, ParseError};

/// Transport headers and payload. Pad and ICRC exist only on the wire.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Packet {
    /// The BTH and its extensions.
    pub headers: Headers,
    /// Without padding.
    pub payload: Bytes,
}

impl Packet {
    /// Reads a UDP payload without copying it. The ICRC is left to [`icrc::verify`].
    #[inline]
    pub fn parse(mut datagram: Bytes) -> Result<Self, ParseError> {
        let (headers, pad) = Headers::parse(&datagram)?;
        let header_len = headers.opcode.header_len();
        require(
            headers.opcode.name(),
            header_len + pad + ICRC_LEN,
            &datagram,
        )?;
        if !datagram.len().is_multiple_of(4) {
            return Err(ParseError::Unaligned(datagram.len()));
        }
        datagram.truncate(datagram.len() - pad - ICRC_LEN);
        datagram.advance(header_len);
        Ok(Self {
            headers,
            payload: datagram,
        })
    }

    /// The number of bytes that [`Self::emit`] appends.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.headers.opcode.header_len() + self.payload.len().next_multiple_of(4) + ICRC_LEN
    }

    /// Appends headers, payload, pad, and the ICRC for travelling in `envelope`.
    pub fn emit(&self, envelope: &Envelope, out: &mut Vec<u8>) {
        let start = out.len();
        let pad = self.payload.len().wrapping_neg() % 4;
        out.reserve(self.wire_len());
        self.headers.emit(pad, out);
        out.extend_from_slice(&self.payload);
        out.resize(out.len() + pad, 0);
        let icrc = icrc::compute(envelope, &out[start..]);
        out.extend_from_slice(&icrc.to_le_bytes());
    }

    /// Like [`Self::emit`], but leaves the payload out. Returns where in `out` it belongs.
    #[inline]
    pub fn emit_around(&self, envelope: &Envelope, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        let pad = &[0; 3][..self.payload.len().wrapping_neg() % 4];
        self.headers.emit(pad.len(), out);
        let place = out.len();
        let icrc = icrc::compute_in_parts(envelope, &out[start..], &self.payload, pad);
        out.extend_from_slice(pad);
        out.extend_from_slice(&icrc.to_le_bytes());
        place
    }
}
