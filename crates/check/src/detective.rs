//! Joins what the two ends of a connection, and the link between them, have seen.

use std::sync::Arc;
use std::time::Duration;

use softhca_hca::{Incident, Instant, QpStatus, Route, Subject};
use softhca_types::{Cause, Gid, QpType, Qpn};

use crate::account::{Account, Evidence};
use crate::recent::Recent;
use crate::{End, Scene};

/// A search for the sender of a packet looks at every QP, so only this many start in a second.
const SEARCHES: u32 = 64;

/// Where a clue is filed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Place {
    /// A packet for this QP was dropped.
    Destination(Gid, Qpn),
    /// A request was answered with a NAK.
    Connection { requester: Qpn, responder: Qpn },
}

#[derive(Clone, Copy, Debug)]
struct Clue {
    /// Larger for a later one.
    order: u64,
    cause: Cause,
    witness: Option<End>,
    sender: Option<Sender>,
}

#[derive(Clone, Copy, Debug)]
struct Sender {
    end: End,
    /// Whether a completion will tell it of a loss.
    times_out: bool,
}

/// Remembers what became of recent packets, in bounded memory and constant time for each.
#[derive(Debug, Default)]
pub struct Detective {
    clues: Recent<Place, Clue>,
    /// The last fault rule to touch each QP's traffic, with its order among the clues.
    rules: Recent<Qpn, (u64, Arc<str>)>,
    order: u64,
    /// The order at the last [`Self::forget_gone`].
    swept: u64,
    searches: u32,
    searches_renew: Instant,
}

impl Detective {
    /// Stands for the QPs of a CQ or device that a rule breaks. No QP has this number.
    pub const MANY: Qpn = Qpn(0);

    /// A fault rule has hit this QP, or a packet from or to it.
    pub fn blame(&mut self, qpn: Qpn, rule: Arc<str>) {
        self.order += 1;
        self.rules.insert(qpn, (self.order, rule));
    }

    /// Forgets what concerns only QPs that are gone. What is newer than the last call stays, since
    /// a QP that is not named in it may yet ask.
    pub fn forget_gone(&mut self, scene: &impl Scene) {
        let swept = std::mem::replace(&mut self.swept, self.order);
        let exists = |qpn| qpn == Self::MANY || scene.device_of(qpn).is_some();
        self.rules
            .retain(|&qpn, &(order, _)| order > swept || exists(qpn));
        self.clues.retain(|place, clue| {
            let (Place::Destination(_, qpn) | Place::Connection { requester: qpn, .. }) = *place;
            let sender = clue.sender.map(|sender| sender.end.qp.qpn);
            clue.order > swept || exists(qpn) || sender.is_some_and(exists)
        });
    }

