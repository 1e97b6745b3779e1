//! Most adapters give a region one key for both uses, but need not.

use softhca_types::{Chaos, Liberty};

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "distinct-keys",
    deed: "gave a region an rkey that differs from its lkey",
    assumption: "that a region's lkey and rkey are the same number",
    fix: "Put mr->lkey into SGEs, and give the peer all 32 bits of mr->rkey.",
    authority: "ibv_reg_mr(3)",
    layer: Layer::Grant,
    verbs: &[],
    applies: |facts| facts.liberty == Some(Liberty::DistinctKeys),
    effect: |_, _| Chaos::TakeLiberty,
};
