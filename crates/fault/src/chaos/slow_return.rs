//! A thread may be descheduled just after a call has had its effect.

use softhca_types::Chaos;

use crate::behaviour::Behaviour;
use crate::function::Function::{PostRecv, PostSend, PostSrqRecv, ReqNotifyCq};
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "slow-return",
    deed: "took long to return from a call that had had its effect",
    assumption: "that nothing completes before the next line runs, or that each event has a completion to poll",
    fix: "Record a request before you post it, and expect an empty CQ after an event.",
    authority: "ibv_get_cq_event(3), NOTES",
    layer: Layer::Return,
    verbs: &[ReqNotifyCq, PostRecv, PostSrqRecv, PostSend],
    applies: |facts| !facts.is_early_receive,
    effect: |time, _| Chaos::Hold(time),
};
