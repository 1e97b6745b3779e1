//! `complete=STATUS[,applied=none|partial|all]`

use softhca_types::{WcOpcode, WcStatus};

use crate::selector::TrafficSelector;
use crate::syntax::{Parsed, Terms};

/// A work request ends with an error, and the QP goes on as hardware would after that error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Complete {
    /// What the completion says.
    pub status: WcStatus,
    /// How much of the request still takes effect.
    pub applied: Applied,
}

/// An error completion does not tell a program whether the request had an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// No byte moves.
    None,
    /// The first half of the bytes move.
    Partial,
    /// The request is carried out, and only its completion is wrong.
    All,
}

impl Complete {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        const AMOUNTS: &[(&str, Applied)] = &[
            ("none", Applied::None),
            ("partial", Applied::Partial),
            ("all", Applied::All),
        ];
        let errors = WcStatus::ALL
            .iter()
            .filter(|&&status| status != WcStatus::Success);
        let errors: Vec<_> = errors.map(|&status| (status.name(), status)).collect();
        let word = terms.action.required()?.without_prefix("ibv_wc_");
        Ok(Self {
            status: word.one_of("error status", &errors)?,
            applied: terms
                .value("applied", |word| word.one_of("amount", AMOUNTS))?
                .unwrap_or(Applied::None),
        })
    }

    /// Without `wr`, the rule is about the send queue.
    pub(super) fn settle(&self, traffic: &mut TrafficSelector) -> Result<(), String> {
        use WcStatus::*;
        let sends = || {
            WcOpcode::ALL
                .iter()
                .copied()
                .filter(|work| !work.is_receive())
                .collect()
        };
        let receives = traffic
            .work
            .get_or_insert_with(sends)
            .iter()
            .any(|work| work.is_receive());
        let senders_only = matches!(
            self.status,
            MwBindErr
                | BadRespErr
                | RemAccessErr
                | RemOpErr
                | RetryExcErr
                | RnrRetryExcErr
                | RespTimeoutErr
        );
        match receives && senders_only {
            true => Err(format!(
                "no adapter ends a receive with {}",
                self.status.name()
            )),
            false => Ok(()),
        }
    }
}
