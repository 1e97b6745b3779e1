//! The memory of all simulated programs, in one address space.

use std::collections::{BTreeMap, VecDeque};

use softhca_fabric::ClientMemory;
use softhca_hca::{Piece, Progress, Space, Transfer, TransferId, TransferKind};
use softhca_types::DeviceId;

/// Each allocation is followed by so many bytes that belong to none.
const GAP: u64 = 4096;

/// Allocations, of which no address is ever used again. A copy that reaches outside them panics.
#[derive(Default)]
pub struct PlainMemory {
    allocations: BTreeMap<u64, Vec<u8>>,
    next: u64,
    /// Whether copies are put off until [`Sim::finish_copy`](crate::Sim::finish_copy).
    pub is_slow: bool,
    pub(crate) away: VecDeque<(DeviceId, TransferId, Transfer)>,
    /// Sees each piece before it is copied.
    pub watch: Option<fn(TransferKind, &Piece)>,
    /// How many copies have been asked for.
    pub copies: u64,
}

impl PlainMemory {
    /// Where the first allocation lies.
    pub const BASE: u64 = 0x10_0000;
    pub(crate) const SPACE: Space = Space(1);

    /// Returns the address of new zeroed memory.
    pub fn allocate(&mut self, length: usize) -> u64 {
        let address = Self::BASE + self.next;
        self.next += (length as u64).next_multiple_of(GAP) + GAP;
        self.allocations.insert(address, vec![0; length]);
        address
    }

    /// Frees an allocation.
    pub fn free(&mut self, address: u64) {
        self.allocations.remove(&address).expect("it is allocated");
    }

    /// Part of an allocation.
    pub fn at(&mut self, address: u64, length: u32) -> &mut [u8] {
        let found = self.allocations.range_mut(..=address).next_back();
        let part = found.and_then(|(start, bytes)| {
            bytes
                .get_mut((address - start) as usize..)?
                .get_mut(..length as usize)
        });
        part.unwrap_or_else(|| panic!("{length} bytes at {address:#x} are not allocated"))
    }

    /// How many copies have been put off.
    pub fn unfinished(&self) -> usize {
        self.away.len()
    }

    pub(crate) fn carry_out(&mut self, transfer: &mut Transfer) {
        let mut group = Vec::new();
        for piece in &mut transfer.pieces {
            let mut nothing = Vec::new();
            let memory = if piece.space == Self::SPACE {
                self.at(piece.address, piece.length)
            } else {
                nothing.resize(piece.length as usize, 0);
                &mut nothing
            };
            match transfer.kind {
                TransferKind::Write => memory.copy_from_slice(&piece.data.read()),
                TransferKind::Read { .. } => {
                    group.extend_from_slice(memory);
                    if piece.ends {
                        piece.data = std::mem::take(&mut group).into();
                    }
                }
                TransferKind::Atomic(op) => {
                    piece.data = memory.to_vec().into();
                    if let Some(new) = op.apply(u64::from_ne_bytes(memory.try_into().unwrap())) {
                        memory.copy_from_slice(&new.to_ne_bytes());
                    }
                }
            }
        }
        transfer.done = transfer.pieces.len();
    }
}

impl ClientMemory for PlainMemory {
    fn copy(&mut self, device: DeviceId, id: TransferId, transfer: &mut Transfer) -> Progress {
        self.copies += 1;
        if let Some(watch) = self.watch {
            transfer
                .pieces
                .iter()
                .for_each(|piece| watch(transfer.kind, piece));
        }
        if self.is_slow && transfer.is_optional {
            return Progress::Done;
        } else if self.is_slow {
            self.away.push_back((device, id, std::mem::take(transfer)));
            return Progress::Later;
        }
        self.carry_out(transfer);
        Progress::Done
    }
}
