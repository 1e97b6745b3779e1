//! Completion channels and async events.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::with_exposed_provenance_mut;

use softhca_provider::{Delivery, EventRecord};
use softhca_types::{EventType, PORT, Refusal};

use crate::abi::*;
use crate::guard::or_null;
use crate::object::Obj;

unsafe extern "C-unwind" {
    /// libc's, declared so that `pthread_cancel` can unwind from it.
    fn read(fd: c_int, to: *mut c_void, length: usize) -> isize;
}

/// Blocks as libibverbs does: `O_NONBLOCK`, signals and cancellation all act on one `read`. A
/// cancellation must meet neither the panic guard nor a destructor, hence `Copy`.
fn next_event<Event>(
    fd: c_int,
    expect: impl FnOnce() -> Result<(), Refusal> + Copy,
    deliver: impl Fn(Option<EventRecord>) -> Result<Option<Delivery<Event>>, Refusal> + Copy,
) -> Option<Delivery<Event>> {
    or_null(expect)?;
    loop {
        let mut record = EventRecord::default();
        // SAFETY: the record has this length.
        let length = unsafe { read(fd, record.0.as_mut_ptr().cast(), record.0.len()) };
        if length < 0 {
            return None;
        }
        if let Some(delivery) = or_null(|| deliver((length > 0).then_some(record)))? {
            return Some(delivery);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: Obj<ibv_context>) -> Option<Obj<ibv_comp_channel>> {
    or_null(|| {
        let channel = context.rust().create_comp_channel()?;
        let c = ibv_comp_channel {
            context: Some(context),
            fd: channel.as_fd().as_raw_fd(),
            refcnt: 0,
        };
        Ok(Obj::new(c, channel))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_comp_channel(channel: Obj<ibv_comp_channel>) -> c_int {
    channel.free_if(|channel| channel.rust().destroy())
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ibv_get_cq_event(
    channel: Obj<ibv_comp_channel>,
    cq: &mut Option<Obj<ibv_cq>>,
    cq_context: &mut *mut c_void,
) -> c_int {
    let Some(Delivery { tag, .. }) = next_event(
        channel.fd,
        || channel.rust().expect_event(),
        |record| channel.rust().deliver(record),
    ) else {
        return -1;
    };
    // SAFETY: the tag is the CQ, which stays until the event is acknowledged.
    *cq = unsafe { Obj::from_raw(with_exposed_provenance_mut(tag)) };
    *cq_context = cq.map_or(std::ptr::null_mut(), |cq| cq.cq_context);
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: Obj<ibv_cq>, count: u32) {
    cq.rust().acknowledge(count);
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ibv_get_async_event(
    context: Obj<ibv_context>,
    to: &mut ibv_async_event,
) -> c_int {
    let expect = || context.rust().expect_event();
    let deliver = |record| context.rust().deliver_event(record);
    let Some(Delivery { event, tag }) = next_event(context.async_fd, expect, deliver) else {
        return -1;
    };
    // `port_num` shares the low bytes of the pointer.
    let element = match event.event_type {
        EventType::PortActive | EventType::PortErr | EventType::GidChange => PORT.into(),
        _ => tag,
    };
    to.element = with_exposed_provenance_mut(element);
    to.event_type = event.event_type as u32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(event: &ibv_async_event) {
    use EventType::*;
    // SAFETY: the event's type says what its element is, and that stays until now.
    let object: Option<&softhca_provider::Object> = unsafe {
        match EventType::from_raw(event.event_type) {
            Some(CqErr) => Obj::<ibv_cq>::from_raw(event.element).map(|cq| &***cq.rust()),
            Some(SrqErr | SrqLimitReached) => {
                Obj::<ibv_srq>::from_raw(event.element).map(|srq| &**srq.rust())
            }
            Some(QpFatal | QpReqErr | QpAccessErr | CommEst | SqDrained | QpLastWqeReached) => {
                Obj::<ibv_qp>::from_raw(event.element).map(|qp| &***qp.rust())
            }
            Some(DeviceFatal | PortActive | PortErr | GidChange) | None => None,
        }
    };
    if let Some(object) = object {
        object.acknowledge(1);
    }
}
