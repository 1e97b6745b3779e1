//! What a process has tried, which tells a refusal that it got over from one that stopped it.

use softhca_check::{Process, ReasonLog, Refused};
use softhca_control::Verb;
use softhca_fault::Function;
use softhca_hca::{Hca, Owner};
use softhca_types::{Errno, Handle, Instant, ObjectKind, QpState, Refusal};

/// How many objects with a refusal a process is remembered to have.
const MAX_REFUSED: usize = 64;
/// After discarding so many new QPs in a row, a process is searching for a limit.
const SEARCH: u32 = 2;

/// What a verb sets out to do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    Make,
    Modify(Handle),
    Destroy(Handle),
    /// To destroy a QP that never left RESET.
    Discard(Handle),
    /// To learn whether a fault rule fails a call.
    Ask,
    Other,
}

/// A call that is about to be carried out.
pub(crate) struct Attempt {
    function: Function,
    aim: Aim,
    process: Process,
}

impl Attempt {
    /// `None` for a request that is no verb.
    pub(crate) fn of(verb: &Verb, device: &Hca, owner: Owner, process: Process) -> Option<Self> {
        Some(Self {
            function: verb.function()?,
            aim: Aim::of(verb, device, owner),
            process,
        })
    }
}

impl Aim {
    fn of(verb: &Verb, device: &Hca, owner: Owner) -> Self {
        let is_new = |qp| {
            let qp = device.qp_named(owner.context, qp);
            qp.is_some_and(|qp| qp.attr.state == QpState::Reset && qp.info.order == 0)
        };
        match *verb {
            Verb::AllocPd
            | Verb::RegMr { .. }
            | Verb::AllocMw { .. }
            | Verb::AllocDm { .. }
            | Verb::CreateAh { .. }
            | Verb::CreateCompChannel
            | Verb::CreateCq { .. }
            | Verb::CreateSrq { .. }
            | Verb::OpenXrcd { .. }
            | Verb::CreateQp(_)
            | Verb::OpenQp { .. } => Self::Make,
            Verb::ModifyQp { qp, .. } => Self::Modify(qp),
            Verb::Destroy {
                kind: ObjectKind::Qp,
                handle,
            } if is_new(handle) => Self::Discard(handle),
            Verb::Destroy { handle, .. } => Self::Destroy(handle),
            Verb::Ask(_) => Self::Ask,
            Verb::QueryPort { .. }
            | Verb::ReregMr { .. }
            | Verb::AdviseMr { .. }
            | Verb::ReserveRing { .. }
            | Verb::ResizeCq { .. }
            | Verb::ModifySrq { .. }
            | Verb::QuerySrq { .. }
            | Verb::QueryQp { .. }
            | Verb::AttachMcast { .. }
            | Verb::DetachMcast { .. }
            | Verb::ServesFaults
            | Verb::Refused { .. }
            | Verb::PostedAgain { .. }
            | Verb::Locate { .. }
            | Verb::Check(_)
            | Verb::Close => Self::Other,
        }
    }
}

#[derive(Default)]
pub(crate) struct History {
    /// The objects that a verb has failed to modify or destroy, oldest first.
    refused: Vec<(Aim, Refused)>,
    /// The new QPs that it has discarded since it last did anything else.
    discards: u32,
    /// The objects that a library has made for itself.
    pub(crate) lent: Vec<Handle>,
}

impl History {
    pub(crate) fn failed(
        &mut self,
        now: Instant,
        Attempt {
            function,
            aim,
            process,
        }: Attempt,
        refusal: Refusal,
        log: Option<&mut ReasonLog>,
    ) {
        let refused = Refused {
            is_injected: aim == Aim::Ask,
            ..Refused::new(function, process, refusal)
        };
        tracing::info!(run = process.run.map(|run| run.0), "{refused}");
        if aim == Aim::Make && function == Function::CreateQp && self.discards >= SEARCH {
            return;
        }
        if let Aim::Modify(_) | Aim::Destroy(_) | Aim::Discard(_) = aim {
            self.refused.retain(|(other, _)| *other != aim);
            if self.refused.len() < MAX_REFUSED {
                self.refused.push((aim, refused.clone()));
            }
        }
        if let Some(log) = log {
            log.refused(now, refused);
        }
    }

    pub(crate) fn succeeded(
        &mut self,
        Attempt {
            function,
            aim,
            process,
        }: Attempt,
        log: Option<&mut ReasonLog>,
    ) {
        match aim {
            Aim::Discard(_) => self.discards += 1,
            Aim::Ask | Aim::Other => return,
            _ if function != Function::CreateQp => self.discards = 0,
            _ => {}
        }
        if let Aim::Destroy(handle) = aim {
            self.lent.retain(|lent| *lent != handle);
        }
        let is_retry = self
            .refused
            .extract_if(.., |(other, _)| *other == aim)
            .count()
            > 0;
        // The log has one entry for all objects that a verb has failed on.
        let is_over = aim == Aim::Make
            || is_retry
                && !self
                    .refused
                    .iter()
                    .any(|(_, it)| it.function == Some(function));
        if let Some(log) = log.filter(|_| is_over) {
            log.forget(|refused| {
                let does_without = aim == Aim::Make && refused.refusal.errno == Errno::EOPNOTSUPP;
                refused.process.pid == process.pid
                    && (refused.function == Some(function) || does_without)
            });
        }
    }

    /// The first failure to destroy an object of the program's own.
    pub(crate) fn failed_destruction(&self) -> Option<&Refused> {
        self.refused.iter().find_map(|(aim, refused)| match aim {
            Aim::Destroy(handle) | Aim::Discard(handle) if !self.lent.contains(handle) => {
                Some(refused)
            }
            _ => None,
        })
    }
}
