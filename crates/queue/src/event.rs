//! What the daemon writes to a completion channel or an async event descriptor.

use softhca_types::{AsyncEvent, EventType, Handle};

/// One event in a pipe. It is written whole, so reading one's length never tears another.
///
/// An event may name an object that has since been destroyed; the provider skips it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventRecord(pub [u8; 8]);

impl EventRecord {
    fn new(handle: Handle, kind: u32) -> Self {
        Self(crate::wqe::join(handle.0, kind).to_le_bytes())
    }

    /// The event of a completion channel.
    pub fn for_cq(cq: Handle) -> Self {
        Self::new(cq, 0)
    }

    /// The CQ or other object that the event is about.
    pub fn handle(self) -> Handle {
        Handle(u64::from_le_bytes(self.0) as u32)
    }

    /// Reads a record from an async event descriptor.
    pub fn to_async(self) -> Option<AsyncEvent> {
        let (handle, kind) = crate::wqe::split(u64::from_le_bytes(self.0));
        let object = (handle != 0).then_some(Handle(handle));
        Some(AsyncEvent {
            event_type: EventType::from_raw(kind)?,
            object,
        })
    }
}

impl From<AsyncEvent> for EventRecord {
    fn from(event: AsyncEvent) -> Self {
        Self::new(event.object.unwrap_or_default(), event.event_type as u32)
    }
}