    /// Everything that is known about an incident. They must come in the order of their happening.
    pub fn explain(&mut self, now: Instant, incident: Incident, scene: &impl Scene) -> Account {
        self.order += 1;
        let Incident { cause, peer, .. } = incident;
        let end = incident.qp.map(|qp| End::new(qp, scene));
        let mut clue = Clue {
            order: self.order,
            cause,
            witness: end,
            sender: None,
        };
        let mut evidence = None;
        match (incident.subject, end.zip(peer)) {
            (
                Subject::Dropped {
                    route,
                    dest_qp,
                    src_qp,
                    ..
                },
                _,
            ) => {
                clue.sender = match src_qp {
                    Some(qpn) => scene.qp_at(route.src, qpn).map(|qp| sender(&qp, scene)),
                    None => self.connected_sender(now, &incident, &route, dest_qp, scene),
                };
                self.clues
                    .insert(Place::Destination(route.dst, dest_qp), clue);
                evidence = other_device(cause, route.dst, scene);
            }
            (Subject::Nak { .. }, Some((end, (_, requester)))) => {
                let responder = end.qp.qpn;
                let place = Place::Connection {
                    requester,
                    responder,
                };
                self.clues.insert(place, clue);
            }
            (Subject::Completion { .. }, Some((end, peer))) => {
                evidence = self.at_other_end(end, peer, cause, scene);
            }
            _ => {}
        }
        if is_injected(cause) {
            evidence = match incident.subject {
                Subject::Dropped { dest_qp, .. } => self.rule_on(dest_qp),
                Subject::Fatal | Subject::Cq { .. } => {
                    let ends = [incident.qp.map(|qp| qp.qpn), peer.map(|(_, qpn)| qpn)];
                    let victims = ends.into_iter().flatten().chain([Self::MANY]);
                    let rules = victims.filter_map(|qpn| self.rules.get(&qpn));
                    let latest = rules.max_by_key(|(order, _)| order);
                    latest.map(|(_, rule)| Evidence::Rule(rule.clone()))
                }
                _ => end.and_then(|end| self.rule_on(end.qp.qpn)),
            };
        }
        let process = match incident.subject {
            Subject::Cq { client, .. } => scene.process(client),
            _ => end.map(|end| end.process).unwrap_or_default(),
        };
        Account {
            incident,
            end,
            process,
            sender: clue.sender.map(|sender| sender.end),
            is_silent: clue.sender.is_some_and(|sender| !sender.times_out),
            evidence,
        }
    }

    fn connected_sender(
        &mut self,
        now: Instant,
        incident: &Incident,
        route: &Route,
        dest_qp: Qpn,
        scene: &impl Scene,
    ) -> Option<Sender> {
        let known = self.clues.get(&Place::Destination(route.dst, dest_qp));
        if let Some(known) = known.and_then(|clue| clue.sender) {
            return Some(known);
        }
        let leads_here = |qp: &QpStatus| (qp.peer, qp.attr.dest_qp_num) == (route.dst, dest_qp);
        let peer = incident.peer.and_then(|(gid, qpn)| scene.qp_at(gid, qpn));
        let found = peer.filter(leads_here).or_else(|| {
            if now >= self.searches_renew {
                (self.searches, self.searches_renew) = (SEARCHES, now + Duration::from_secs(1));
            }
            self.searches = self.searches.checked_sub(1)?;
            scene.sender_to(route, dest_qp)
        });
        found.map(|qp| sender(&qp, scene))
    }

    fn rule_on(&self, qpn: Qpn) -> Option<Evidence> {
        let (_, rule) = self.rules.get(&qpn)?;
        Some(Evidence::Rule(rule.clone()))
    }

    /// Why the peer refused a request, or did not answer.
    fn at_other_end(
        &self,
        end: End,
        (gid, responder): (Gid, Qpn),
        cause: Cause,
        scene: &impl Scene,
    ) -> Option<Evidence> {
        let requester = end.qp.qpn;
        let nak = self.clues.get(&Place::Connection {
            requester,
            responder,
        });
        match cause {
            Cause::RetriesExhausted { .. } => {}
            Cause::RemoteAccess { .. }
            | Cause::RemoteInvalidRequest { .. }
            | Cause::RemoteOperation { .. } => {
                return self.testimony(nak?, (gid, responder), scene);
            }
            Cause::RnrRetriesExhausted { .. } if nak.is_some_and(|nak| is_injected(nak.cause)) => {
                return self.rule_on(responder);
            }
            _ => return None,
        }

        let peer = scene.qp_at(gid, responder);
        let dropped = self.clues.get(&Place::Destination(gid, responder));
        // A packet that came too early, or found no receive, may have been taken since.
        let still_holds = |clue: &&Clue| match clue.cause {
            Cause::QpNotReady { state, .. } => peer.is_none_or(|peer| peer.attr.state == state),
            Cause::NoReceive => false,
            _ => true,
        };
        let clues = nak.into_iter().chain(dropped).filter(still_holds);
        let clue = clues.max_by_key(|clue| clue.order);
        // A gap in the PSNs, or a bad ICRC, is what a fault leaves behind.
        let outranks = |order| {
            clue.is_none_or(|clue| {
                clue.order < order
                    || matches!(clue.cause, Cause::OutOfSequence { .. } | Cause::BadIcrc)
            })
        };
        let rule = self.rules.get(&requester);
        if rule.is_some_and(|(order, _)| outranks(*order)) {
            return self.rule_on(requester);
        }
        match (clue, peer) {
            (Some(clue), _) => self.testimony(clue, (gid, responder), scene),
            (None, Some(peer)) if peer.attr.dest_qp_num != requester => {
                Some(Evidence::ConnectedElsewhere {
                    peer: End::new(peer.info, scene),
                    to: peer.attr.dest_qp_num,
                })
            }
            (None, Some(peer)) => {
                let answers = self.clues.get(&Place::Destination(peer.peer, requester))?;
                Some(Evidence::AnswersDropped(answers.cause))
            }
            (None, None) => (!scene.has_address(gid)).then_some(Evidence::OtherHost(gid)),
        }
    }

