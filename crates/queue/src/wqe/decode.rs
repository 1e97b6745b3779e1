//! Copies work requests out of ring slots.
//!
//! Each word is loaded once, so a client that rewrites a WQE meanwhile gets some mixture of its
//! own versions, checked like any other.

use std::sync::atomic::Ordering::Relaxed;

use bytes::{BufMut, Bytes, BytesMut};
use softhca_types::{
    Access, AhAttr, Gid, GlobalRoute, Handle, Key, Lid, MwType, QpType, Qpn, Rate, SendFlags,
    WrOpcode,
};

use super::{
    Bind, Data, Datagram, Operation, RecvWqe, Remote, SendRequest, SendWqe, Sge, Sges, split,
};
use crate::memory::AtomicU64;

/// Inline payloads share allocations of this size.
const ARENA_CHUNK: usize = 8192;

/// The words of a WQE that follow its control segment.
struct Reader<'a>(&'a [AtomicU64]);

impl<'a> Reader<'a> {
    /// Returns the reader and the first word of the control segment.
    #[inline]
    fn new(slot: &'a [AtomicU64]) -> Option<(Self, u64)> {
        let control = slot[0].load(Relaxed);
        let size = usize::from((control >> 16) as u16);
        Some((Self(slot.get(2..2 * size)?), control))
    }

    #[inline]
    fn segment(&mut self) -> Option<(u64, u64)> {
        let ([first, second], rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some((first.load(Relaxed), second.load(Relaxed)))
    }

    #[inline]
    fn remote_with_length(&mut self) -> Option<(Remote, u32)> {
        let (addr, rest) = self.segment()?;
        let (rkey, length) = split(rest);
        Some((
            Remote {
                addr,
                rkey: Key(rkey),
            },
            length,
        ))
    }

    #[inline]
    fn remote(&mut self) -> Option<Remote> {
        Some(self.remote_with_length()?.0)
    }

    fn datagram(&mut self) -> Option<Datagram> {
        let (dgid, path, destination) = (self.segment()?, self.segment()?, self.segment()?);
        let ((flow_label, route), (dlid, link)) = (split(path.0), split(path.1));
        let [sgid_index, hop_limit, traffic_class, is_global] = route.to_le_bytes();
        let [sl, rate, port_num, _] = link.to_le_bytes();
        let dgid = Gid((u128::from(dgid.0) | u128::from(dgid.1) << 64).into());
        let grh = GlobalRoute {
            dgid,
            flow_label,
            sgid_index,
            hop_limit,
            traffic_class,
        };
        let (qpn, qkey) = split(destination.0);
        Some(Datagram {
            ah: AhAttr {
                grh: (is_global != 0).then_some(grh),
                dlid: Lid(dlid as u16),
                sl,
                static_rate: Rate(rate),
                port_num,
            },
            pd: Handle(destination.1 as u32),
            qpn: Qpn(qpn & Qpn::MULTICAST.0),
            qkey,
        })
    }

    fn bind(&mut self, mw_type: u32) -> Option<Bind> {
        let ((first, keys), (addr, length)) = (self.segment()?, self.segment()?);
        let ((access, window), (rkey, lkey)) = (split(first), split(keys));
        Some(Bind {
            window: Handle(window),
            mw_type: MwType::from_raw(mw_type)?,
            rkey: Key(rkey),
            lkey: Key(lkey),
            addr,
            length,
            access: Access::from_bits_retain(access),
        })
    }

    #[inline]
    fn sges(mut self, max: u32) -> Option<Sges> {
        if self.0.len() / 2 > max as usize {
            return None;
        }
        let mut sges = Sges::new();
        while let Some((first, addr)) = self.segment() {
            let (length, lkey) = split(first);
            sges.push(Sge { addr, length, lkey });
        }
        Some(sges)
    }

    fn inline(self, arena: &mut BytesMut) -> Option<Bytes> {
        let (first, rest) = self.0.split_first()?;
        let (length, head) = split(first.load(Relaxed));
        let rest = rest.get(..length.saturating_sub(4).div_ceil(8) as usize)?;
        if arena.capacity() < 4 + 8 * rest.len() {
            arena.reserve(ARENA_CHUNK);
        }
        arena.put_u32_le(head);
        for word in rest {
            arena.put_u64_le(word.load(Relaxed));
        }
        arena.truncate(length as usize);
        Some(arena.split().freeze())
    }
}

/// `None` if the slot holds nothing that a provider writes.
#[inline]
pub(crate) fn decode_send(
    slot: &[AtomicU64],
    wr_id: u64,
    qp_type: QpType,
    max_sge: u32,
    arena: &mut BytesMut,
) -> Option<SendWqe> {
    let (mut body, control) = Reader::new(slot)?;
    let (head, value) = split(control);
    let opcode = WrOpcode::from_raw(head & 0xff)?;
    let flags = SendFlags::from_bits_truncate(head >> 8 & 0xff);
    let imm = matches!(opcode, WrOpcode::SendWithImm | WrOpcode::RdmaWriteWithImm).then_some(value);
    let operation = match opcode {
        WrOpcode::Send | WrOpcode::SendWithImm if qp_type == QpType::Ud => {
            Operation::SendDatagram {
                to: body.datagram()?,
                imm,
            }
        }
        WrOpcode::Send | WrOpcode::SendWithImm => Operation::Send { imm },
        WrOpcode::SendWithInv => Operation::SendWithInvalidate { rkey: Key(value) },
        WrOpcode::RdmaWrite | WrOpcode::RdmaWriteWithImm => Operation::Write {
            remote: body.remote()?,
            imm,
        },
        WrOpcode::RdmaRead => Operation::Read {
            remote: body.remote()?,
        },
        WrOpcode::AtomicCmpAndSwp => {
            let (remote, (swap, compare)) = (body.remote()?, body.segment()?);
            Operation::CompareSwap {
                remote,
                compare,
                swap,
            }
        }
        WrOpcode::AtomicFetchAndAdd => Operation::FetchAdd {
            remote: body.remote()?,
            add: body.segment()?.0,
        },
        WrOpcode::AtomicWrite => Operation::AtomicWrite {
            remote: body.remote()?,
        },
        WrOpcode::Flush => {
            let (remote, length) = body.remote_with_length()?;
            let [placement, selectivity, ..] = value.to_le_bytes();
            Operation::Flush {
                remote,
                length,
                placement,
                selectivity,
            }
        }
        WrOpcode::BindMw => Operation::Bind(body.bind(value)?),
        WrOpcode::LocalInv => Operation::LocalInvalidate { rkey: Key(value) },
    };
    let data = match flags.contains(SendFlags::INLINE) {
        true if opcode.carries_payload() => Data::Inline(body.inline(arena)?),
        true => return None,
        false => Data::Sges(body.sges(max_sge)?),
    };
    let xrc_srqn = slot[1].load(Relaxed) as u32 & 0xff_ffff;
    Some(SendWqe {
        request: SendRequest {
            wr_id,
            operation,
            flags,
            xrc_srqn,
        },
        data,
    })
}

#[inline]
pub(crate) fn decode_recv(slot: &[AtomicU64], wr_id: u64, max_sge: u32) -> Option<RecvWqe> {
    Some(RecvWqe {
        wr_id,
        sges: Reader::new(slot)?.0.sges(max_sge)?,
    })
}
