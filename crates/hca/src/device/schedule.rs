//! Whose turn it is. An idle QP is in none of these structures.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;
use softhca_types::Qpn;

use crate::qp::Qp;
use crate::time::Instant;

type Qps = FxHashMap<Qpn, Box<Qp>>;

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// QPs with packets to digest. They go first, so that payloads are placed while they are in
    /// the cache and do not pile up.
    inbound: VecDeque<Qpn>,
    /// QPs with something to send, in turn.
    outbound: VecDeque<Qpn>,
    /// No QP's deadline is before its entry. Most deadlines are put off or cancelled, so an
    /// entry is corrected only when it comes to the top.
    timers: BinaryHeap<Reverse<(Instant, Qpn)>>,
}

impl Schedule {
    pub(super) fn is_empty(&self) -> bool {
        self.inbound.is_empty() && self.outbound.is_empty()
    }

    #[inline]
    pub(super) fn has_inbound(&self) -> bool {
        !self.inbound.is_empty()
    }

    #[inline]
    pub(super) fn wake_inbound(&mut self, qp: &mut Qp) {
        if !std::mem::replace(&mut qp.in_inbound, true) {
            self.inbound.push_back(qp.common.info.qpn);
        }
    }

    #[inline]
    pub(super) fn wake_outbound(&mut self, qp: &mut Qp) {
        if !std::mem::replace(&mut qp.in_outbound, true) {
            self.outbound.push_back(qp.common.info.qpn);
        }
    }

    /// For a QP that has waited already.
    pub(super) fn wake_first(&mut self, qp: &mut Qp) {
        if !std::mem::replace(&mut qp.in_outbound, true) {
            self.outbound.push_front(qp.common.info.qpn);
        }
    }

    /// The next QP, and whether it may send.
    #[inline]
    pub(super) fn next_turn<'a>(
        &mut self,
        may_send: bool,
        qps: &'a mut Qps,
    ) -> Option<(&'a mut Qp, bool)> {
        let (qpn, sends) = loop {
            let (qpn, sends) = match self.inbound.pop_front() {
                Some(qpn) => (qpn, false),
                None => (may_send.then(|| self.outbound.pop_front())??, true),
            };
            if qps.contains_key(&qpn) {
                break (qpn, sends);
            }
        };
        let qp = qps.get_mut(&qpn)?;
        *(if sends {
            &mut qp.in_outbound
        } else {
            &mut qp.in_inbound
        }) = false;
        Some((qp, sends))
    }

    #[inline]
    pub(super) fn watch_deadline(&mut self, qp: &mut Qp) {
        if let Some(deadline) = qp.deadline()
            && qp.timer.is_none_or(|entry| deadline < entry)
        {
            qp.timer = Some(deadline);
            self.timers.push(Reverse((deadline, qp.common.info.qpn)));
        }
    }

    /// The first true deadline.
    pub(super) fn next_deadline(&mut self, qps: &mut Qps) -> Option<Instant> {
        loop {
            let Reverse((entry, qpn)) = *self.timers.peek()?;
            match qps.get_mut(&qpn).filter(|qp| qp.timer == Some(entry)) {
                Some(qp) if qp.deadline().is_some_and(|deadline| deadline <= entry) => {
                    return Some(entry);
                }
                outdated => {
                    self.timers.pop();
                    if let Some(qp) = outdated {
                        qp.timer = None;
                        self.watch_deadline(qp);
                    }
                }
            }
        }
    }

    /// A QP whose deadline has come. It must get a turn, which looks at its next one.
    #[inline]
    pub(super) fn next_due<'a>(&mut self, now: Instant, qps: &'a mut Qps) -> Option<&'a mut Qp> {
        if self.timers.peek()?.0.0 > now || self.next_deadline(qps)? > now {
            return None;
        }
        let qp = qps.get_mut(&self.timers.pop()?.0.1)?;
        qp.timer = None;
        Some(qp)
    }
}
