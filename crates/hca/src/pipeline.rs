//! The steps that a requester or responder has decided on and memory has not caught up with.
//!
//! Steps finish in order. A run of reads or of writes becomes one [`Transfer`], and steps that
//! need no memory, such as ACKs and completions, wait for the copies before them. Keys are
//! resolved when the transfer starts, so only transfers that are away can outlive a key.

use std::collections::VecDeque;

use bytes::Bytes;
use softhca_queue::{Sge, Sges};
use softhca_types::{Cause, ContextId, Key, Qpn};

use crate::dma::{AtomicOp, Dma, Drain, Piece, Transfer, TransferId, TransferKind};
use crate::memory::Authority;
use crate::resources::Resources;

/// `IOV_MAX` would split a longer transfer anyway.
const MAX_PIECES: usize = 512;

/// What a step needs before it can finish.
pub(crate) enum Need<'a> {
    Nothing,
    /// It changes keys, so nothing after it may be resolved before it has finished.
    Barrier,
    /// With `partial`, the step will come back for more and nothing may overtake it.
    Read {
        sges: Sges,
        by: Authority,
        may_borrow: bool,
        partial: bool,
    },
    Write {
        sge: Sge,
        by: Authority,
        data: &'a mut Bytes,
        ends: bool,
    },
    Atomic {
        sge: Sge,
        by: Authority,
        op: AtomicOp,
    },
    /// It cannot start in this turn.
    Later,
}

/// A step whose turn has come, with what was read for it or why its memory was not reached.
pub(crate) type Finished<S> = (S, Result<Bytes, Cause>);

#[derive(Debug)]
pub(crate) struct Pipeline<S> {
    steps: VecDeque<S>,
    state: State,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Idle,
    /// The driver has the batch's transfer.
    Away(TransferId, Box<Batch>),
    /// The batch's steps are being handed out.
    Copied(Box<Batch>),
    /// A key was invalidated, and copies that began under it are still away.
    Draining(Drain),
}

/// The first steps of a pipeline and their transfer.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    transfer: Transfer,
    /// For each step, how many pieces it has.
    steps: VecDeque<usize>,
    /// For each piece, the key and address that it was asked for by.
    names: Vec<(Key, u64)>,
    /// The first piece of the next step.
    next_piece: usize,
    context: ContextId,
}

impl<S> Default for Pipeline<S> {
    fn default() -> Self {
        Self {
            steps: VecDeque::new(),
            state: State::Idle,
        }
    }
}

impl<S> Pipeline<S> {
    #[inline]
    pub(crate) fn push(&mut self, step: S) {
        self.steps.push_back(step);
    }

    /// Puts back the rest of a step that asked for a partial read.
    pub(crate) fn resume(&mut self, step: S) {
        self.steps.push_front(step);
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.steps.len()
    }

    /// Whether it waits for the driver.
    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        matches!(self.state, State::Away(..) | State::Draining(_))
    }

    /// Whether memory may still be touched for it.
    pub(crate) fn is_away(&self) -> bool {
        matches!(self.state, State::Away(..))
    }

    /// Whether another turn would get further.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !self.steps.is_empty() && !self.is_blocked()
    }

    /// Removes unwanted steps among those whose copy has not begun.
    pub(crate) fn cancel(&mut self, mut unwanted: impl FnMut(&S) -> bool) {
        let mut begun = match &self.state {
            State::Away(_, batch) | State::Copied(batch) => batch.steps.len(),
            State::Idle | State::Draining(_) => 0,
        };
        self.steps.retain(|step| match begun.checked_sub(1) {
            Some(fewer) => {
                begun = fewer;
                true
            }
            None => !unwanted(step),
        });
    }

    /// Lets no further step finish until these transfers are back. Only for a barrier step.
    pub(crate) fn wait_for(&mut self, drain: Drain, resources: &mut Resources, qpn: Qpn) {
        if !resources.in_flight.is_drained(&drain) {
            self.state = State::Draining(drain);
            resources.draining.push(qpn);
        }
    }

    /// Takes a transfer back if it is this pipeline's, and otherwise leaves it.
    pub(crate) fn handle_transfer(&mut self, id: TransferId, transfer: &mut Transfer) {
        self.state = match std::mem::take(&mut self.state) {
            State::Away(away, mut batch) if away == id => {
                batch.transfer = std::mem::take(transfer);
                State::Copied(batch)
            }
            other => other,
        };
    }

    /// The next step that can finish, copying for it and those behind it if need be.
    ///
    /// `need` is given the part of `budget` that earlier reads have left.
    #[inline]
    pub(crate) fn next(
        &mut self,
        qpn: Qpn,
        resources: &mut Resources,
        dma: &mut dyn Dma,
        budget: &mut u32,
        need: impl Fn(&mut S, u32) -> Need<'_>,
    ) -> Option<Finished<S>> {
        match &self.state {
            State::Copied(_) => return self.hand_out(resources),
            State::Away(..) => return None,
            State::Draining(drain) if resources.in_flight.is_drained(drain) => {
                self.state = State::Idle
            }
            State::Draining(_) => {
                if !resources.draining.contains(&qpn) {
                    resources.draining.push(qpn);
                }
                return None;
            }
            State::Idle => {}
        }
        match need(self.steps.front_mut()?, *budget) {
            Need::Nothing | Need::Barrier => {
                return Some((self.steps.pop_front()?, Ok(Bytes::new())));
            }
            Need::Later => return None,
            _ => {}
        }

        let mut batch = resources.spare_batch.take().unwrap_or_default();
        for step in &mut self.steps {
            match batch.add(need(step, *budget), resources, budget) {
                Ok(true) => {}
                Err(cause) if batch.steps.is_empty() => {
                    batch.recycle(resources);
                    return Some((self.steps.pop_front()?, Err(cause)));
                }
                // A later step's failure is found again when its turn comes.
                Ok(false) | Err(_) => break,
            }
        }
        self.state = match resources
            .in_flight
            .start(dma, &mut batch.transfer, batch.context, qpn)
        {
            Some(id) => State::Away(id, batch),
            None => State::Copied(batch),
        };
        self.hand_out(resources)
    }

    #[inline]
    fn hand_out(&mut self, resources: &mut Resources) -> Option<Finished<S>> {
        let State::Copied(batch) = &mut self.state else {
            return None;
        };
        let result = batch.next_result()?;
        if (result.is_err() || batch.steps.is_empty())
            && let State::Copied(batch) = std::mem::take(&mut self.state)
        {
            batch.recycle(resources);
        }
        Some((self.steps.pop_front()?, result))
    }
}

