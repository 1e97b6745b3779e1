//! Without a fence, a later WRITE may overtake a READ.

use softhca_types::Chaos;
use softhca_wire::Family;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "late-read",
    deed: "carried out a READ late, after the WRITEs that were posted behind it",
    assumption: "that a READ is over before the next request of its QP starts",
    fix: "Post the later request with IBV_SEND_FENCE, or after the READ's completion.",
    authority: "IBA 10.8.3.3, the table of ordering rules",
    layer: Layer::Responder,
    verbs: &[],
    applies: |facts| {
        facts
            .opcode
            .is_some_and(|opcode| opcode.family() == Family::ReadRequest)
    },
    effect: |time, _| Chaos::LateRead(time),
};
