//! Of a failed completion only four fields count, and of the others only what the opcode uses.

use softhca_types::Chaos;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "undefined-fields",
    deed: "put nonsense in the undefined fields of a completion",
    assumption: "that a failed completion has an opcode, or that a send's has a length",
    fix: "Look at the status first. After an error use only wr_id, status, qp_num and vendor_err.",
    authority: "ibv_poll_cq(3), NOTES",
    layer: Layer::Completion,
    verbs: &[],
    applies: |_| true,
    effect: |_, noise| Chaos::UndefinedFields(noise),
};
