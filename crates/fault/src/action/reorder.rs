//! `reorder[=N]`

use crate::syntax::{Parsed, Terms};

/// The next packets of the same QP overtake this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reorder {
    pub(crate) distance: u32,
}

impl Reorder {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        let distance = terms
            .action
            .value
            .map_or(Ok(1), |word| word.number_in(1..=1024))?;
        Ok(Self {
            distance: distance as u32,
        })
    }
}
