//! The responder: carries out the peer's requests and answers them (IBA 9.7.4).
//!
//! A request packet passes these checks in order: PSN, opcode sequence, payload length, the QP's
//! rights, a receive or a READ slot, and the key. PSNs are counted from the QP's first and never
//! wrap here.

mod chaos;
mod claim;
mod datagram;
mod execute;
mod receive;
mod rejection;
mod request;
mod sequence;
mod step;

use std::collections::VecDeque;

use crate::memory::region::Authority;
use crate::payload::Packet;
use receive::Receive;
use softhca_types::{Cause, EventType, QpState, QpType, WcStatus};
use softhca_wire::Reth;
use step::Step;

use crate::common::Cx;
use crate::link::Grh;
use crate::pipeline::Pipeline;

/// Requests are dropped while this many steps wait for slow memory or a long READ.
const MAX_BACKLOG: usize = 4096;

/// A READ or atomic that may be asked for again.
#[derive(Debug)]
struct Past {
    psns: std::ops::Range<u64>,
    repeats: u32,
    /// What an atomic found, once it has run.
    original: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Responder {
    pub(crate) pipeline: Pipeline<Step>,
    expected: u64,
    /// Counts whole messages.
    msn: u32,
    /// The SEND or WRITE whose last packet has not come yet.
    message: Option<Message>,
    /// How many NAKs the expected PSN has had. Packets beyond it get no more.
    naks: u32,
    /// A fatal error is in the pipeline.
    halted: bool,
    /// The receives that have been taken and not completed, oldest first.
    claimed: VecDeque<Receive>,
    /// The last of `claimed` belongs to no message, because its own was damaged.
    has_spare: bool,
    /// The index of the next request in the QP's own receive queue.
    fetched: u64,
    /// That queue's producer index when it was last read.
    posted: u64,
    history: VecDeque<Past>,
    /// READs and atomics in the pipeline, duplicates aside.
    unanswered: u8,
    /// An ACK that a later one may replace: its PSN and MSN.
    pending_ack: Option<(u64, u32)>,
    /// The PSN of the last ACK or NAK, and how many in a row have had it.
    last_answer: (u64, u32),
    /// Boxed, because only chaos makes one.
    hold: Option<Box<chaos::Hold>>,
    /// The PSN of the last request that was no READ.
    last_change: u64,
    has_received: bool,
    has_flushed: bool,
}

impl Responder {
    /// The next PSN, counted from the first.
    pub(crate) fn expected(&self) -> u64 {
        self.expected
    }

    /// The index of the next receive to fetch.
    pub(crate) fn fetched(&self) -> u64 {
        self.fetched
    }

    /// How many fetched receives have not completed.
    pub(crate) fn in_progress(&self) -> usize {
        self.claimed.len()
    }

    #[inline]
    pub(crate) fn handle_request(
        &mut self,
        cx: &mut Cx<'_>,
        route: &Grh,
        packet: &mut Packet,
        count: u32,
    ) {
        if self.halted {
            return cx.drop_packet(
                route,
                &packet.headers,
                Cause::QpInError {
                    qpn: cx.qp.info.qpn,
                },
            );
        } else if self.pipeline.len() > MAX_BACKLOG {
            return cx.drop_packet(route, &packet.headers, Cause::Backlog);
        }
        let qp_type = cx.qp.info.qp_type;
        if !std::mem::replace(&mut self.has_received, true)
            && cx.qp.state() == QpState::Rtr
            && qp_type.is_connected()
        {
            cx.raise(EventType::CommEst);
        }
        match qp_type {
            QpType::Ud => self.handle_datagram(cx, route, packet),
            QpType::Uc => self.handle_unreliable(cx, route, packet),
            _ => self.handle_reliable(cx, packet, count),
        }
    }

    /// Completes every receive with a flush error, once memory is no longer in use for any.
    pub(crate) fn flush(&mut self, cx: &mut Cx<'_>) {
        if self.pipeline.is_away() {
            return;
        }
        self.pipeline = Pipeline::default();
        self.claim_all(cx);
        for receive in self.claimed.drain(..) {
            receive.fail(cx, WcStatus::WrFlushErr, Cause::Flushed);
        }
        let uses_srq = cx.qp.srq.is_some() || cx.qp.info.qp_type == QpType::XrcRecv;
        if !std::mem::replace(&mut self.has_flushed, true) && uses_srq {
            cx.raise(EventType::QpLastWqeReached);
        }
    }

    /// Gives back the slots of SRQ requests that will never complete.
    pub(crate) fn abandon(self, cx: &mut Cx<'_>) {
        for receive in &self.claimed {
            if let Some(srq) = receive.srq.and_then(|srq| cx.resources.srqs.get(&srq)) {
                srq.ring.retire_one();
            }
        }
    }
}

/// A SEND or WRITE under way.
#[derive(Clone, Copy, Debug)]
struct Message {
    /// Where a WRITE goes; `None` for a SEND.
    target: Option<(Reth, Authority)>,
    /// How many bytes have come.
    length: u64,
    /// Whether the last claimed receive is this message's.
    has_receive: bool,
}
