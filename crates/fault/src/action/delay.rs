//! `delay=TIME[,jitter=TIME]`

use std::time::Duration;

use crate::Time;
use crate::dice::Dice;
use crate::syntax::{Parsed, Terms, Word};

/// The packet arrives later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay {
    time: Duration,
    pub(super) jitter: Duration,
}

impl Delay {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        Ok(Self {
            time: terms.action.required()?.duration()?,
            jitter: terms.value("jitter", Word::duration)?.unwrap_or_default(),
        })
    }

    /// When a packet arrives that is ready at `ready`. As in a switch's queue, jitter does not let
    /// it pass the one before, which arrives at `previous`.
    pub(crate) fn arrival(&self, ready: Time, previous: Time, dice: Dice) -> Time {
        let longest = self.time + self.jitter;
        (ready + longest.saturating_sub(self.jitter.mul_f64(2.0 * dice.fraction()))).max(previous)
    }
}
