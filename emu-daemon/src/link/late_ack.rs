//! Lets an ACK share a send with the answer to its message.
//!
//! A send costs as much as the rest of a small message's way, and in an exchange of requests and
//! replies every other one would carry only an ACK.

use std::time::Duration;

use softhca_hca::{Instant, Train};
use softhca_wire::{Family, Syndrome};

/// Long enough for a program that polls to answer.
const DELAY: Duration = Duration::from_micros(4);

#[derive(Default)]
pub(super) struct LateAck {
    ack: Option<Train>,
    /// Set by the first look at the clock.
    due: Option<Instant>,
}

impl LateAck {
    /// Passes a train to `send` along with the ACK that waits, or keeps it as the next.
    #[inline]
    pub(super) fn pass(&mut self, train: Train, mut send: impl FnMut(Train)) {
        let headers = &train.whole.packet.headers;
        let family = headers.opcode.family();
        // Only the last datagram of a send may be shorter, and a request may overtake a response.
        if train.count() == 1 && !family.is_response() {
            send(train);
            return self.take().into_iter().for_each(send);
        }
        self.take().into_iter().for_each(&mut send);
        match (family, headers.aeth.syndrome) {
            (Family::Acknowledge, Syndrome::Ack { .. }) => self.ack = Some(train),
            _ => send(train),
        }
    }

    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.ack.is_some()
    }

    #[inline]
    pub(super) fn is_due(&mut self, now: Instant) -> bool {
        self.is_waiting() && *self.due.get_or_insert(now + DELAY) <= now
    }

    pub(super) fn take(&mut self) -> Option<Train> {
        self.due = None;
        self.ack.take()
    }
}
