//! The order between receives of different QPs, those that share an SRQ included.

use softhca_types::Chaos;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "late-receive-completion",
    deed: "reported a receive completion late, after those of other queues",
    assumption: "that a receive completes before its sender's request does, in the order of an SRQ, or within one poll",
    fix: "Find a receive's buffer by its wr_id, and poll until it has come.",
    authority: "ibv_poll_cq(3); only one work queue completes in order, and an SRQ is none",
    layer: Layer::Completion,
    verbs: &[],
    applies: |facts| facts.work.is_some_and(|work| work.is_receive()),
    effect: |time, _| Chaos::Hold(time),
};
