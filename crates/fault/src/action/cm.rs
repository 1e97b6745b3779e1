//! `cm=EVENT`

use crate::syntax::{Parsed, Terms};

/// A step of connecting ends with an error event on the side that connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmFault {
    /// `RDMA_CM_EVENT_ADDR_ERROR`
    AddrError,
    /// `RDMA_CM_EVENT_ROUTE_ERROR`
    RouteError,
    /// `RDMA_CM_EVENT_UNREACHABLE`
    Unreachable,
    /// `RDMA_CM_EVENT_REJECTED`
    Rejected,
}

impl CmFault {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        const EVENTS: &[(&str, CmFault)] = &[
            ("addr_error", CmFault::AddrError),
            ("route_error", CmFault::RouteError),
            ("unreachable", CmFault::Unreachable),
            ("rejected", CmFault::Rejected),
        ];
        terms
            .action
            .required()?
            .without_prefix("rdma_cm_event_")
            .one_of("CM event", EVENTS)
    }
}
