//! What a run is told about its programs: reasons for failures, and the checker's findings.

use serde::{Deserialize, Serialize};

/// Why something failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    /// One sentence about the latest case.
    pub text: String,
    /// How many cases differed only in their numbers.
    pub count: u64,
    /// The [code](crate::Cause::code) of the cause at the bottom. A refused verb has none.
    pub code: Option<u16>,
}
