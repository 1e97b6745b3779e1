//! Turns what a program asks for into what a profile grants, and into ring sizes.

use serde::{Deserialize, Serialize};
use softhca_types::{Depth, Profile, QpCaps, QpType, Refusal, WqeScheme, require};

use crate::cqe::InlineData;
use crate::memory::SharedMemory;
use crate::ring::RingLayout;
use crate::work_queue::WorkQueue;
use crate::wqe::{INLINE_HEADER, SEGMENT, UD_SEGMENT};

/// Holds an atomic (control, remote address, atomic, data) or a bind (control, bind).
const MIN_STRIDE: u32 = 64;

/// What mlx5 reserves in each WQE of a connected QP, and its unit of size.
const BLOCKS_OVERHEAD: u32 = 192;
const BLOCK: u32 = 64;

/// A QP's granted capabilities and its rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpLayout {
    /// At least what was asked for.
    pub caps: QpCaps,
    /// The send queue.
    pub send: RingLayout,
    /// The receive queue.
    pub recv: RingLayout,
}

impl QpLayout {
    /// Grants at least `asked`, or says which value is too large. What is asked for a queue that
    /// the QP does not have is ignored.
    pub fn grant(
        profile: &Profile,
        qp_type: QpType,
        mut asked: QpCaps,
        has_srq: bool,
    ) -> Result<Self, Refusal> {
        let receives = !has_srq && !matches!(qp_type, QpType::XrcSend | QpType::XrcRecv);
        if qp_type == QpType::XrcRecv {
            asked = QpCaps::default();
        } else if !receives {
            (asked.max_recv_wr, asked.max_recv_sge) = (0, 0);
        }
        let limits = &profile.limits;
        at_most(profile, "max_send_wr", asked.max_send_wr, limits.max_qp_wr)?;
        at_most(profile, "max_recv_wr", asked.max_recv_wr, limits.max_qp_wr)?;
        at_most(profile, "max_recv_sge", asked.max_recv_sge, limits.max_sge)?;

        let (max_send_sge, max_inline_data, send_stride) = grant_send(profile, qp_type, asked)?;
        let (recv_sge, recv_stride) = grant_recv(profile, asked.max_recv_sge, limits.max_sge);
        let caps = QpCaps {
            max_send_wr: grant_depth(profile, asked.max_send_wr, limits.max_qp_wr),
            max_recv_wr: grant_depth(profile, asked.max_recv_wr, limits.max_qp_wr),
            max_send_sge,
            max_recv_sge: if receives { recv_sge } else { 0 },
            max_inline_data,
        };
        Ok(Self {
            caps,
            send: RingLayout {
                depth: caps.max_send_wr,
                stride: send_stride,
            },
            recv: RingLayout {
                depth: caps.max_recv_wr,
                stride: recv_stride,
            },
        })
    }

    /// With nothing beyond what was asked, but room for one request of one SGE.
    pub fn exactly(mut self, asked: QpCaps) -> Self {
        let (caps, least) = (&mut self.caps, |granted: u32, asked: u32| {
            granted.min(asked.max(1))
        });
        (caps.max_send_wr, caps.max_recv_wr) = (
            least(caps.max_send_wr, asked.max_send_wr),
            least(caps.max_recv_wr, asked.max_recv_wr),
        );
        (caps.max_send_sge, caps.max_recv_sge) = (
            least(caps.max_send_sge, asked.max_send_sge),
            least(caps.max_recv_sge, asked.max_recv_sge),
        );
        caps.max_inline_data = caps.max_inline_data.min(asked.max_inline_data);
        (self.send.depth, self.recv.depth) = (caps.max_send_wr, caps.max_recv_wr);
        self
    }

    /// The size of the QP's memory.
    pub fn bytes(&self) -> usize {
        (WorkQueue::words(self.send) + WorkQueue::words(self.recv)) * 8
    }
}

/// An SRQ's granted capabilities and its ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SrqLayout {
    /// The depth is the granted `max_wr`.
    pub ring: RingLayout,
    /// SGEs in a request.
    pub max_sge: u32,
}

impl SrqLayout {
    /// Grants at least what is asked, or says which value is wrong.
    pub fn grant(profile: &Profile, max_wr: u32, max_sge: u32) -> Result<Self, Refusal> {
        at_most(profile, "max_sge", max_sge, profile.limits.max_srq_sge)?;
        let (max_sge, stride) = grant_recv(profile, max_sge, profile.limits.max_srq_sge);
        Self {
            ring: RingLayout { depth: 0, stride },
            max_sge,
        }
        .resized(profile, max_wr)
    }

    /// The same with another depth.
    pub fn resized(mut self, profile: &Profile, max_wr: u32) -> Result<Self, Refusal> {
        require!(max_wr > 0, EINVAL, "max_wr is 0");
        at_most(profile, "max_wr", max_wr, profile.limits.max_srq_wr)?;
        self.ring.depth = grant_depth(profile, max_wr, profile.limits.max_srq_wr);
        Ok(self)
    }

