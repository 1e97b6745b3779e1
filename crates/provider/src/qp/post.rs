//! Posting to a QP. Unless a request is refused, nothing here allocates, and only waking a
//! sleeping daemon takes a system call.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use softhca_control::{Verb, full_send_queue};
use softhca_queue::{Bind, Operation, Payload, SendRequest, Sge};
use softhca_types::{
    Access, MwType, QpState, QpType, Refusal, SendFlags, WrOpcode, refusal, require,
};

use super::{Qp, Queues};
use crate::Result;
use crate::srq::post_receives;
use crate::strict::QueueId;
use crate::sync::MutexGuard;
use softhca_fault::Function;

/// A request that makes a completion.
pub fn signaled(wr_id: u64, operation: Operation) -> SendRequest {
    SendRequest {
        wr_id,
        operation,
        flags: SendFlags::SIGNALED,
        xrc_srqn: 0,
    }
}

/// Send requests that are in the ring and that the device does not know of yet. It holds the send
/// queue's lock. Dropping it discards them, as `ibv_wr_abort` does.
pub struct SendBatch<'a> {
    qp: &'a Qp,
    queue: Option<(&'a Queues, MutexGuard<'a, Vec<u8>>)>,
    staged: u32,
    refused: Option<Refusal>,
}

/// Whether the daemon must hear that a send has been posted after one was refused. It hears that
/// once, since a program may fill its queue millions of times.
#[derive(Default)]
pub(super) struct Recovery(AtomicU8);

impl Recovery {
    const DUE: u8 = 1;
    const TOLD: u8 = 2;

    fn refused(&self) {
        self.0.fetch_max(Self::DUE, Relaxed);
    }

    #[inline]
    fn is_due(&self) -> bool {
        self.0.load(Relaxed) == Self::DUE && self.0.swap(Self::TOLD, Relaxed) == Self::DUE
    }
}

impl Qp {
    /// Posts one send request.
    #[inline]
    pub fn post_send(&self, request: &SendRequest, payload: Payload<'_>) -> Result<()> {
        self.post_sends(|batch| batch.push(request, payload))
    }

