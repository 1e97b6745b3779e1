//! Writes work requests into ring slots.

use std::sync::atomic::Ordering::Relaxed;

use softhca_types::SendFlags;

use super::{Datagram, Operation, Payload, Remote, SendRequest, Sge, join};
use crate::memory::AtomicU64;

struct Writer<'a> {
    slot: &'a [AtomicU64],
    at: usize,
}

impl<'a> Writer<'a> {
    /// Starts after the control segment, which is written last because it holds the size.
    fn new(slot: &'a [AtomicU64]) -> Self {
        Self { slot, at: 2 }
    }

    #[inline]
    fn word(&mut self, word: u64) {
        self.slot[self.at].store(word, Relaxed);
        self.at += 1;
    }

    #[inline]
    fn segment(&mut self, first: u64, second: u64) {
        self.word(first);
        self.word(second);
    }

    fn remote(&mut self, remote: Remote, length: u32) {
        self.segment(remote.addr, join(remote.rkey.0, length));
    }

    fn datagram(&mut self, to: &Datagram) {
        let (ah, grh) = (to.ah, to.ah.grh.unwrap_or_default());
        let dgid = grh.dgid.0.to_bits();
        self.segment(dgid as u64, (dgid >> 64) as u64);
        let route = [
            grh.sgid_index,
            grh.hop_limit,
            grh.traffic_class,
            ah.grh.is_some().into(),
        ];
        let link = [ah.sl, ah.static_rate.0, ah.port_num, 0];
        self.segment(
            join(grh.flow_label, u32::from_le_bytes(route)),
            join(ah.dlid.0.into(), u32::from_le_bytes(link)),
        );
        self.segment(join(to.qpn.0, to.qkey), to.pd.0.into());
    }

    #[inline]
    fn sges(&mut self, sges: &[Sge]) {
        for sge in sges {
            self.segment(join(sge.length, sge.lkey), sge.addr);
        }
    }

    fn inline(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(4));
        self.word(join(bytes.len() as u32, padded(first) as u32));
        let (whole, tail) = rest.as_chunks();
        for word in whole {
            self.word(u64::from_le_bytes(*word));
        }
        if !tail.is_empty() {
            self.word(padded(tail));
        }
    }

    #[inline]
    fn control(self, opcode: u32, flags: SendFlags, imm: u32, xrc_srqn: u32) {
        let size = self.at.div_ceil(2) as u32;
        self.slot[0].store(
            join(opcode | (flags.bits() & 0xff) << 8 | size << 16, imm),
            Relaxed,
        );
        self.slot[1].store(xrc_srqn.into(), Relaxed);
    }
}

fn padded(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

#[inline]
pub(crate) fn encode_send(slot: &[AtomicU64], request: &SendRequest, payload: Payload<'_>) {
    let mut out = Writer::new(slot);
    let mut imm = request.operation.imm_or_key();
    let mut takes_data = true;
    match request.operation {
        Operation::Send { .. } | Operation::SendWithInvalidate { .. } => {}
        Operation::SendDatagram { ref to, .. } => out.datagram(to),
        Operation::Write { remote, .. }
        | Operation::Read { remote }
        | Operation::AtomicWrite { remote } => out.remote(remote, 0),
        Operation::CompareSwap {
            remote,
            compare,
            swap,
        } => {
            out.remote(remote, 0);
            out.segment(swap, compare);
        }
        Operation::FetchAdd { remote, add } => {
            out.remote(remote, 0);
            out.segment(add, 0);
        }
        Operation::Flush {
            remote,
            length,
            placement,
            selectivity,
        } => {
            out.remote(remote, length);
            imm = u32::from_le_bytes([placement, selectivity, 0, 0]);
            takes_data = false;
        }
        Operation::Bind(bind) => {
            imm = bind.mw_type as u32;
            out.segment(
                join(bind.access.bits(), bind.window.0),
                join(bind.rkey.0, bind.lkey.0),
            );
            out.segment(bind.addr, bind.length);
            takes_data = false;
        }
        Operation::LocalInvalidate { .. } => takes_data = false,
    }
    let mut flags = request.flags.difference(SendFlags::INLINE);
    match payload {
        _ if !takes_data => {}
        Payload::Sges(sges) => out.sges(sges),
        Payload::Inline(bytes) => {
            flags |= SendFlags::INLINE;
            out.inline(bytes);
        }
    }
    out.control(
        request.operation.opcode() as u32,
        flags,
        imm,
        request.xrc_srqn,
    );
}

#[inline]
pub(crate) fn encode_recv(slot: &[AtomicU64], sges: &[Sge]) {
    let mut out = Writer::new(slot);
    out.sges(sges);
    out.control(0, SendFlags::empty(), 0, 0);
}
