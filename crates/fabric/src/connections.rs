//! Joins the connection manager to the devices' QP 1, to the rules and to programs' channels.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use softhca_check::{Process, Refused};
use softhca_cm::{Attempt, GsiDatagram, Host, Manager};
use softhca_control::Hello;
use softhca_fault::{Function, Party};
use softhca_hca::Grh;
use softhca_types::cm::{Answer, Call, ChannelId, CmId, Event, EventKind, Path};
use softhca_types::{
    CmFailure, DeviceId, Errno, FindingKind, Instant, Misuse, Refusal, SeedHash, refusal,
};
use softhca_wire::mad::Mad;

use crate::clients::culprit;
use crate::cm_reasons::{self, Circumstances, Why};
use crate::devices::Devices;
use crate::driver::{CmCaller, CmHost};
use crate::injection::ends::MadParties;
use crate::injection::rules::Rules;
use crate::runs::Runs;
use crate::setup::Setup;

pub(crate) struct Connections {
    pub(crate) manager: Manager,
    channels: FxHashMap<ChannelId, Channel>,
    /// The last fault rule to lose a message of each device, and when it did.
    blames: FxHashMap<DeviceId, (Instant, Arc<str>)>,
    /// What rules want done to the connections of these QPs, once those are established.
    pub(crate) upsets: Vec<((DeviceId, softhca_types::Qpn), softhca_types::CmUpset)>,
    /// When the manager is next due.
    pub(crate) deadline: Option<Instant>,
}

/// Who has opened a channel.
struct Channel {
    hello: Hello,
    process: Party,
    pid: Option<i32>,
    /// When it first began to make a connection, since one was last established.
    connecting: Option<Instant>,
    /// Why each of these ids is about to get an error event.
    foreseen: FxHashMap<CmId, Why>,
}

/// The parts of the fabric that a call involves.
pub(crate) struct CmCall<'a> {
    pub(crate) devices: &'a Devices,
    pub(crate) rules: &'a mut Rules,
    pub(crate) runs: &'a mut Runs,
    pub(crate) host: &'a mut dyn CmHost,
}

impl Connections {
    pub(crate) fn new(setup: &Setup) -> Self {
        let config = &setup.info.config;
        let first_id = SeedHash(setup.number_seed)
            .with(config.devices[0].guid)
            .with(1);
        Self {
            manager: Manager::new(config, first_id.0 as u32),
            channels: FxHashMap::default(),
            blames: FxHashMap::default(),
            upsets: Vec::new(),
            deadline: None,
        }
    }

    pub(crate) fn open(&mut self, id: ChannelId, device: DeviceId, hello: Hello, process: Party) {
        self.manager.open_channel(id, device);
        self.channels.insert(
            id,
            Channel {
                hello,
                process,
                pid: None,
                connecting: None,
                foreseen: FxHashMap::default(),
            },
        );
    }

    pub(crate) fn set_opener(&mut self, id: ChannelId, pid: Option<i32>) {
        self.channels
            .entry(id)
            .and_modify(|channel| channel.pid = pid);
    }

    pub(crate) fn opener(&self, id: ChannelId) -> Option<i32> {
        self.channels.get(&id)?.pid
    }

    /// A fault rule has lost a message from or to a device.
    pub(crate) fn blame(&mut self, now: Instant, device: DeviceId, rule: Arc<str>) {
        self.blames.insert(device, (now, rule));
    }

    pub(crate) fn close(&mut self, now: Instant, id: ChannelId) {
        self.channels.remove(&id);
        self.manager.close_channel(now, id);
    }

    pub(crate) fn call(
        &mut self,
        id: ChannelId,
        call: &Call,
        caller: &CmCaller,
        mut parts: CmCall<'_>,
    ) -> Result<Answer, Refusal> {
        let channel = self
            .channels
            .get(&id)
            .ok_or_else(|| refusal!(EBADF, "the event channel is closed"))?;
        let (now, run) = (parts.devices.now, channel.hello.run);
        if let Some(pid) = caller.stranger {
            let kind = FindingKind::CmCallAfterFork;
            parts.runs.add_finding(run, kind, &culprit((pid > 0).then_some(pid), &channel.hello), 1, || Misuse {
                kind,
                objects: vec![format!("event channel {id}")],
                message: format!("rdma_{} was called on an event channel that another process or user created", call.name()),
            });
        }
        // A program that waits asks again and again, and has made one call.
        let is_waiting = *call == Call::GetCmEvent && !self.manager.has_events(id);
        let admitted = function(call)
            .filter(|_| !is_waiting)
            .map_or(Ok(()), |function| {
                parts
                    .rules
                    .admit(now, &channel.process, function, caller.site.as_ref())
            });
        let is_injected = admitted.is_err();
        let result = admitted.and_then(|()| self.carry_out(id, call, &mut parts));
        self.note(id, call, &result, is_injected, &mut parts);
        result
    }

