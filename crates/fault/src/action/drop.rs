//! `drop[,burst=N]`

use crate::syntax::{Parsed, Terms};

/// Every packet is compared with this many before it.
const MAX_BURST: u64 = 1024;

/// The packet is lost, and with `burst` so are the ones after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub(crate) burst: u64,
}

impl Loss {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        terms.action.bare()?;
        let burst = terms.value("burst", |word| word.number_in(1..=MAX_BURST))?;
        Ok(Self {
            burst: burst.unwrap_or(1),
        })
    }
}
