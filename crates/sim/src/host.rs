//! The machine that simulated calls are made on.

use std::net::IpAddr;

use softhca_control::{Backing, RingPlace};
use softhca_fabric::{ClientMemory, CmHost, VerbHost};
use softhca_hca::{Progress, Space, Transfer, TransferId, XrcdName};
use softhca_queue::SharedMemory;
use softhca_types::cm::ChannelId;
use softhca_types::{DeviceId, Handle, Refusal, require};

use crate::memory::PlainMemory;

const MAX_RING: usize = 4 << 20;

pub(crate) struct SimHost<'a> {
    pub(crate) memory: &'a mut PlainMemory,
    /// The ring that the verb has made.
    pub(crate) ring: Option<SharedMemory>,
}

impl ClientMemory for SimHost<'_> {
    fn copy(&mut self, device: DeviceId, id: TransferId, transfer: &mut Transfer) -> Progress {
        self.memory.copy(device, id, transfer)
    }
}

impl VerbHost for SimHost<'_> {
    fn ring(&mut self, bytes: usize) -> Result<(SharedMemory, Option<RingPlace>), Refusal> {
        require!(bytes <= MAX_RING, ENOMEM, "the ring is too large");
        let ring =
            SharedMemory::private(bytes).map_err(|error| Refusal::io("make a ring", error))?;
        Ok((self.ring.insert(ring).clone(), None))
    }

    fn reserve_ring(&mut self, _: usize) -> Result<Option<RingPlace>, Refusal> {
        Ok(None)
    }

    fn locate(&mut self, address: u64, _: u64, _: Backing) -> (Space, u64) {
        (PlainMemory::SPACE, address)
    }

    fn device_memory(&mut self, _: u64) -> Result<Space, Refusal> {
        Ok(Space::NULL)
    }

    fn open_channel(&mut self, _: Handle) -> Result<(), Refusal> {
        Ok(())
    }

    fn xrcd_name(&mut self) -> Result<XrcdName, Refusal> {
        Ok(XrcdName {
            device: 1,
            inode: 1,
        })
    }
}

/// It has loopback only.
impl CmHost for SimHost<'_> {
    fn source_for(&self, destination: IpAddr) -> Option<IpAddr> {
        destination.is_loopback().then_some([127, 0, 0, 1].into())
    }

    fn take_closed_channels(&mut self) -> Vec<ChannelId> {
        Vec::new()
    }
}
