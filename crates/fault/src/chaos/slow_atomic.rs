//! An atomic is a read and a write, between which only the device's own atomics cannot come.

use softhca_types::Chaos;
use softhca_wire::Family;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "slow-atomic",
    deed: "took long between an atomic's read and its write, and so undid what the CPU had stored",
    assumption: "that an RDMA atomic is atomic against the CPU as well",
    fix: "Change the word only through the adapter, with a loopback QP for the local side.",
    authority: "ibv_query_device(3): atomic_cap is IBV_ATOMIC_HCA",
    layer: Layer::Responder,
    verbs: &[],
    applies: |facts| (facts.opcode).is_some_and(|opcode| opcode.family() == Family::Atomic),
    effect: |time, _| Chaos::SlowAtomic(time),
};
