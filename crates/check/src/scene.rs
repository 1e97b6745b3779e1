//! What an explanation may look at.

use std::fmt;

use softhca_hca::{QpInfo, QpStatus, Route};
use softhca_types::{ClientId, Gid, Qpn, RunId};

/// The fabric as it is now.
pub trait Scene {
    /// Who a client is.
    fn process(&self, client: ClientId) -> Process;

    /// Whether a device of the fabric has this address.
    fn has_address(&self, gid: Gid) -> bool;

    /// The QP of this number on the device with this address.
    fn qp_at(&self, gid: Gid, qpn: Qpn) -> Option<QpStatus>;

    /// The name of a device that has a QP of this number.
    fn device_of(&self, qpn: Qpn) -> Option<&str>;

    /// The connected QP that sends along `route` to `dest_qp`. This may search every QP.
    fn sender_to(&self, route: &Route, dest_qp: Qpn) -> Option<QpStatus>;
}

/// A process, which shows as ` (pid 4411)`, or as nothing from another PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// As the daemon knows it.
    pub pid: Option<i32>,
    /// The run that it belongs to.
    pub run: Option<RunId>,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pid.map_or(Ok(()), |pid| write!(f, " (pid {pid})"))
    }
}

/// One end of a connection, which shows as `QP 0x12 (pid 4411)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    /// The QP.
    pub qp: QpInfo,
    /// Its owner.
    pub process: Process,
}

impl End {
    pub(crate) fn new(qp: QpInfo, scene: &impl Scene) -> Self {
        Self {
            qp,
            process: scene.process(qp.client),
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QP {}{}", self.qp.qpn, self.process)
    }
}
