//! Ports, QPs, CQs and devices that rules break.

use softhca_check::Detective;
use softhca_control::PortChange;
use softhca_fault::action::Event;
use softhca_fault::{Action, Hit, Party, RuleId, Strike, Time};
use softhca_hca::Hold;
use softhca_types::{Cause, DeviceId, EventType, PortState, QpState, Qpn, Refusal, refusal, words};

use crate::plane::Fabric;

/// A reason for a port to be down. It is up when it has none.
#[derive(PartialEq)]
pub(super) struct Outage {
    device: DeviceId,
    /// `None` for `softhca port`.
    rule: Option<RuleId>,
    renumber_gids: bool,
}

impl Fabric {
    /// Carries out the strikes that are due, and returns whether there were any.
    pub(super) fn strike(&mut self, now: Time) -> bool {
        let rules = self.faults.rules.clone();
        let accusers = std::mem::take(&mut rules.borrow_mut().accusers);
        let mut any = !accusers.is_empty();
        for (device, qpn, event) in accusers {
            self.fail_peer(device, qpn, event);
        }
        // No borrow may last, because a device that breaks asks its hook about completions.
        for strike in std::iter::from_fn(|| rules.borrow_mut().book.poll_strike(now)) {
            any = true;
            match strike {
                Strike::One(hit, party) => _ = self.break_party(&hit, &party),
                Strike::All(hit) => {
                    let broken = self
                        .selected(hit.rule)
                        .iter()
                        .filter(|party| self.break_party(&hit, party))
                        .count();
                    rules.borrow_mut().book.struck(hit.rule, broken > 0, now);
                }
                Strike::Lift(rule) => self.lift(rule, now),
            }
        }
        any
    }

    /// The devices, processes and working QPs that a rule selects.
    fn selected(&self, rule: RuleId) -> Vec<Party> {
        let rules = self.faults.rules.borrow();
        let mut parties =
            Vec::from_iter((0..self.devices.len() as u16).map(|id| rules.device(DeviceId(id))));
        for (&id, client) in &self.clients {
            let device = self.device(client.device);
            let qps = device
                .qpns(client.owner)
                .filter_map(|qpn| device.qp_status(qpn));
            let working = qps.filter(|qp| (QpState::Rtr..QpState::Err).contains(&qp.attr.state));
            parties.push(rules.client(id, client.device));
            parties.extend(working.map(|qp| rules.qp(client.device, &qp.info)));
        }
        parties.retain(|party| rules.book.selects(rule, party));
        parties
    }

    /// Returns whether the party has the thing that the action breaks.
    fn break_party(&mut self, hit: &Hit, party: &Party) -> bool {
        let Some(id) = self.faults.rules.borrow().device_of(party) else {
            return false;
        };
        let victim = matches!(hit.action, Action::Event(_)).then_some(Detective::MANY);
        self.faults.rules.borrow_mut().blame(hit.rule, victim);
        let device = &mut self.devices[usize::from(id.0)];
        match (
            &hit.action,
            party.qp.and_then(|qp| device.qp_status(qp.qpn)),
        ) {
            (Action::PortDown(down), _) => {
                self.take_port_down(Outage {
                    device: id,
                    rule: Some(hit.rule),
                    renumber_gids: down.renumber_gids,
                });
            }
            (Action::Event(Event::QpFatal), Some(qp)) => {
                device.fail_qp(qp.info.qpn, EventType::QpFatal, Cause::Injected)
            }
            (Action::Event(Event::CqErr), Some(qp)) => match qp.send_cq {
                Some(cq) => device.fail_cq(cq, Cause::Injected),
                None => return false,
            },
            (Action::Event(Event::DeviceFatal), _) => device.fail(Cause::Injected),
            (Action::Event(Event::DeviceRemoval), _) if !self.faults.has_removed(id) => {
                device.fail(Cause::Injected);
                self.faults.removed.push(id);
                self.cm.manager.handle_device_removal(id);
                self.flush_cm();
            }
            _ => return false,
        }
        true
    }

    fn fail_peer(&mut self, device: DeviceId, qpn: Qpn, event: EventType) {
        if let Some(qp) = self
            .device(device)
            .qp_status(qpn)
            .filter(|qp| qp.info.qp_type.is_reliable())
            && let Some(peer) = self.link.owner(qp.peer)
        {
            self.device_mut(peer)
                .fail_qp(qp.attr.dest_qp_num, event, Cause::Injected);
        }
    }

    fn lift(&mut self, rule: RuleId, now: Time) {
        self.faults.stage.release(rule, now);
        for device in &mut self.devices {
            device.release_completions(Hold(rule.0));
        }
        self.end_outages(|outage| outage.rule == Some(rule));
    }

    fn take_port_down(&mut self, outage: Outage) {
        self.device_mut(outage.device)
            .set_port_state(PortState::Down);
        if !self.faults.outages.contains(&outage) {
            self.faults.outages.push(outage);
        }
    }

    fn end_outages(&mut self, ends: impl Fn(&Outage) -> bool) {
        for ended in Vec::from_iter(self.faults.outages.extract_if(.., |outage| ends(outage))) {
            if ended.renumber_gids {
                self.device_mut(ended.device).renumber_gids();
            }
            if self
                .faults
                .outages
                .iter()
                .all(|outage| outage.device != ended.device)
            {
                self.device_mut(ended.device)
                    .set_port_state(PortState::Active);
            }
        }
    }

    /// `softhca port`. Up overrides the rules that hold the port down.
    pub(crate) fn change_port(&mut self, change: &PortChange) -> Result<(), Refusal> {
        let device = self.find_device(change)?;
        if change.renumber_gids {
            self.device_mut(device).renumber_gids();
        }
        match change.up {
            true => self.end_outages(|outage| outage.device == device),
            false => self.take_port_down(Outage {
                device,
                rule: None,
                renumber_gids: false,
            }),
        }
        Ok(())
    }

    fn find_device(
        &self,
        PortChange {
            device: name, node, ..
        }: &PortChange,
    ) -> Result<DeviceId, Refusal> {
        let all = (0..).map(DeviceId).zip(&self.config.devices);
        let candidates = Vec::from_iter(
            all.filter(|(_, device)| node.as_ref().is_none_or(|node| *node == device.node)),
        );
        let mut named = candidates.iter().filter(|(_, device)| device.name == *name);
        let nearest = words::nearest(
            name,
            candidates.iter().map(|(_, device)| device.name.as_str()),
        );
        match (named.next(), named.next(), nearest) {
            (Some((id, _)), None, _) => Ok(*id),
            (Some(_), Some(_), _) => Err(refusal!(
                EINVAL,
                "several nodes have a device {name}; choose one with --node"
            )),
            (None, _, Some(nearest)) => Err(refusal!(
                ENODEV,
                "there is no device {name:?}; did you mean {nearest:?}?"
            )),
            (None, _, None) => Err(refusal!(
                ENODEV,
                "the fabric has no node {:?}",
                node.as_deref().unwrap_or_default()
            )),
        }
    }
}