    /// `ibv_post_send`: posts what `fill` pushes, also if it then fails, with one doorbell.
    #[inline]
    pub fn post_sends(&self, fill: impl FnOnce(&mut SendBatch<'_>) -> Result<()>) -> Result<()> {
        self.post_as(Function::PostSend, fill)
    }

    #[inline]
    fn post_as(
        &self,
        verb: Function,
        fill: impl FnOnce(&mut SendBatch<'_>) -> Result<()>,
    ) -> Result<()> {
        self.verb(verb, || {
            let mut batch = self.start_batch();
            let result = fill(&mut batch);
            batch.publish();
            Ok(result.inspect_err(|_| self.send_refused(0))?)
        })
    }

    #[cold]
    fn posted_again(&self) {
        // The post has succeeded, whatever the daemon says.
        let _ = self.context.call::<()>(&Verb::PostedAgain {
            qp_num: self.qp_num(),
        });
    }

    #[cold]
    fn send_refused(&self, staged: u32) {
        self.0.recovery.refused();
        if let Some(checker) = self.context.checker() {
            checker.send_refused(self.handle, staged);
        }
    }

    /// `ibv_wr_start`: begins requests of which all or none are posted.
    #[inline]
    pub fn start_batch(&self) -> SendBatch<'_> {
        let queues = self.0.queues.as_ref();
        SendBatch {
            qp: self,
            queue: queues.map(|queues| (queues, queues.sending.lock())),
            staged: 0,
            refused: None,
        }
    }

    /// `ibv_bind_mw`: posts the bind of a type 1 window.
    pub fn bind_window(&self, wr_id: u64, flags: SendFlags, bind: Bind) -> Result<()> {
        self.post_as(Function::BindMw, |batch| {
            require!(
                bind.mw_type == MwType::Type1,
                EINVAL,
                "the window is of type 2"
            );
            require!(
                !bind.access.contains(Access::ZERO_BASED),
                EINVAL,
                "a type 1 window cannot be ZERO_BASED"
            );
            let request = SendRequest {
                flags,
                ..signaled(wr_id, Operation::Bind(bind))
            };
            batch.push(&request, Payload::Sges(&[]))
        })
    }

    /// Posts one receive.
    #[inline]
    pub fn post_recv(&self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        self.post_recvs([(wr_id, sges)])
    }

    /// `ibv_post_recv`: posts each wr_id with its SGEs. If one is refused, it is the last that was
    /// taken from the iterator, and those before it stay posted.
    #[inline]
    pub fn post_recvs<'a>(
        &self,
        requests: impl IntoIterator<Item = (u64, &'a [Sge])>,
    ) -> Result<()> {
        self.verb(Function::PostRecv, || {
            let (qp_num, qp_type) = (self.qp_num(), self.qp_type());
            let queues = self
                .0
                .queues
                .as_ref()
                .filter(|_| qp_type != QpType::XrcSend);
            let queues = queues.ok_or_else(|| refusal!(EINVAL, "XRC QPs have no receive queue"))?;
            require!(
                queues.srq.is_none(),
                EINVAL,
                "QP {qp_num} receives through its SRQ"
            );

            let lock = queues.receiving.lock();
            require!(
                queues.memory.state() != QpState::Reset,
                EINVAL,
                "QP {qp_num} is in RESET, and takes receives from INIT on"
            );
            self.context.0.tools.posting();
            let name = format_args!("the receive queue of QP {qp_num}");
            let result = post_receives(
                self,
                &queues.memory.recv,
                &queues.targets,
                name,
                self.0.caps.max_recv_sge,
                requests,
            );
            drop(lock);
            if queues.memory.needs_flush() {
                self.context.ring(queues.doorbell);
            }
            Ok(result?)
        })
    }

    /// Checks a request, with `ahead` staged before it, against the state and what was granted.
    #[inline]
    fn admit(&self, queues: &Queues, ahead: u32, operation: &Operation, size: Size) -> Result<()> {
        let (qp_num, qp_type, caps) = (self.qp_num(), self.qp_type(), &self.0.caps);
        let (state, opcode) = (queues.memory.state(), operation.opcode());
        require!(
            state >= QpState::Rts,
            EINVAL,
            "QP {qp_num} is in {state}, and takes sends from RTS on"
        );
        if queues.opcodes & 1 << opcode as u32 == 0 {
            require!(
                qp_type.supports(opcode),
                EINVAL,
                "{qp_type} QPs do not have {opcode}"
            );
            let lacking = self.context.profile().lacks_opcode(opcode);
            lacking.map_or(Ok(()), |feature| self.context.needs(feature))?;
        }
        require!(
            matches!(operation, Operation::SendDatagram { .. }) == (qp_type == QpType::Ud),
            EINVAL,
            "a send has an address handle on a UD QP and on no other, and QP {qp_num} is {qp_type}"
        );
        require!(
            ahead < queues.memory.send.room(),
            ENOMEM,
            "{} with {} requests; a slot comes back only when a completion at or after it is polled",
            full_send_queue(qp_num),
            caps.max_send_wr
        );
        match (opcode, size) {
            (WrOpcode::BindMw | WrOpcode::LocalInv | WrOpcode::Flush, _) => {}
            (WrOpcode::AtomicWrite, size) => {
                require!(
                    matches!(size, Size::Inline(8)),
                    EINVAL,
                    "{opcode} takes 8 inline bytes"
                );
            }
            (WrOpcode::AtomicCmpAndSwp | WrOpcode::AtomicFetchAndAdd, Size::Sges(sges @ 2..)) => {
                return Err(refusal!(EINVAL, "{opcode} takes one SGE, not {sges}"));
            }
            (_, Size::Sges(sges)) => require!(
                sges <= caps.max_send_sge as usize,
                EINVAL,
                "the request has {sges} SGEs and QP {qp_num} was granted max_send_sge {}",
                caps.max_send_sge
            ),
            (_, Size::Inline(bytes)) => {
                require!(
                    opcode.carries_payload(),
                    EINVAL,
                    "{opcode} cannot be inline"
                );
                if bytes > caps.max_inline_data as usize {
                    return Err(Refusal {
                        errno: self.context.profile().wqe.inline_errno,
                        message: format!(
                            "the request has {bytes} inline bytes and QP {qp_num} was granted \
                             max_inline_data {}",
                            caps.max_inline_data
                        ),
                    });
                }
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Size {
    Sges(usize),
    Inline(usize),
}

impl SendBatch<'_> {
    /// Checks a request and writes it into the ring.
    #[inline]
    pub fn push(&mut self, request: &SendRequest, payload: Payload<'_>) -> Result<()> {
        let size = match payload {
            Payload::Sges(sges) => Size::Sges(sges.len()),
            Payload::Inline(bytes) => Size::Inline(bytes.len()),
        };
        self.admit(request, size)?;
        if let Some((queues, _)) = &self.queue {
            queues.memory.send.stage_send(self.staged, request, payload);
            self.staged += 1;
        }
        Ok(())
    }

    /// Like [`Self::push`], with inline data in pieces. None is read unless all fit.
    #[inline]
    pub fn push_gathered<'p>(
        &mut self,
        request: &SendRequest,
        pieces: impl Iterator<Item = &'p [u8]> + Clone,
    ) -> Result<()> {
        let length = pieces
            .clone()
            .map(<[u8]>::len)
            .fold(0, usize::saturating_add);
        self.admit(request, Size::Inline(length))?;
        if let Some((queues, gathered)) = &mut self.queue {
            gathered.clear();
            if request.operation.opcode().carries_payload() {
                pieces.for_each(|piece| gathered.extend_from_slice(piece));
            }
            queues
                .memory
                .send
                .stage_send(self.staged, request, Payload::Inline(gathered));
            self.staged += 1;
        }
        Ok(())
    }

    #[inline]
    fn admit(&mut self, request: &SendRequest, size: Size) -> Result<()> {
        let result = match &self.queue {
            Some((queues, _)) => self.qp.admit(queues, self.staged, &request.operation, size),
            None => Err(refusal!(EINVAL, "an XRC receive QP has no send queue")),
        };
        result.inspect_err(|refusal| self.refuse(refusal))
    }

    /// Makes [`Self::complete`] fail, as a refused push does.
    #[cold]
    pub fn refuse(&mut self, refusal: &Refusal) {
        self.refused.get_or_insert_with(|| refusal.clone());
    }

    /// `ibv_wr_complete`: posts all requests, or none if one was refused.
    #[inline]
    pub fn complete(mut self) -> Result<()> {
        self.qp
            .verb(Function::PostSend, || match self.refused.take() {
                Some(refusal) => {
                    self.qp.send_refused(self.staged);
                    Err(refusal.into())
                }
                None => {
                    self.publish();
                    Ok(())
                }
            })
    }

    #[inline]
    fn publish(self) {
        if let Some((queues, lock)) = self.queue.filter(|_| self.staged > 0) {
            self.qp.context.0.tools.posting();
            if let Some(checker) = self.qp.context.checker() {
                let queue = QueueId::Send(self.qp.handle);
                checker.posting(queue, &queues.memory.send, self.staged);
            }
            queues.memory.send.publish(self.staged);
            drop(lock);
            self.qp.context.ring(queues.doorbell);
            if self.qp.0.recovery.is_due() {
                self.qp.posted_again();
            }
        }
    }
}
