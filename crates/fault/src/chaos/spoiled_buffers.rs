//! A request that fails may have written any part of its buffer.

use softhca_types::{Chaos, WcOpcode};

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "spoiled-buffers",
    deed: "left nonsense in the buffer of a receive or READ that failed",
    assumption: "that a request which fails or is flushed leaves its buffer as it was",
    fix: "Use a buffer only after a successful completion, and keep no live data in one that is posted.",
    authority: "ibv_post_recv(3), NOTES: a buffer is the device's until its completion is polled",
    layer: Layer::Completion,
    verbs: &[],
    applies: |facts| {
        facts.has_failed && matches!(facts.work, Some(WcOpcode::Recv | WcOpcode::RdmaRead))
    },
    effect: |_, noise| Chaos::Spoil(noise),
};
