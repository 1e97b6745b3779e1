//! `delay=TIME[,jitter=TIME]`

use std::time::Duration;

use crate::action::{Action, Firing};
use crate::function::{Function, Library};
use crate::layer::Layer;
use crate::syntax::{Parsed, Terms, Word};
use crate::verdict::Verdict;

/// The packet arrives later, or with `verb` the call takes longer.
#[derive(Debug)]
pub(super) struct Delay {
    time: Duration,
    jitter: Duration,
    is_on_calls: bool,
}

pub(super) fn parse(terms: &mut Terms) -> Parsed<Delay> {
    Ok(Delay {
        is_on_calls: terms.has("verb"),
        time: terms.action.required()?.duration()?,
        jitter: terms.value("jitter", Word::duration)?.unwrap_or_default(),
    })
}

impl Action for Delay {
    fn layer(&self) -> Layer {
        if self.is_on_calls {
            Layer::Verb
        } else {
            Layer::Packet
        }
    }

    /// The others do not come over the connection that waits for the answer.
    fn applies(&self, facts: &crate::subject::Facts) -> bool {
        facts.verb.is_none_or(|verb| {
            verb.library() == Library::Ibverbs && verb != Function::GetDeviceList
        })
    }

    fn fire(&self, firing: Firing<'_>, verdict: &mut Verdict) {
        let spread = self.jitter.mul_f64(2.0 * firing.hash.fraction());
        let due =
            verdict.not_before.max(firing.now) + (self.time + self.jitter).saturating_sub(spread);
        if self.is_on_calls {
            return verdict.not_before = due;
        }
        // As in a switch's queue, jitter does not let it pass the one before.
        let last = firing.last_arrival();
        *last = due.max(*last);
        verdict.not_before = *last;
    }

    fn participle(&self) -> &'static str {
        "delayed"
    }

    fn is_random(&self) -> bool {
        !self.jitter.is_zero()
    }
}
