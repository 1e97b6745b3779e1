//! An ACK says that the peer's adapter has a WRITE, and not that its memory has.

use softhca_types::Chaos;
use softhca_wire::Family;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "late-visibility",
    deed: "acknowledged a WRITE before its data was in memory",
    assumption: "that a WRITE's completion, passed on by another route, proves that the peer can see the data",
    fix: "Announce the data on the same QP, with a SEND or immediate data, or READ from that QP first.",
    authority: "Ambal and others, Semantics of Remote Direct Memory Access, OOPSLA 2024",
    layer: Layer::Responder,
    verbs: &[],
    applies: |facts| {
        let opcode = facts
            .opcode
            .filter(|opcode| opcode.family() == Family::Write && opcode.position().ends());
        opcode.is_some_and(|opcode| !opcode.takes_receive())
    },
    effect: |time, _| Chaos::LateVisibility(time),
};
