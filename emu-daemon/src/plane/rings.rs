//! Memory for rings.
//!
//! A process may have only some 65,000 mappings, and making one is most of what creating a QP
//! costs. So once a client has many rings, its small ones are cut from shared blocks. No part of a
//! block is used twice: the client may still be touching a ring that the daemon has destroyed.

use std::os::fd::OwnedFd;

use softhca_control::RingPlace;
use softhca_queue::SharedMemory;
use softhca_types::{Refusal, require};

/// A client's first rings get memory of their own, so that it costs the daemon no descriptor.
const ALONE: u64 = 16;
const BLOCK: usize = 1 << 20;
const SMALL: usize = BLOCK / 16;

/// No two rings share a cache line.
const ALIGNMENT: usize = 128;

/// For all clients together. The rest of `vm.max_map_count` is the daemon's own.
const MAX_MAPPINGS: usize = 50_000;
const MAX_BYTES: usize = 64 << 30;

/// One client's.
#[derive(Default)]
pub(super) struct Rings {
    made: u64,
    block: Option<Block>,
}

struct Block {
    memory: SharedMemory,
    fd: OwnedFd,
    /// Where the next ring goes.
    next: RingPlace,
}

impl Rings {
    /// Returns zeroed memory, the descriptor that it lies in, and where if not alone.
    pub(super) fn allocate(
        &mut self,
        bytes: usize,
    ) -> Result<(SharedMemory, OwnedFd, Option<RingPlace>), Refusal> {
        self.made += 1;
        if self.made <= ALONE || bytes > SMALL {
            return create(bytes).map(|(memory, fd)| (memory, fd, None));
        }
        let block = match self
            .block
            .take()
            .filter(|block| block.next.offset + bytes <= BLOCK)
        {
            Some(block) => block,
            None => create(BLOCK).map(|(memory, fd)| Block {
                memory,
                fd,
                next: RingPlace {
                    block: self.made,
                    offset: 0,
                },
            })?,
        };
        let block = self.block.insert(block);
        let fd = block.fd.try_clone().map_err(failed)?;
        let place = block.next;
        block.next.offset += bytes.next_multiple_of(ALIGNMENT);
        Ok((
            block.memory.part(place.offset, bytes).map_err(failed)?,
            fd,
            Some(place),
        ))
    }
}

/// Memory in a descriptor of its own.
pub(super) fn create(bytes: usize) -> Result<(SharedMemory, OwnedFd), Refusal> {
    let (mappings, mapped) = SharedMemory::in_use();
    require!(
        mappings < MAX_MAPPINGS,
        ENOMEM,
        "the daemon has its limit of {MAX_MAPPINGS} large rings"
    );
    require!(
        mapped + bytes <= MAX_BYTES,
        ENOMEM,
        "the daemon has its limit of {} GiB of rings",
        MAX_BYTES >> 30
    );
    SharedMemory::create(bytes).map_err(failed)
}

fn failed(error: std::io::Error) -> Refusal {
    Refusal::io("make a ring in the daemon", error)
}
