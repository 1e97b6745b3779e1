//! Consecutive packets of one message, kept together for as long as nobody looks at one.
//!
//! This is what segmentation offload is to TCP. The engines send trains. Sockets, faults and
//! captures take them apart, and so does a receiver unless the whole is next in sequence, where
//! it has the same effect as its packets one by one.

use softhca_wire::{Headers, Opcode, Operation, Packet, Position, Trailer};

use crate::link::{Origin, Transmit};

/// One or more outgoing packets.
#[derive(Clone, Debug)]
pub struct Train {
    /// As one packet without a limit on its payload: with the PSN of the first, the flags and
    /// trailer of the last, and an opcode that says whether it starts and ends its message.
    pub whole: Transmit,
    /// The payload of each packet but the last.
    pub mtu: u32,
}

impl Train {
    /// How many packets it has.
    #[inline]
    pub fn count(&self) -> u32 {
        (self.whole.packet.payload.len() as u32)
            .div_ceil(self.mtu)
            .max(1)
    }

    /// Takes it apart.
    #[inline]
    pub fn packets(self) -> impl Iterator<Item = Transmit> {
        let (count, mtu) = (self.count(), self.mtu as usize);
        let Transmit {
            route,
            packet: Packet {
                headers,
                mut payload,
            },
            origin,
        } = self.whole;
        let whole = headers.opcode;
        (0..count).map(move |index| {
            let (is_first, is_last) = (index == 0, index + 1 == count);
            let position = Position::new(
                is_first && whole.position().starts(),
                is_last && whole.position().ends(),
            );
            let operation = Operation::of(
                whole.family(),
                position,
                if is_last {
                    whole.trailer()
                } else {
                    Trailer::None
                },
            );
            let opcode = operation
                .filter(|_| count > 1)
                .and_then(|operation| Opcode::new(whole.transport(), operation));
            let headers = Headers {
                opcode: opcode.unwrap_or(whole),
                psn: headers.psn + index.into(),
                solicited: headers.solicited && is_last,
                ack_request: headers.ack_request && is_last,
                ..headers
            };
            let packet = Packet {
                headers,
                payload: payload.split_to(mtu.min(payload.len())),
            };
            Transmit {
                route,
                packet,
                origin: Origin {
                    relative_psn: origin.relative_psn + u64::from(index),
                    ..origin
                },
            }
        })
    }
}
