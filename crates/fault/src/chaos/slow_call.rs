//! A thread may be descheduled at any call.

use softhca_types::Chaos;

use crate::behaviour::Behaviour;
use crate::function::Function::{ModifyQp, PostRecv, PostSend, PostSrqRecv, ReqNotifyCq};
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "slow-call",
    deed: "took long over a call, before it had its effect",
    assumption: "that nothing arrives between one call and the next",
    fix: "Poll once more after arming a CQ, and post receives and reach RTR before telling the peer to send.",
    authority: "ibv_get_cq_event(3), NOTES",
    layer: Layer::Verb,
    verbs: &[ReqNotifyCq, PostRecv, PostSrqRecv, PostSend, ModifyQp],
    applies: |facts| !facts.is_early_receive,
    effect: |time, _| Chaos::Hold(time),
};
