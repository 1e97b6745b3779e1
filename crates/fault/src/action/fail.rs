//! `fail=ERRNO,verb=VERB`

use softhca_types::Errno;

use crate::syntax::{Parsed, Terms};

/// The call returns an error and has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fail {
    /// The error.
    pub errno: Errno,
}

impl Fail {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        let word = terms.action.required()?;
        let errno = match word.number() {
            Ok(_) => Errno(word.number_in(1..=4095)? as i32),
            Err(_) => word.one_of("errno", Errno::NAMED)?,
        };
        Ok(Self { errno })
    }
}
