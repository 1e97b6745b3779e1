//! Shared receive queues.

use softhca_queue::{SrqLayout, WorkQueue};
use softhca_types::Handle;

use crate::objects::{Owner, XrcDomain};

#[derive(Debug)]
pub(crate) struct Srq {
    pub(crate) owner: Owner,
    pub(crate) pd: Handle,
    pub(crate) ring: WorkQueue,
    pub(crate) layout: SrqLayout,
    /// The index of the next request to hand out.
    pub(crate) fetched: u64,
    /// 0 when disarmed.
    pub(crate) limit: u32,
    pub(crate) xrc: Option<XrcSrq>,
    /// Its ring was found corrupt, and its owner has been told.
    pub(crate) failed: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct XrcSrq {
    pub(crate) number: u32,
    pub(crate) domain: XrcDomain,
    pub(crate) cq: Handle,
}
