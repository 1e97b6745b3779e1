//! `corrupt[,silent]`

use crate::Facts;
use crate::dice::Dice;
use crate::syntax::{Parsed, Terms};

/// One bit of the packet flips.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt {
    silent: bool,
}

/// Which bit flips, and whether the receiver can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The ICRC is computed after the flip, as if memory had failed and not the link.
    pub silent: bool,
    place: u64,
}

impl Corrupt {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        terms.action.bare()?;
        Ok(Self {
            silent: terms.flag("silent")?,
        })
    }

    /// Silent damage is done to programs' data only.
    pub(super) fn applies(&self, facts: &Facts) -> bool {
        !self.silent
            || (facts.length.is_some_and(|length| length > 0) && facts.cm_message.is_none())
    }

    pub(crate) fn damage(&self, dice: Dice) -> Damage {
        Damage {
            silent: self.silent,
            place: dice.0,
        }
    }
}

impl Damage {
    /// Flips one bit of `bytes`, if there are any.
    pub fn inflict(self, bytes: &mut [u8]) {
        if let Some(index) = (self.place >> 3).checked_rem(bytes.len() as u64) {
            bytes[index as usize] ^= 1 << (self.place & 7);
        }
    }
}
