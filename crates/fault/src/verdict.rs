//! What the rules have decided for one packet.

use smallvec::SmallVec;

use crate::action::Damage;
use crate::{RuleId, Time};

/// The sum of all packet faults that hit. The default lets the packet pass.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The rules that hit.
    pub hits: SmallVec<[RuleId; 4]>,
    /// The packet is lost.
    pub dropped: bool,
    /// So many more arrive.
    pub copies: u32,
    /// A bit is to be flipped. The caller does that, since only it knows the packet's form.
    pub damage: Option<Damage>,
    /// It may not arrive earlier.
    pub not_before: Time,
    /// So many later packets of its flow arrive first.
    pub overtaken_by: u32,
    /// It waits until this rule is released.
    pub held_by: Option<RuleId>,
}
