//! `rnr` and `nak=KIND`

use crate::Facts;
use crate::syntax::{Parsed, Terms};

/// The responder refuses a request that it could have carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    /// The requester waits and tries again, if its `rnr_retry` allows.
    ReceiverNotReady,
    /// The requester goes back and sends again, if its `retry_cnt` allows.
    Sequence,
    /// Both QPs fail, the requester with `IBV_WC_REM_INV_REQ_ERR`.
    InvalidRequest,
    /// Both QPs fail, the requester with `IBV_WC_REM_ACCESS_ERR`.
    RemoteAccess,
    /// Both QPs fail, the requester with `IBV_WC_REM_OP_ERR`.
    RemoteOperation,
}

impl Nak {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        const KINDS: &[(&str, Nak)] = &[
            ("sequence", Nak::Sequence),
            ("invalid_request", Nak::InvalidRequest),
            ("remote_access", Nak::RemoteAccess),
            ("remote_operation", Nak::RemoteOperation),
            ("rnr", Nak::ReceiverNotReady),
        ];
        terms.action.required()?.one_of("NAK", KINDS)
    }

    /// An adapter is "not ready" only for a packet that takes a receive.
    pub(super) fn applies(self, facts: &Facts) -> bool {
        self != Self::ReceiverNotReady || facts.work.is_some_and(|work| work.is_receive())
    }
}
