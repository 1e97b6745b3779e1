//! `event=EVENT`

use crate::syntax::{Parsed, Terms};

/// Something breaks for good, and its owner gets the asynchronous event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The QP enters the error state.
    QpFatal,
    /// The QP's send CQ fails, and with it every QP that uses it.
    CqErr,
    /// Every QP of the device fails, and nothing new can be made on it.
    DeviceFatal,
    /// The device fails and leaves the device list.
    DeviceRemoval,
}

impl Event {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        const EVENTS: &[(&str, Event)] = &[
            ("qp_fatal", Event::QpFatal),
            ("cq_err", Event::CqErr),
            ("device_fatal", Event::DeviceFatal),
            ("device_removal", Event::DeviceRemoval),
        ];
        terms
            .action
            .required()?
            .without_prefix("ibv_event_")
            .one_of("event", EVENTS)
    }
}
