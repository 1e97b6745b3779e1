//! One look at a fabric, and the rates since the look before.

use std::cmp::Reverse;
use std::time::Instant;

use rustc_hash::FxHashMap;
use softhca_control::{DeviceStatus, ProcessStatus, QpStatus, Status};
use softhca_fault::RuleStatus;
use softhca_types::{Counters, Qpn};

/// Names a row from one look to the next. Each begins with the device's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum RowId {
    Device(usize),
    /// A process has a row for each of its contexts, which the last number counts.
    Process(usize, Option<i32>, usize),
    Qp(usize, Qpn),
}

/// A device, a process or a QP, by its place in the [`Status`].
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) id: RowId,
    place: (usize, Option<usize>, Option<usize>),
    pub(super) counters: Counters,
    pub(super) rates: Rates,
}

pub(super) enum Item<'a> {
    Device(&'a DeviceStatus),
    Process(&'a ProcessStatus),
    Qp(&'a QpStatus),
}

/// In a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Rates {
    pub(super) bytes_sent: u64,
    pub(super) bytes_received: u64,
    pub(super) packets: u64,
    pub(super) retransmits: u64,
}

pub(super) struct Sample {
    pub(super) time: Instant,
    pub(super) status: Status,
    /// Each with its hits in a second.
    pub(super) rules: Vec<(RuleStatus, u64)>,
    /// Each device, followed by its processes, each followed by its QPs.
    tree: Vec<Row>,
}

impl Sample {
    pub(super) fn new(
        time: Instant,
        status: Status,
        rules: Vec<RuleStatus>,
        before: Option<&Self>,
    ) -> Self {
        let nanoseconds = before.map(|before| (time - before.time).as_nanos().max(1));
        // What is new since the last look has done all of its traffic in between.
        let rate = |now: u64, then: u64| {
            let scaled = u128::from(now.saturating_sub(then)) * 1_000_000_000;
            nanoseconds.map_or(0, |nanoseconds| (scaled / nanoseconds) as u64)
        };
        let earlier = before.iter().flat_map(|before| &before.tree);
        let earlier: FxHashMap<_, _> = earlier.map(|row| (row.id, row.counters)).collect();
        let mut tree = Vec::new();
        let mut add = |id, place, now: Counters| {
            let then = earlier.get(&id).copied().unwrap_or_default();
            let rates = Rates {
                bytes_sent: rate(now.bytes_sent, then.bytes_sent),
                bytes_received: rate(now.bytes_received, then.bytes_received),
                packets: rate(now.packets_sent, then.packets_sent),
                retransmits: rate(now.retransmits, then.retransmits),
            };
            tree.push(Row {
                id,
                place,
                counters: now,
                rates,
            });
        };
        for (d, device) in status.devices.iter().enumerate() {
            add(RowId::Device(d), (d, None, None), device.counters);
            let mut contexts = FxHashMap::<_, usize>::default();
            for (p, process) in device.processes.iter().enumerate() {
                let nth = contexts.entry(process.pid).and_modify(|nth| *nth += 1);
                let id = RowId::Process(d, process.pid, *nth.or_default());
                add(id, (d, Some(p), None), process.counters);
                for (q, qp) in process.qps.iter().enumerate() {
                    add(RowId::Qp(d, qp.qpn), (d, Some(p), Some(q)), qp.counters);
                }
            }
        }

        let with_rate = |rule: RuleStatus| {
            let mut earlier = before.iter().flat_map(|before| &before.rules);
            let then = earlier.find(|(other, _)| other.name == rule.name);
            let rate = rate(rule.hits, then.map_or(0, |(then, _)| then.hits));
            (rule, rate)
        };
        Self {
            time,
            rules: rules.into_iter().map(with_rate).collect(),
            status,
            tree,
        }
    }

    /// The payload that all devices send in a second.
    pub(super) fn throughput(&self) -> u64 {
        let devices = self.tree.iter().filter(|row| row.place.1.is_none());
        devices.map(|row| row.rates.bytes_sent).sum()
    }

    /// The tree, oldest first or with the busiest first among its siblings.
    pub(super) fn rows(&self, by_traffic: bool) -> Vec<Row> {
        let mut rank = [(Reverse(0), 0); 3];
        let ranked = self.tree.iter().enumerate().map(|(age, row)| {
            let depth = [row.place.1, row.place.2].iter().flatten().count();
            let traffic = row.rates.bytes_sent + row.rates.bytes_received;
            rank[depth] = (Reverse(if by_traffic { traffic } else { 0 }), age);
            (rank[..=depth].to_vec(), *row)
        });
        let mut ranked = Vec::from_iter(ranked);
        ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
        ranked.into_iter().map(|(_, row)| row).collect()
    }

    pub(super) fn item(&self, row: &Row) -> Item<'_> {
        let device = &self.status.devices[row.place.0];
        match row.place {
            (_, None, _) => Item::Device(device),
            (_, Some(process), None) => Item::Process(&device.processes[process]),
            (_, Some(process), Some(qp)) => Item::Qp(&device.processes[process].qps[qp]),
        }
    }
}
