//! `port-down[,renumber-gids]`

use crate::syntax::{Parsed, Terms};

/// The port goes down, and comes up when `for` has passed or the rule is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortDown {
    /// It comes back with its GIDs at other indexes.
    pub renumber_gids: bool,
}

impl PortDown {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        terms.action.bare()?;
        Ok(Self {
            renumber_gids: terms.flag("renumber-gids")?,
        })
    }
}
