//! The base transport header and its extensions.

use bytes::{Buf, BufMut};
use softhca_types::{DEFAULT_PKEY, Key, Psn, Qpn};

use crate::error::require;
use crate::{Aeth, BTH_LEN, Extensions, Opcode, ParseError, Syndrome};

/// The longest [`Opcode::header_len`]: an XRC atomic.
pub const MAX_HEADER_LEN: usize = 44;

const LOW_24: u32 = 0xff_ffff;

/// The remote memory that a request names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    /// The virtual address.
    pub va: u64,
    /// The key to it.
    pub rkey: Key,
    /// The length of the whole message. An atomic has none on the wire.
    pub dma_len: u32,
}

/// The operands of an atomic. Its address and key are in [`Headers::reth`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicEth {
    /// The value to swap in or to add. In an atomic acknowledge, the value that was found.
    pub swap_add: u64,
    /// The value to compare with.
    pub compare: u64,
}

/// The datagram extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    /// Must equal the receiving QP's.
    pub qkey: u32,
    /// The sender.
    pub src_qp: Qpn,
}

/// The flush extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feth {
    /// The placement type: 1 for global visibility, 2 for persistence, or both.
    pub placement: u8,
    /// The selectivity level: 0 for the range in the RETH, 1 for its whole region.
    pub selectivity: u8,
}

/// All transport headers of a packet. [`Opcode::extensions`] says which fields count: the others
/// are not emitted, and are parsed as their defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers {
    /// Transport and operation.
    pub opcode: Opcode,
    /// Asks for a solicited event at the receiver.
    pub solicited: bool,
    /// The path migration state. Adapters send 1 unless armed; Soft-RoCE sends 0.
    pub mig_req: bool,
    /// Asks for an acknowledgement.
    pub ack_request: bool,
    /// The partition key.
    pub pkey: u16,
    /// The receiver.
    pub dest_qp: Qpn,
    /// The packet sequence number.
    pub psn: Psn,
    /// RETH, or the address and key of an AtomicETH.
    pub reth: Reth,
    /// The rest of an AtomicETH, or an AtomicAckETH.
    pub atomic: AtomicEth,
    /// AETH.
    pub aeth: Aeth,
    /// DETH.
    pub deth: Deth,
    /// FETH.
    pub feth: Feth,
    /// XRCETH: the number of the SRQ.
    pub xrc_srq: u32,
    /// ImmDt or IETH, read as a big-endian number.
    pub imm_or_inv: u32,
}

impl Default for Headers {
    #[inline]
    fn default() -> Self {
        Self::new(Opcode::default(), Qpn(0), Psn::new(0))
    }
}

impl Headers {
    /// A BTH in the default partition, with no flag set.
    #[inline]
    pub fn new(opcode: Opcode, dest_qp: Qpn, psn: Psn) -> Self {
        Self {
            opcode,
            solicited: false,
            mig_req: false,
            ack_request: false,
            pkey: DEFAULT_PKEY,
            dest_qp,
            psn,
            reth: Reth::default(),
            atomic: AtomicEth::default(),
            aeth: Aeth::default(),
            deth: Deth::default(),
            feth: Feth::default(),
            xrc_srq: 0,
            imm_or_inv: 0,
        }
    }

