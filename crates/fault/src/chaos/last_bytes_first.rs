//! The bytes of one message have no order, unless the device promises one.

use softhca_types::Chaos;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "last-bytes-first",
    deed: "placed the last bytes of a message before the rest",
    assumption: "that a message has arrived whole once its last byte, or a flag in it, can be seen",
    fix: "Wait for a receive completion, put the flag in a WRITE of its own, or ask ibv_query_qp_data_in_order.",
    authority: "ibv_query_qp_data_in_order(3)",
    layer: Layer::Responder,
    verbs: &[],
    applies: |facts| facts.may_scramble,
    effect: |time, _| Chaos::LastBytesFirst(time),
};