    fn testimony(
        &self,
        clue: &Clue,
        (address, qpn): (Gid, Qpn),
        scene: &impl Scene,
    ) -> Option<Evidence> {
        let Clue { cause, witness, .. } = *clue;
        (self.rule_on(qpn).filter(|_| is_injected(cause)))
            .or_else(|| other_device(cause, address, scene))
            .or(Some(Evidence::Found { cause, witness }))
    }
}

fn sender(qp: &QpStatus, scene: &impl Scene) -> Sender {
    Sender {
        end: End::new(qp.info, scene),
        times_out: qp.info.qp_type == QpType::XrcRecv
            || qp.info.qp_type.is_reliable() && qp.attr.timeout != 0,
    }
}

fn is_injected(cause: Cause) -> bool {
    matches!(cause, Cause::Injected | Cause::InjectedStatus { .. })
}

/// A QP number that one device never gave out may be another's.
fn other_device(cause: Cause, address: Gid, scene: &impl Scene) -> Option<Evidence> {
    let Cause::ForeignQp { qpn } = cause else {
        return None;
    };
    let device = scene.device_of(qpn)?.into();
    Some(Evidence::OtherDevice {
        qpn,
        device,
        address,
    })
}

#[cfg(test)]
mod tests {
    use softhca_types::ClientId;

    use super::*;
    use crate::Process;

    /// A fabric with one QP.
    struct Only(Qpn);

    impl Scene for Only {
        fn process(&self, _: ClientId) -> Process {
            Process::default()
        }

        fn has_address(&self, _: Gid) -> bool {
            true
        }

        fn qp_at(&self, _: Gid, _: Qpn) -> Option<QpStatus> {
            None
        }

        fn device_of(&self, qpn: Qpn) -> Option<&str> {
            (qpn == self.0).then_some("softhca0")
        }

        fn sender_to(&self, _: &Route, _: Qpn) -> Option<QpStatus> {
            None
        }
    }

    #[test]
    fn notes_on_a_destroyed_qp_last_for_one_more_sweep() {
        let (mut detective, scene, route) = (Detective::default(), Only(Qpn(7)), Route::default());
        for qpn in [Qpn(7), Qpn(8)] {
            let subject = Subject::Dropped {
                opcode: Default::default(),
                route,
                dest_qp: qpn,
                src_qp: None,
            };
            let incident = Incident {
                qp: None,
                peer: None,
                subject,
                cause: Cause::Injected,
            };
            detective.blame(qpn, "drop".into());
            detective.explain(Instant(0), incident, &scene);
        }
        for kept in [[true, true], [true, false]] {
            detective.forget_gone(&scene);
            for (qpn, kept) in [Qpn(7), Qpn(8)].into_iter().zip(kept) {
                let clue = detective.clues.get(&Place::Destination(route.dst, qpn));
                assert_eq!(
                    (detective.rule_on(qpn).is_some(), clue.is_some()),
                    (kept, kept)
                );
            }
        }
    }
}
