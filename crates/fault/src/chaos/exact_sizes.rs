//! Adapters round sizes up, but need not.

use softhca_types::{Chaos, Liberty};

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "exact-sizes",
    deed: "granted a QP or CQ exactly the sizes that were asked for",
    assumption: "that a queue has more entries, SGEs or inline space than it was created with",
    fix: "Ask for all that you use, or keep to the values that the call returns.",
    authority: "ibv_create_qp(3) and ibv_create_cq(3)",
    layer: Layer::Grant,
    verbs: &[],
    applies: |facts| facts.liberty == Some(Liberty::ExactSize),
    effect: |_, _| Chaos::TakeLiberty,
};
