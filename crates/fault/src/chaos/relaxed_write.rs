//! Relaxed ordering gives up the order between WRITEs.

use softhca_types::Chaos;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "relaxed-write",
    deed: "placed a WRITE to a region with relaxed ordering after the ones that followed it",
    assumption: "that WRITEs become visible in order even under IBV_ACCESS_RELAXED_ORDERING",
    fix: "Keep flags in a region without relaxed ordering, or announce the data with immediate data.",
    authority: "ibv_reg_mr(3)",
    layer: Layer::Responder,
    verbs: &[],
    applies: |facts| facts.is_relaxed,
    effect: |time, _| Chaos::RelaxedWrite(time),
};
