//! A number is free again once its object is gone and no packet carries it.

use softhca_types::{Chaos, Liberty};

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "reused-numbers",
    deed: "gave a new QP or region the number or key of one that had just been destroyed",
    assumption: "that a QP number or a key never comes back",
    fix: "Remove a number from your tables, and from the peer's, before you destroy its object.",
    authority: "ibv_create_qp(3) and ibv_reg_mr(3), which leave the numbers to the device",
    layer: Layer::Grant,
    verbs: &[],
    applies: |facts| facts.liberty == Some(Liberty::ReusedNumber),
    effect: |_, _| Chaos::TakeLiberty,
};