    /// Keeps the reasons of the channel's run up to date with the outcome of a call.
    fn note(
        &mut self,
        id: ChannelId,
        call: &Call,
        result: &Result<Answer, Refusal>,
        is_injected: bool,
        parts: &mut CmCall<'_>,
    ) {
        let Some(channel) = self.channels.get_mut(&id) else {
            return;
        };
        let (now, process) = (
            parts.devices.now,
            Process {
                pid: channel.pid,
                run: channel.hello.run,
            },
        );
        let mut overcome = None;
        let failure = match (call, result) {
            (_, Err(refusal)) => (refusal.errno != Errno::EAGAIN).then(|| Refused {
                is_injected,
                ..Refused::named(format!("rdma_{}", call.name()), process, refusal.clone())
            }),
            (_, Ok(Answer::Event(event))) => {
                overcome = match event.kind {
                    EventKind::AddrResolved => Some(Function::ResolveAddr),
                    EventKind::RouteResolved => Some(Function::ResolveRoute),
                    EventKind::ConnectResponse | EventKind::Established => {
                        channel.connecting = None;
                        Some(Function::Connect)
                    }
                    _ => None,
                };
                let ends = self.manager.ends_of(event.id).unwrap_or_default();
                let blame = ends.device.and_then(|device| self.blames.get(&device));
                let blame = blame.filter(|(when, _)| Some(*when) >= channel.connecting);
                let known = Circumstances {
                    ends,
                    foreseen: channel.foreseen.remove(&event.id),
                    rule: blame.map(|(_, rule)| &**rule),
                    devices: parts.devices,
                };
                cm_reasons::explain(event, process, known)
            }
            (Call::Connect { .. } | Call::Accept { .. }, _) => {
                channel.connecting.get_or_insert(now);
                None
            }
            (Call::ResolveAddr { id, dst, .. }, _) => {
                if let Some(why) = channel.foreseen.get_mut(id)
                    && let Some(trouble) = cm_reasons::trouble_at(parts.devices, *dst)
                {
                    why.text += &format!(": {trouble}");
                }
                None
            }
            (Call::BindAddr { .. }, _) => {
                overcome = Some(Function::BindAddr);
                None
            }
            (Call::DestroyId { id }, _) => {
                channel.foreseen.remove(id);
                None
            }
            _ => None,
        };
        if let Some(refused) = failure {
            parts.runs.add_refusal(now, refused);
        } else if let Some((function, run)) = overcome.zip(parts.runs.get_mut(process.run)) {
            run.reasons
                .forget(|it| it.process == process && it.function == Some(function));
        }
    }

    fn carry_out(
        &mut self,
        channel: ChannelId,
        call: &Call,
        parts: &mut CmCall<'_>,
    ) -> Result<Answer, Refusal> {
        let mut result = self.ask_manager(channel, call.clone(), parts);
        if let Err(Refusal {
            errno: Errno::EADDRINUSE | Errno::EADDRNOTAVAIL,
            ..
        }) = result
        {
            // The kernel frees a port before `close` returns, and programs count on it.
            for closed in parts.host.take_closed_channels() {
                self.close(parts.devices.now, closed);
            }
            result = self.ask_manager(channel, call.clone(), parts);
        }
        let run = self
            .channels
            .get(&channel)
            .and_then(|channel| channel.hello.run)
            .map(|run| run.0);
        if let Answer::Event(Event {
            kind, id, status, ..
        }) = result.as_ref().map_err(Refusal::clone)?
        {
            tracing::debug!(
                run,
                "CM id {id} gets RDMA_CM_EVENT_{kind} with status {status}"
            );
        }
        if let Call::Listen { id, .. } = *call
            && let Ok(Answer::Route(route)) =
                self.ask_manager(channel, Call::QueryRoute { id }, parts)
            && let Some(address) = route.src
        {
            tracing::info!(run, "CM id {id} is listening on {address}");
        }
        if let Call::Connect { id, param } | Call::Accept { id, param, .. } = call
            && let Some((device, port)) = self.manager.service_of(*id)
            && parts.devices[device].qp_info(param.qp_num).is_some()
        {
            parts.rules.set_cm_port((device, param.qp_num), Some(port));
        }
        result
    }

    fn ask_manager(
        &mut self,
        channel: ChannelId,
        call: Call,
        parts: &mut CmCall<'_>,
    ) -> Result<Answer, Refusal> {
        let now = parts.devices.now;
        let subject = match call {
            Call::ResolveAddr { id, .. } | Call::ResolveRoute { id } | Call::Connect { id, .. } => {
                Some(id)
            }
            _ => None,
        };
        let mut host = Surroundings {
            channels: &self.channels,
            parts,
            foreseen: None,
        };
        let answer = self.manager.call(now, channel, call, &mut host);
        if let Some(foreseen) = subject.zip(host.foreseen)
            && let Some(channel) = self.channels.get_mut(&channel)
        {
            channel.foreseen.extend([foreseen]);
        }
        answer
    }

