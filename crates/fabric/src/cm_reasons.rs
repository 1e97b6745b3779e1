//! Why the connection manager has raised an event that reports a failure.

use std::net::SocketAddr;

use softhca_check::{JOIN, Process, Refused};
use softhca_cm::Ends;
use softhca_fault::Function;
use softhca_hca::Hca;
use softhca_types::cm::{Event, EventKind};
use softhca_types::{Errno, PortState, Refusal};
use softhca_wire::mad::{reason, sidr_status};

use crate::devices::Devices;

/// Why an id gets an error event.
pub(crate) struct Why {
    pub(crate) text: String,
    pub(crate) is_injected: bool,
}

impl Why {
    pub(crate) fn injected(text: String) -> Self {
        Self {
            text,
            is_injected: true,
        }
    }
}

impl From<String> for Why {
    fn from(text: String) -> Self {
        Self {
            text,
            is_injected: false,
        }
    }
}

/// What is known of the id that an event is for.
pub(crate) struct Circumstances<'a> {
    pub(crate) ends: Ends,
    /// Why its last call was bound to end in this event.
    pub(crate) foreseen: Option<Why>,
    /// The fault rule that has lost messages of its device since it began to connect.
    pub(crate) rule: Option<&'a str>,
    pub(crate) devices: &'a Devices,
}

/// The call that has failed, and why.
pub(crate) fn explain(
    event: &Event,
    process: Process,
    mut known: Circumstances<'_>,
) -> Option<Refused> {
    let step = match known.ends.is_passive {
        true => Function::Accept,
        false => Function::Connect,
    };
    let errno = Errno(event.status.saturating_neg());
    let (call, errno) = match event.kind {
        EventKind::AddrError => (Function::ResolveAddr, errno),
        EventKind::RouteError => (Function::ResolveRoute, errno),
        EventKind::ConnectError => (step, errno),
        EventKind::Unreachable if event.status < 0 => (step, errno),
        EventKind::Unreachable | EventKind::Rejected => (step, Errno::ECONNREFUSED),
        EventKind::DeviceRemoval => (Function::GetCmEvent, Errno::ENODEV),
        _ => return None,
    };
    let why = known.foreseen.take().unwrap_or_else(|| known.why(event));
    let message = format!("RDMA_CM_EVENT_{}: {}", event.kind, why.text);
    Some(Refused {
        is_injected: why.is_injected,
        ..Refused::new(call, process, Refusal { errno, message })
    })
}

fn name(device: &Hca) -> String {
    format!("{} of node {}", device.config().name, device.config().node)
}

fn trouble(device: &Hca) -> Option<String> {
    match (device.has_failed(), device.port().state) {
        (true, _) => Some(format!("{} has failed or been removed", name(device))),
        (_, PortState::Down) => Some(format!("the port of {} is down", name(device))),
        _ => None,
    }
}

/// The device that had an address when the fabric started.
fn owner(devices: &Devices, address: SocketAddr) -> Option<&Hca> {
    devices.ids().map(|id| &devices[id]).find(|device| {
        let config = device.config();
        config.gids.contains(&address.ip().into()) || config.ipoib.contains(&address.ip())
    })
}

/// What is wrong with the device that an address belongs to.
pub(crate) fn trouble_at(devices: &Devices, address: SocketAddr) -> Option<String> {
    trouble(owner(devices, address)?)
}

impl Circumstances<'_> {
    fn why(&self, event: &Event) -> Why {
        let Ends {
            device, dst, path, ..
        } = self.ends;
        let own = device.map(|id| &self.devices[id]);
        if event.kind == EventKind::DeviceRemoval {
            return format!("{} has been removed", own.map_or("the device".into(), name)).into();
        }
        if event.kind == EventKind::ConnectError {
            return Why::injected("injected by a fault rule".into());
        }
        let reached = self.devices.owner(path.dgid).map(|id| &self.devices[id]);
        let far = dst.and_then(|dst| owner(self.devices, dst)).or(reached);
        let peer = dst.map_or("the peer".into(), |dst| dst.to_string());
        let is_datagram = event.kind == EventKind::Unreachable;
        let code = match u16::try_from(event.status) {
            Ok(code) if is_datagram && code == u16::from(sidr_status::UNSUPPORTED) => {
                reason::INVALID_SERVICE_ID
            }
            Ok(_) if is_datagram => reason::CONSUMER_DEFINED,
            Ok(code) => code,
            Err(_) => {
                let silence = |why: &str| format!("no answer came from {peer}: {why}");
                return match (own.and_then(trouble).or(far.and_then(trouble)), self.rule, far) {
                    (Some(trouble), ..) => silence(&trouble).into(),
                    (_, Some(rule), _) => Why::injected(silence(&format!("messages were lost to the fault rule `{rule}`"))),
                    (.., None) => silence("it is outside this fabric").into(),
                    _ => silence("its program has not taken and answered the event in time, or its backlog is full").into(),
                };
            }
        };
        let why = match (code, far.filter(|far| far.has_failed()).and_then(trouble)) {
            (_, Some(trouble)) => return format!("{peer} cannot be reached: {trouble}").into(),
            (reason::INVALID_SERVICE_ID, _) => {
                return format!(
                    "nothing listens on {peer}; is the server not up yet, or on another fabric? {JOIN}"
                ).into();
            }
            (reason::CONSUMER_DEFINED, _) => {
                "its program called rdma_reject, gave the id up, or listens for another address or QP type"
            }
            (reason::TIMEOUT, _) => "it gave up waiting, or its id was destroyed",
            (reason::INVALID_COMM_ID, _) => "it knows no such connection",
            (reason::INVALID_TRANSPORT_TYPE, _) => "it uses another transport",
            (reason::STALE_CONNECTION, _) => "it still has a connection with this QP number",
            (reason::INVALID_GID, _) => "the path does not end at its port",
            (reason::INVALID_MTU, _) => "its port cannot carry the path's MTU",
            _ => "see the reasons for a REJ in IBA 12.6.7.2",
        };
        format!("{peer} refused with status {}: {why}", event.status).into()
    }
}