impl Batch {
    /// Takes a step in if it fits. Returns whether more may follow.
    #[inline]
    fn add(
        &mut self,
        need: Need<'_>,
        resources: &Resources,
        budget: &mut u32,
    ) -> Result<bool, Cause> {
        let first = self.transfer.pieces.len();
        let kind = match need {
            Need::Nothing => {
                self.steps.push_back(0);
                return Ok(true);
            }
            Need::Barrier | Need::Later => return Ok(false),
            Need::Read { may_borrow, .. } => TransferKind::Read { may_borrow },
            Need::Write { .. } => TransferKind::Write,
            Need::Atomic { op, .. } => TransferKind::Atomic(op),
        };
        if first > 0 && (kind != self.transfer.kind || first >= MAX_PIECES) {
            return Ok(false);
        }
        self.transfer.kind = kind;

        let (sges, by) = match &need {
            Need::Read { sges, by, .. } => (&sges[..], by),
            Need::Write { sge, by, .. } | Need::Atomic { sge, by, .. } => {
                (std::slice::from_ref(sge), by)
            }
            _ => return Ok(false),
        };
        for sge in sges {
            let place = resources
                .keys
                .resolve(Key(sge.lkey), sge.addr, sge.length.into(), by);
            let Some(place) = place
                .as_ref()
                .ok()
                .filter(|place| first == 0 || place.context == self.context)
            else {
                self.transfer.pieces.truncate(first);
                self.names.truncate(first);
                return place.map(|_| false);
            };
            self.context = place.context;
            self.names.push((Key(sge.lkey), sge.addr));
            let (space, address, length) = (place.space, place.address, sge.length);
            self.transfer.pieces.push(Piece {
                space,
                region: place.region,
                address,
                length,
                ends: false,
                data: Bytes::new(),
            });
        }
        self.steps.push_back(sges.len());

        let Some(last) = self.transfer.pieces.last_mut() else {
            return Ok(false);
        };
        Ok(match need {
            Need::Read { sges, partial, .. } => {
                last.ends = true;
                *budget = budget.saturating_sub(sges.iter().map(|sge| sge.length).sum());
                !partial
            }
            Need::Write { data, ends, .. } => {
                (last.data, last.ends) = (std::mem::take(data), ends);
                true
            }
            _ => false,
        })
    }

    #[inline]
    fn next_result(&mut self) -> Option<Result<Bytes, Cause>> {
        let count = self.steps.pop_front()?;
        self.next_piece += count;
        Some(if self.next_piece > self.transfer.done {
            let (key, address) = self.names[self.transfer.done];
            Err(Cause::Unmapped { key, address })
        } else if count == 0 || self.transfer.kind == TransferKind::Write {
            Ok(Bytes::new())
        } else {
            Ok(std::mem::take(
                &mut self.transfer.pieces[self.next_piece - 1].data,
            ))
        })
    }

    /// Keeps the allocations for whichever pipeline copies next.
    fn recycle(mut self: Box<Self>, resources: &mut Resources) {
        self.transfer.pieces.clear();
        self.steps.clear();
        self.names.clear();
        (self.transfer.done, self.next_piece) = (0, 0);
        resources.spare_batch = Some(self);
    }
}

/// The parts of `sges` that hold `length` bytes from `offset` on. None of them is empty.
#[inline]
pub(crate) fn slice(sges: &[Sge], mut offset: u64, mut length: u32) -> impl Iterator<Item = Sge> {
    sges.iter().filter_map(move |sge| {
        let skipped = offset.min(sge.length.into());
        offset -= skipped;
        let taken = length.min(sge.length - skipped as u32);
        length -= taken;
        (taken > 0).then_some(Sge {
            addr: sge.addr.wrapping_add(skipped),
            length: taken,
            ..*sge
        })
    })
}

/// Cuts a payload that belongs at `offset` of `sges` into a write for each SGE that it touches.
/// The flag says which of them is the last.
#[inline]
pub(crate) fn scatter(
    sges: &[Sge],
    offset: u64,
    mut payload: Bytes,
) -> impl Iterator<Item = (Sge, Bytes, bool)> {
    slice(sges, offset, payload.len() as u32).map(move |sge| {
        let data = payload.split_to(sge.length as usize);
        (sge, data, payload.is_empty())
    })
}
