//! A link may lose a packet, the last ACK of a connection included.

use softhca_types::Chaos;
use softhca_wire::Syndrome;

use crate::behaviour::Behaviour;
use crate::layer::Layer;

pub(super) const BEHAVIOUR: Behaviour = Behaviour {
    name: "lost-ack",
    deed: "lost an ACK once, so that the request was sent again",
    assumption: "that a sender has its completion once the receiver has the message",
    fix: "Keep a QP until the peer has said that it is done, by another route or by disconnecting.",
    authority: "IBA 9.7.6.1.3: RC recovers from a lost ACK only while the responder exists",
    layer: Layer::Packet,
    verbs: &[],
    applies: |facts| {
        // A responder that has sent a fatal NAK answers nothing more.
        let is_ack = matches!(facts.syndrome, Some(Syndrome::Ack { .. }));
        is_ack && facts.is_recoverable && facts.round == Some(0)
    },
    effect: |_, _| Chaos::Lose,
};