    pub(crate) fn handle_mad(
        &mut self,
        device: DeviceId,
        route: Grh,
        payload: &[u8],
        devices: &Devices,
    ) {
        let mad = match Mad::parse(payload) {
            Ok(mad) => mad,
            Err(error) => return tracing::info!("ignored a MAD from {}: {error}", route.src.ip()),
        };
        let path = Path {
            sgid: route.dst,
            dgid: route.src,
            slid: devices[device].port().lid,
            dlid: devices
                .owner(route.src)
                .map(|peer| devices[peer].port().lid)
                .unwrap_or_default(),
            traffic_class: route.traffic_class,
            hop_limit: Grh::HOP_LIMIT,
            ..Path::default()
        };
        self.manager.handle_datagram(
            devices.now,
            GsiDatagram {
                device,
                path,
                mad,
                round: 0,
            },
        );
    }

    /// Gives the manager's MADs to their devices. It follows every use of the manager.
    pub(crate) fn send_mads(&mut self, devices: &mut Devices) {
        self.upsets
            .retain(|&((device, qpn), upset)| !self.manager.upset(devices.now, device, qpn, upset));
        while let Some(GsiDatagram {
            device,
            path,
            mad,
            round,
        }) = self.manager.poll_transmit()
        {
            let route = Grh {
                traffic_class: path.traffic_class,
                ..Grh::new(path.sgid, path.dgid)
            };
            devices
                .wake(device)
                .send_mad(route, Bytes::from_owner(mad.emit()), round);
        }
        self.deadline = self.manager.deadline();
    }
}

impl MadParties for Connections {
    fn party(&self, device: DeviceId, mad: &Mad, sends: bool, rules: &Rules) -> Party {
        let owner = match sends {
            true => self.manager.sender_of(mad),
            false => self.manager.receiver_of(device, mad),
        };
        let channel = owner
            .channel
            .and_then(|channel| self.channels.get(&channel));
        let party = channel.map_or_else(
            || rules.device(device),
            |channel| rules.on_device(&channel.process, device),
        );
        Party {
            cm_port: owner.port,
            ..party
        }
    }
}

/// What rules call a call, if they can fail it.
fn function(call: &Call) -> Option<Function> {
    Some(match call {
        Call::CreateId { .. } => Function::CreateId,
        Call::DestroyId { .. } => Function::DestroyId,
        Call::MigrateId { .. } => Function::MigrateId,
        Call::SetOption { .. } => Function::SetOption,
        Call::BindAddr { .. } => Function::BindAddr,
        Call::ResolveAddr { .. } => Function::ResolveAddr,
        Call::ResolveRoute { .. } => Function::ResolveRoute,
        Call::Listen { .. } => Function::Listen,
        Call::Connect { .. } => Function::Connect,
        Call::Accept { .. } => Function::Accept,
        Call::Reject { .. } => Function::Reject,
        Call::Notify { .. } => Function::Notify,
        Call::Disconnect { .. } => Function::Disconnect,
        Call::GetCmEvent => Function::GetCmEvent,
        Call::JoinMulticast { .. } => Function::JoinMulticast,
        Call::LeaveMulticast { .. } => Function::LeaveMulticast,
        Call::QueryRoute { .. }
        | Call::Establish { .. }
        | Call::InitQpAttr { .. }
        | Call::WriteCmEvent { .. } => return None,
    })
}

struct Surroundings<'a, 'b> {
    channels: &'a FxHashMap<ChannelId, Channel>,
    parts: &'a mut CmCall<'b>,
    /// Why the call will end in an error event.
    foreseen: Option<Why>,
}

impl Host for Surroundings<'_, '_> {
    fn is_local(&self, address: IpAddr) -> bool {
        // Binding would be the obvious test, but it also succeeds under `ip_nonlocal_bind`.
        address.to_canonical().is_loopback() || self.source_for(address) == Some(address)
    }

    fn source_for(&self, destination: IpAddr) -> Option<IpAddr> {
        self.parts.host.source_for(destination)
    }

    fn injects(&mut self, failure: CmFailure, attempt: &Attempt) -> bool {
        let CmCall { rules, devices, .. } = self.parts;
        let rule = self.channels.get(&attempt.channel).and_then(|channel| {
            let who = Party {
                cm_port: Some(attempt.port),
                ..rules.on_device(&channel.process, attempt.device)
            };
            rules.fails_connection(devices.now, who, failure)
        });
        self.foreseen =
            rule.map(|rule| Why::injected(format!("injected by the fault rule `{rule}`")));
        self.foreseen.is_some()
    }

    fn explain(&mut self, channel: ChannelId, kind: EventKind, reason: &str) {
        let run = self
            .channels
            .get(&channel)
            .and_then(|channel| channel.hello.run);
        self.foreseen
            .get_or_insert_with(|| reason.to_owned().into());
        tracing::warn!(run = run.map(|run| run.0), "RDMA_CM_EVENT_{kind}: {reason}");
    }
}
