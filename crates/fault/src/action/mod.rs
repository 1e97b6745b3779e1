//! The faults, one to a file.

mod cm;
mod complete;
mod corrupt;
mod delay;
mod drop;
mod event;
mod fail;
mod memlock;
mod nak;
mod partition;
mod port_down;
mod rate;
mod reorder;

pub use cm::CmFault;
pub use complete::{Applied, Complete};
pub use corrupt::{Corrupt, Damage};
pub use delay::Delay;
pub use drop::Loss;
pub use event::Event;
pub use fail::Fail;
pub use memlock::Memlock;
pub use nak::Nak;
pub use partition::Partition;
pub use port_down::PortDown;
pub use rate::RateLimit;
pub use reorder::Reorder;

use crate::Facts;
use crate::selector::TrafficSelector;
use crate::syntax::{Parsed, Terms};
use crate::trigger::Trigger;

/// Where a fault acts. That decides what its selectors see and what `nth` counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// On a packet between two ports.
    Packet,
    /// On a request that a reliable responder is about to accept.
    Responder,
    /// On a work request that is about to start.
    Work,
    /// On a completion that is about to be written.
    Completion,
    /// On a call into the library.
    Verb,
    /// On a call that locks memory.
    Memory,
    /// On a step of the connection manager.
    Connection,
    /// On a port, QP, CQ or device, at a time or on meeting a packet.
    Device,
}

/// What a rule does when it fires.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// `drop`
    Drop(Loss),
    /// `partition`
    Partition(Partition),
    /// `duplicate`: the packet arrives twice.
    Duplicate,
    /// `reorder`
    Reorder(Reorder),
    /// `delay`
    Delay(Delay),
    /// `corrupt`
    Corrupt(Corrupt),
    /// `rate`
    Rate(RateLimit),
    /// `hold`: the packet waits until the rule is released.
    Hold,
    /// `mark`: nothing happens to the packet, but it counts as a hit.
    Mark,
    /// `rnr` and `nak`
    Nak(Nak),
    /// `complete`
    Complete(Complete),
    /// `hold-completions`: this completion and its CQ's later ones wait until the rule is released.
    HoldCompletions,
    /// `fail`
    Fail(Fail),
    /// `memlock`
    Memlock(Memlock),
    /// `mark-calls`: the call succeeds, but counts as a hit and is recorded with its call site.
    MarkCalls,
    /// `cm`
    Cm(CmFault),
    /// `port-down`
    PortDown(PortDown),
    /// `event`
    Event(Event),
}

type Parser = fn(&mut Terms) -> Parsed<Action>;

const ACTIONS: &[(&str, Parser)] = &[
    ("drop", |terms| Loss::parse(terms).map(Action::Drop)),
    ("duplicate", |terms| plain(terms, Action::Duplicate)),
    ("reorder", |terms| {
        Reorder::parse(terms).map(Action::Reorder)
    }),
    ("delay", |terms| Delay::parse(terms).map(Action::Delay)),
    ("corrupt", |terms| {
        Corrupt::parse(terms).map(Action::Corrupt)
    }),
    ("rate", |terms| RateLimit::parse(terms).map(Action::Rate)),
    ("hold", |terms| plain(terms, Action::Hold)),
    ("partition", |terms| {
        Partition::parse(terms).map(Action::Partition)
    }),
    ("mark", |terms| plain(terms, Action::Mark)),
    ("rnr", |terms| {
        plain(terms, Action::Nak(Nak::ReceiverNotReady))
    }),
    ("nak", |terms| Nak::parse(terms).map(Action::Nak)),
    ("complete", |terms| {
        Complete::parse(terms).map(Action::Complete)
    }),
    ("hold-completions", |terms| {
        plain(terms, Action::HoldCompletions)
    }),
    ("fail", |terms| Fail::parse(terms).map(Action::Fail)),
    ("memlock", |terms| {
        Memlock::parse(terms).map(Action::Memlock)
    }),
    ("mark-calls", |terms| plain(terms, Action::MarkCalls)),
    ("cm", |terms| CmFault::parse(terms).map(Action::Cm)),
    ("port-down", |terms| {
        PortDown::parse(terms).map(Action::PortDown)
    }),
    ("event", |terms| Event::parse(terms).map(Action::Event)),
];

fn plain(terms: &Terms, action: Action) -> Parsed<Action> {
    terms.action.bare().map(|()| action)
}

impl Action {
    pub(crate) fn parse(terms: &mut Terms) -> Parsed<(&'static str, Self)> {
        let word = terms.action.key;
        match ACTIONS.iter().find(|(keyword, _)| word.is(keyword)) {
            Some((keyword, parse)) => Ok((keyword, parse(terms)?)),
            None => Err(word.unknown("action", ACTIONS.iter().map(|(keyword, _)| *keyword))),
        }
    }

    /// Where this acts.
    pub fn layer(&self) -> Layer {
        use Action::*;
        match self {
            Drop(_) | Partition(_) | Duplicate | Reorder(_) | Delay(_) | Corrupt(_) | Rate(_)
            | Hold | Mark => Layer::Packet,
            Nak(_) => Layer::Responder,
            Complete(_) => Layer::Work,
            HoldCompletions => Layer::Completion,
            Fail(_) | MarkCalls => Layer::Verb,
            Memlock(_) => Layer::Memory,
            Cm(_) => Layer::Connection,
            PortDown(_) | Event(_) => Layer::Device,
        }
    }

    /// Fills in the action's defaults, and refuses a combination that could not work.
    pub(crate) fn settle(
        &self,
        traffic: &mut TrafficSelector,
        trigger: &mut Trigger,
    ) -> Result<(), String> {
        match self {
            Self::Complete(complete) => complete.settle(traffic)?,
            Self::Fail(_) | Self::MarkCalls if traffic.verbs.is_none() => {
                return Err("say which calls, as in verb=reg_mr or verb=any".into());
            }
            _ => {}
        }
        match (trigger.period(), trigger.length) {
            (Some(period), Some(length)) if length >= period => {
                return Err("`for` must be shorter than the period that `every` gives".into());
            }
            (Some(_), None) if !matches!(self, Self::Event(_)) => {
                return Err("`every` with a time needs `for`, as in every=1s,for=200ms".into());
            }
            _ => {}
        }
        if self.layer() == Layer::Device && !trigger.repeats() {
            trigger.count.get_or_insert(1);
        }
        Ok(())
    }

    /// Whether the fault would have any effect here. If not, it is no match.
    pub(crate) fn applies(&self, facts: &Facts) -> bool {
        match self {
            Self::Corrupt(corrupt) => corrupt.applies(facts),
            Self::Nak(nak) => nak.applies(facts),
            Self::Memlock(memlock) => memlock.applies(facts),
            Self::Cm(fault) => facts.cm_fault == Some(*fault),
            _ => true,
        }
    }

    /// Whether a packet that it hits is gone.
    pub fn loses_packets(&self) -> bool {
        matches!(self, Self::Drop(_) | Self::Partition(_))
    }

    /// Whether the fault lasts until it is released, or until its `for` runs out.
    pub(crate) fn lasts(&self) -> bool {
        matches!(self, Self::Hold | Self::HoldCompletions | Self::PortDown(_))
    }

    /// How many matches in a row one firing takes.
    pub(crate) fn burst(&self) -> u64 {
        match self {
            Self::Drop(loss) => loss.burst,
            _ => 1,
        }
    }

    pub(crate) fn is_random(&self) -> bool {
        match self {
            Self::Delay(delay) => !delay.jitter.is_zero(),
            Self::Corrupt(_) => true,
            _ => false,
        }
    }
}