    /// The size of the SRQ's memory.
    pub fn bytes(&self) -> usize {
        WorkQueue::words(self.ring) * 8
    }

    /// Views memory of [`Self::bytes`].
    pub fn view(&self, memory: SharedMemory) -> WorkQueue {
        WorkQueue::new(memory, self.ring)
    }
}

/// A CQ's ring. The depth is the granted `cqe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CqLayout {
    /// The ring.
    pub ring: RingLayout,
}

impl CqLayout {
    /// Grants one fewer than the first power of two above `cqe`, as hardware does.
    pub fn grant(profile: &Profile, cqe: u32) -> Result<Self, Refusal> {
        require!(cqe > 0, EINVAL, "cqe is 0");
        at_most(profile, "cqe", cqe, profile.limits.max_cqe)?;
        let depth = ((cqe + 1).next_power_of_two() - 1).min(profile.limits.max_cqe);
        let inline = if profile.scatter_to_cqe {
            InlineData::MAX as u32
        } else {
            0
        };
        Ok(Self {
            ring: RingLayout {
                depth,
                stride: MIN_STRIDE + inline,
            },
        })
    }

    /// The size of the CQ's memory.
    pub fn bytes(&self) -> usize {
        self.ring.words() * 8
    }
}

fn at_most(profile: &Profile, name: &str, asked: u32, max: u32) -> Result<(), Refusal> {
    require!(
        asked <= max,
        EINVAL,
        "{name} {asked} exceeds {max}, the limit of profile {}",
        profile.name
    );
    Ok(())
}

fn grant_depth(profile: &Profile, asked: u32, max: u32) -> u32 {
    match profile.wqe.depth {
        Depth::PowerOfTwo if asked > 0 => asked.next_power_of_two().min(max),
        _ => asked,
    }
}

fn stride_for(size: u32) -> u32 {
    size.max(MIN_STRIDE).next_power_of_two()
}

/// The bytes that hold either this many SGEs or this much inline data.
fn body(sges: u32, inline: u32) -> u32 {
    (SEGMENT * sges).max((inline + INLINE_HEADER).next_multiple_of(SEGMENT))
}

/// Returns the SGEs, the inline bytes and the stride.
fn grant_send(
    profile: &Profile,
    qp_type: QpType,
    asked: QpCaps,
) -> Result<(u32, u32, u32), Refusal> {
    let geometry = &profile.wqe;
    let (header, max_sge, max_inline) = match qp_type {
        QpType::Ud => (
            SEGMENT + UD_SEGMENT,
            geometry.max_ud_sge,
            geometry.max_ud_inline,
        ),
        _ => (2 * SEGMENT, profile.limits.max_sge, geometry.max_inline),
    };
    let (sges, inline) = (asked.max_send_sge, asked.max_inline_data);
    for (name, asked, max) in [
        ("max_send_sge", sges, max_sge),
        ("max_inline_data", inline, max_inline),
    ] {
        require!(
            asked <= max,
            EINVAL,
            "{name} {asked} exceeds {max}, the limit of profile {} for {qp_type}",
            profile.name
        );
    }

    let reserved = match geometry.scheme {
        WqeScheme::Blocks if qp_type != QpType::Ud => BLOCKS_OVERHEAD,
        _ => header,
    };
    let size = reserved + body(sges, inline);
    require!(
        size <= geometry.max_descriptor,
        EINVAL,
        "{sges} SGEs or {inline} inline bytes need a WQE of {size} bytes, and profile {} allows {}",
        profile.name,
        geometry.max_descriptor
    );
    let room = |rounded: u32| rounded.min(geometry.max_descriptor) - reserved;
    let (sges, inline) = match geometry.scheme {
        WqeScheme::Stride => (
            room(stride_for(size)) / SEGMENT,
            room(stride_for(size)) - INLINE_HEADER,
        ),
        WqeScheme::Blocks => (sges, room(size.next_multiple_of(BLOCK)) - INLINE_HEADER),
        WqeScheme::Shared => (sges.max(inline / SEGMENT), inline.max(sges * SEGMENT)),
    };
    let (sges, inline) = (sges.min(max_sge), inline.min(max_inline));
    Ok((sges, inline, stride_for(header + body(sges, inline))))
}

/// Returns the SGEs and the stride.
fn grant_recv(profile: &Profile, sges: u32, max_sge: u32) -> (u32, u32) {
    let stride = stride_for(SEGMENT + SEGMENT * sges);
    let granted = match profile.wqe.scheme {
        WqeScheme::Stride => (stride.min(profile.wqe.max_descriptor) - SEGMENT) / SEGMENT,
        WqeScheme::Blocks => sges.next_power_of_two().min((stride - SEGMENT) / SEGMENT),
        WqeScheme::Shared => sges,
    };
    (granted.min(max_sge).max(sges), stride)
}
