//! Events travel through an interrupt and the kernel, and completions do not.

use softhca_types::Chaos;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "late-event",
    deed: "delivered an event long after the completions that go with it",
    assumption: "that an event can be read once its completion, or a later event of another channel, has been seen",
    fix: "Wait for each event on its own descriptor.",
    authority: "ibv_get_async_event(3) and ibv_get_cq_event(3), which order no channel against another",
    layer: Layer::Event,
    verbs: &[],
    applies: |_| true,
    effect: |time, _| Chaos::Hold(time),
};
