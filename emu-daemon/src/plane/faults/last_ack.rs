//! Chance does not take away a connection's last ACK.
//!
//! Whoever receives the last message of a conversation may leave at once. If its ACK is lost then,
//! nobody answers the retries, however right both programs are. Under `drop,p=0.05` one run in ten
//! would fail so. A rule that aims at that ACK without `p` still gets it.

use rustc_hash::FxHashMap;
use softhca_fault::{Action, Book, Verdict};
use softhca_hca::Transmit;
use softhca_types::{DeviceId, Qpn};
use softhca_wire::{Family, Syndrome};

use crate::plane::Fabric;

/// For each QP whose latest answer was an ACK that chance took, that ACK.
#[derive(Default)]
pub(super) struct LostAcks(FxHashMap<(DeviceId, Qpn), Transmit>);

impl LostAcks {
    pub(super) fn note(&mut self, from: DeviceId, sent: &Transmit, verdict: &Verdict, book: &Book) {
        let headers = &sent.packet.headers;
        let Some(qp) = (sent.origin.qp).filter(|_| headers.opcode.family() == Family::Acknowledge)
        else {
            return;
        };
        let rules = verdict.hits.iter().filter_map(|id| book.rule(*id));
        let mut losers = rules.filter(|rule| {
            matches!(rule.action(), Action::Corrupt(_)) || rule.action().loses_packets()
        });
        if matches!(headers.aeth.syndrome, Syndrome::Ack { .. })
            && (verdict.dropped || verdict.damage.is_some())
            && losers.all(|rule| rule.is_by_chance())
        {
            self.0.insert((from, qp.qpn), sent.clone());
        } else {
            self.0.remove(&(from, qp.qpn));
        }
    }
}

impl Fabric {
    /// Sends the lost ACKs of the QPs that are gone.
    pub(in crate::plane) fn send_last_acks(&mut self) {
        let is_gone = |(device, qpn): &(DeviceId, Qpn), _: &mut Transmit| {
            self.devices[usize::from(device.0)]
                .qp_status(*qpn)
                .is_none()
        };
        let acks: Vec<_> = self.faults.lost_acks.0.extract_if(is_gone).collect();
        for ((from, _), ack) in acks {
            self.link.send(from, ack, &mut self.devices);
        }
    }
}
