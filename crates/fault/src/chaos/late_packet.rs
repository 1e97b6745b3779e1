//! A link may pause. The connection manager's messages take another queue than data.

use softhca_types::Chaos;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "late-packet",
    deed: "delivered a packet late, while those of other QPs went on",
    assumption: "that messages on different QPs, or data and the connection manager's events, keep their order",
    fix: "Order only by completions of one QP. Be ready for data before ESTABLISHED, and post receives before connecting.",
    authority: "rdma_notify(3); a fabric orders only the packets of one flow",
    layer: Layer::Packet,
    verbs: &[],
    applies: |facts| facts.round == Some(0),
    effect: |time, _| Chaos::Hold(time),
};
