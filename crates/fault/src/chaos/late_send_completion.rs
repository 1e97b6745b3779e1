//! The order between a QP's two queues, and between QPs that share a CQ.

use softhca_types::Chaos;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "late-send-completion",
    deed: "reported a send completion late, after those of other queues",
    assumption: "that a request's completion comes before its reply, before those of other QPs, or within one poll",
    fix: "Tell completions apart by wr_id, and poll until each that you need has come.",
    authority: "ibv_poll_cq(3); only one work queue completes in order",
    layer: Layer::Completion,
    verbs: &[],
    applies: |facts| facts.work.is_some_and(|work| !work.is_receive()),
    effect: |time, _| Chaos::Hold(time),
};
