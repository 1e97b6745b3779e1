//! The one way in which faults enter the engines. Faults on packets belong to the link.

use softhca_queue::Cqe;
use softhca_types::{WcStatus, WrOpcode};
use softhca_wire::{Packet, Syndrome};

use crate::event::QpInfo;
use crate::time::Instant;

/// A work request that the device is about to carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkRequest {
    /// Its wr_id.
    pub wr_id: u64,
    /// Its opcode; `None` for a receive.
    pub opcode: Option<WrOpcode>,
    /// Its length; for a receive, its capacity.
    pub length: u64,
}

/// How much of a failed request takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// Nothing.
    None,
    /// About the first half of its data. The receiver of a SEND gets no completion.
    Partial,
    /// Everything.
    All,
}

/// Makes a work request fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ForcedStatus {
    /// The status of its completion.
    pub status: WcStatus,
    /// What happens before that.
    pub applied: Applied,
}

/// Names whoever holds completions back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold(pub u64);

/// Asked at the points where a fault can strike. A device without one pays a branch for each.
pub trait Faults {
    /// Asked once for each send request when it is fetched, and for each receive when a message
    /// claims it.
    fn work_request(
        &mut self,
        now: Instant,
        qp: &QpInfo,
        request: &WorkRequest,
    ) -> Option<ForcedStatus>;

    /// Asked for each request packet that a reliable QP expects, before it is carried out.
    /// Returns the NAK to answer with instead. `round` counts the NAKs that this PSN has had.
    fn request(
        &mut self,
        now: Instant,
        qp: &QpInfo,
        packet: &Packet,
        relative_psn: u64,
        round: u32,
    ) -> Option<Syndrome>;

    /// Asked for each completion. With a hold, it and the later ones of its CQ wait for
    /// [`Device::release_completions`](crate::Device::release_completions).
    fn completion(&mut self, _now: Instant, _qp: &QpInfo, _cqe: &Cqe) -> Option<Hold> {
        None
    }
}
