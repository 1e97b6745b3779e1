//! What every chaos behaviour has in common.

use std::time::Duration;

use softhca_types::Chaos;

use crate::function::Function;
use crate::layer::Layer;
use crate::subject::Facts;

/// Something that an adapter may do, and that a correct program survives.
#[derive(Debug)]
pub struct Behaviour {
    /// The first word of its rules.
    pub name: &'static str,
    /// What the device did, as the end of a sentence.
    pub deed: &'static str,
    /// What a program that fails under it has relied on.
    pub assumption: &'static str,
    /// The usual correction.
    pub fix: &'static str,
    /// Who says that an adapter may.
    pub authority: &'static str,
    pub(crate) layer: Layer,
    /// The calls that it is about, unless its rule names others.
    pub(crate) verbs: &'static [Function],
    pub(crate) applies: fn(&Facts) -> bool,
    /// From the length of a hold and a random word.
    pub(crate) effect: fn(Duration, u64) -> Chaos,
}

impl Behaviour {
    /// The longest hold, unless a rule gives another.
    pub const HOLD: Duration = Duration::from_millis(20);

    /// Whether it costs a run time, which is a reason to leave some of its occasions out.
    pub fn takes_time(&self) -> bool {
        self.holds() || self.loses_packets()
    }

    /// Whether it acts when a QP, CQ or region is made.
    pub fn is_about_new_objects(&self) -> bool {
        self.layer == Layer::Grant
    }

    /// Whether it keeps something waiting.
    pub fn holds(&self) -> bool {
        (self.effect)(Self::HOLD, 0) != (self.effect)(Duration::ZERO, 0)
    }

    pub(crate) fn loses_packets(&self) -> bool {
        (self.effect)(Self::HOLD, 0) == Chaos::Lose
    }
}
