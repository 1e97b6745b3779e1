//! Rules and the connection manager.

use softhca_cm::{Attempt, Failure};
use softhca_control::Hello;
use softhca_fault::action::CmFault;
use softhca_fault::{Facts, Layer, Party, Selection, Verb};
use softhca_types::cm::{Call, ChannelId};
use softhca_types::{DeviceId, Refusal};
use softhca_wire::mad::Mad;

use super::{Injector, time};
use crate::plane::{Fabric, clock};

impl Injector {
    /// Whether a rule ends this step of connecting with `failure`.
    pub(in crate::plane) fn fails_attempt(
        &self,
        hello: &Hello,
        failure: Failure,
        attempt: &Attempt,
    ) -> bool {
        let cm_fault = Some(match failure {
            Failure::AddrError => CmFault::AddrError,
            Failure::RouteError => CmFault::RouteError,
            Failure::Unreachable => CmFault::Unreachable,
            Failure::Rejected => CmFault::Rejected,
        });
        let mut rules = self.rules.borrow_mut();
        let who = rules.book.select(Party {
            cm_port: Some(attempt.port),
            ..rules.process(hello, attempt.device)
        });
        let facts = Facts {
            cm_fault,
            ..Facts::default()
        };
        rules
            .book
            .judge(Layer::Connection, &who, &facts, time(clock::now()))
            .is_some()
    }
}

impl Fabric {
    /// Fails a call of librdmacm if a rule says so.
    pub(in crate::plane) fn admit_cm_call(
        &mut self,
        channel: ChannelId,
        call: &Call,
    ) -> Result<(), Refusal> {
        let verb = match call {
            _ if !self.faults.is_active => return Ok(()),
            Call::CreateId { .. } => Verb::CreateId,
            Call::DestroyId { .. } => Verb::DestroyId,
            Call::MigrateId { .. } => Verb::MigrateId,
            Call::SetOption { .. } => Verb::SetOption,
            Call::BindAddr { .. } => Verb::BindAddr,
            Call::ResolveAddr { .. } => Verb::ResolveAddr,
            Call::ResolveRoute { .. } => Verb::ResolveRoute,
            Call::Listen { .. } => Verb::Listen,
            Call::Connect { .. } => Verb::Connect,
            Call::Accept { .. } => Verb::Accept,
            Call::Reject { .. } => Verb::Reject,
            Call::Notify { .. } => Verb::Notify,
            Call::Disconnect { .. } => Verb::Disconnect,
            // A program that waits asks again and again, and has made one call.
            Call::GetCmEvent if self.cm.manager.has_events(channel) => Verb::GetCmEvent,
            Call::JoinMulticast { .. } => Verb::JoinMulticast,
            Call::LeaveMulticast { .. } => Verb::LeaveMulticast,
            _ => return Ok(()),
        };
        match self.cm.hello(channel).cloned() {
            Some(hello) => self.admit_call(&hello, verb),
            None => Ok(()),
        }
    }

    /// Notes the port of a QP that a call has begun to connect.
    pub(in crate::plane) fn note_connection(&mut self, call: &Call) {
        if let Call::Connect { id, param } | Call::Accept { id, param, .. } = call
            && let Some((device, port)) = self.cm.manager.service_of(*id)
            && self.device(device).qp_status(param.qp_num).is_some()
        {
            let exists = |device: DeviceId, qpn| {
                self.devices[usize::from(device.0)].qp_status(qpn).is_some()
            };
            self.faults
                .rules
                .borrow_mut()
                .set_cm_port(device, param.qp_num, port, exists);
            self.faults.recent = None;
        }
    }

    /// The rules that select the process which sends or receives a MAD on `device`.
    pub(super) fn select_mad_end(&self, device: DeviceId, mad: &Mad, sends: bool) -> Selection {
        let manager = &self.cm.manager;
        let owner = if sends {
            manager.sender_of(mad)
        } else {
            manager.receiver_of(device, mad)
        };
        let rules = self.faults.rules.borrow();
        let hello = owner.channel.and_then(|channel| self.cm.hello(channel));
        let process = hello.map_or_else(
            || rules.device(device),
            |hello| rules.process(hello, device),
        );
        rules.book.select(Party {
            cm_port: owner.port,
            ..process
        })
    }
}