    /// Reads the headers at the start of `bytes`, and the pad count.
    #[inline]
    pub(crate) fn parse(mut bytes: &[u8]) -> Result<(Self, usize), ParseError> {
        require("a base transport header", BTH_LEN, bytes)?;
        let opcode = Opcode::from_raw(bytes[0])
            .ok_or_else(|| ParseError::unsupported("opcode", bytes[0]))?;
        require(opcode.name(), opcode.header_len(), bytes)?;

        let [_, flags] = bytes.get_u16().to_be_bytes();
        if flags & 0x0f != 0 {
            return Err(ParseError::unsupported(
                "transport header version",
                flags & 0x0f,
            ));
        }
        let pkey = bytes.get_u16();
        let dest_qp = Qpn(bytes.get_u32() & LOW_24);
        let sequence = bytes.get_u32();
        let mut headers = Self {
            solicited: flags & 0x80 != 0,
            mig_req: flags & 0x40 != 0,
            ack_request: sequence >> 31 != 0,
            pkey,
            ..Self::new(opcode, dest_qp, Psn::new(sequence))
        };

        let set = opcode.extensions();
        if set.has(Extensions::DETH) {
            headers.deth.qkey = bytes.get_u32();
            headers.deth.src_qp = Qpn(bytes.get_u32() & LOW_24);
        }
        if set.has(Extensions::XRCETH) {
            headers.xrc_srq = bytes.get_u32() & LOW_24;
        }
        if set.has(Extensions::FETH) {
            let bits = bytes.get_u32() as u8;
            headers.feth.placement = bits & 0x0f;
            headers.feth.selectivity = bits >> 4 & 3;
        }
        if set.has(Extensions::RETH) {
            headers.reth.va = bytes.get_u64();
            headers.reth.rkey = Key(bytes.get_u32());
            headers.reth.dma_len = bytes.get_u32();
        }
        if set.has(Extensions::ATOMIC_ETH) {
            headers.reth.va = bytes.get_u64();
            headers.reth.rkey = Key(bytes.get_u32());
            headers.atomic.swap_add = bytes.get_u64();
            headers.atomic.compare = bytes.get_u64();
        }
        if set.has(Extensions::AETH) {
            let word = bytes.get_u32();
            headers.aeth.syndrome = Syndrome::parse((word >> 24) as u8)?;
            headers.aeth.msn = word & LOW_24;
        }
        if set.has(Extensions::ATOMIC_ACK_ETH) {
            headers.atomic.swap_add = bytes.get_u64();
        }
        if set.has(Extensions::IMM_DT) || set.has(Extensions::IETH) {
            headers.imm_or_inv = bytes.get_u32();
        }
        Ok((headers, usize::from(flags >> 4 & 3)))
    }

    /// Appends the headers of a packet that has `pad` bytes of padding.
    #[inline]
    pub(crate) fn emit(&self, pad: usize, out: &mut Vec<u8>) {
        let mut buffer = [0; MAX_HEADER_LEN];
        let mut rest = &mut buffer[..];
        rest.put_u8(self.opcode.raw());
        rest.put_u8(u8::from(self.solicited) << 7 | u8::from(self.mig_req) << 6 | (pad as u8) << 4);
        rest.put_u16(self.pkey);
        rest.put_u32(self.dest_qp.0 & LOW_24);
        rest.put_u32(u32::from(self.ack_request) << 31 | self.psn.value());

        let set = self.opcode.extensions();
        if set.has(Extensions::DETH) {
            rest.put_u32(self.deth.qkey);
            rest.put_u32(self.deth.src_qp.0 & LOW_24);
        }
        if set.has(Extensions::XRCETH) {
            rest.put_u32(self.xrc_srq & LOW_24);
        }
        if set.has(Extensions::FETH) {
            rest.put_u32(u32::from(
                (self.feth.selectivity & 3) << 4 | self.feth.placement & 0x0f,
            ));
        }
        if set.has(Extensions::RETH) {
            rest.put_u64(self.reth.va);
            rest.put_u32(self.reth.rkey.0);
            rest.put_u32(self.reth.dma_len);
        }
        if set.has(Extensions::ATOMIC_ETH) {
            rest.put_u64(self.reth.va);
            rest.put_u32(self.reth.rkey.0);
            rest.put_u64(self.atomic.swap_add);
            rest.put_u64(self.atomic.compare);
        }
        if set.has(Extensions::AETH) {
            rest.put_u32(u32::from(self.aeth.syndrome.raw()) << 24 | self.aeth.msn & LOW_24);
        }
        if set.has(Extensions::ATOMIC_ACK_ETH) {
            rest.put_u64(self.atomic.swap_add);
        }
        if set.has(Extensions::IMM_DT) || set.has(Extensions::IETH) {
            rest.put_u32(self.imm_or_inv);
        }
        out.extend_from_slice(&buffer[..self.opcode.header_len()]);
    }
}
