//! Order between queues, and the time at which a payload is read.

use softhca_types::Chaos;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "late-fetch",
    deed: "started a send request late, while other QPs went on",
    assumption: "that a request starts when it is posted: before those of other QPs, or before its buffer changes",
    fix: "Leave a buffer alone until its completion has been polled, and send a notice on the same QP as its data.",
    authority: "ibv_post_send(3), NOTES",
    layer: Layer::Work,
    verbs: &[],
    applies: |facts| facts.work.is_some_and(|work| !work.is_receive()),
    effect: |time, _| Chaos::Hold(time),
};
