//! Fault injection, as programs see it.

mod calls;
mod capture;
mod completions;
mod control;
mod devices;
mod kit;
mod packets;
mod selectors;
mod stock;
mod sweep;

use softhca_testkit::Fabric;
use softhca_testkit::provider::*;

use crate::harness::{Outcome, TIME_LIMIT, in_fabric, on_both_wires};

const BUFFER: usize = 1 << 20;

/// The part of each buffer that receives fill.
const INBOX: std::ops::Range<usize> = BUFFER / 2..BUFFER;

/// Runs `body` on a fabric of two nodes, once for each wire.
#[track_caller]
fn on_two_nodes(options: &str, body: impl FnOnce(&Fabric)) -> [Outcome; 2] {
    on_both_wires(&format!("--nodes 2 {options}"), || body(&Fabric::current()))
}

/// Like [`on_two_nodes`], for faults that do not involve the wire.
#[track_caller]
fn once(options: &str, body: impl FnOnce(&Fabric)) -> Outcome {
    in_fabric(&format!("--nodes 2 {options}"), || body(&Fabric::current()))
}

/// How often the rule of this name fired in a run.
#[track_caller]
fn hits(outcome: &Outcome, name: &str) -> u64 {
    let mut rules = outcome.report["faults"].as_array().into_iter().flatten();
    let hits = rules
        .find(|rule| rule["name"] == name)
        .and_then(|rule| rule["hits"].as_u64());
    hits.unwrap_or_else(|| panic!("no rule {name}: {outcome}"))
}

/// Shell commands that start an rping server, and wait for the rule that sees it listen.
fn rping_server(options: &str) -> String {
    format!(
        "rule=$(softhca fault add mark-calls,verb=listen); rping -s {options} & softhca fault wait $rule"
    )
}

/// A command that runs an rping server and its client.
fn rping(options: &str) -> String {
    format!(
        "sh -c '{}; rping -c -a 127.0.0.1 {options} && wait $!'",
        rping_server(options)
    )
}

/// One side of a connection.
#[derive(Clone)]
struct End {
    context: Context,
    pd: Pd,
    cq: Cq,
    qp: Qp,
    buffer: Buffer,
    region: Region,
}

/// `alice` on node 0 and `bob` on node 1, connected.
fn pair(fabric: &Fabric, qp_type: QpType) -> [End; 2] {
    pair_with(fabric, qp_type, |_| {})
}

fn pair_with(fabric: &Fabric, qp_type: QpType, adjust: impl Fn(&mut Path)) -> [End; 2] {
    let ends = [("0", "alice"), ("1", "bob")]
        .map(|(node, label)| End::new(&open(fabric, node, label, 0), qp_type));
    connect(ends, adjust)
}

fn open(fabric: &Fabric, node: &str, label: &str, device: usize) -> Context {
    let endpoint = Endpoint {
        node: Some(node.into()),
        label: Some(label.into()),
        ..fabric.endpoint()
    };
    endpoint.devices().unwrap()[device].open().unwrap()
}

fn connect(ends: [End; 2], adjust: impl Fn(&mut Path)) -> [End; 2] {
    for (end, peer) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
        let own = end.context.address().unwrap();
        let dgid = peer.context.query_gid(PORT, 0).unwrap().unwrap();
        let ah = AhAttr {
            grh: own.grh.map(|grh| GlobalRoute { dgid, ..grh }),
            ..own
        };
        // Rules count PSNs from the first, and so across the wrap.
        let first = Psn::new(0xff_fffe);
        let mut path = Path {
            rq_psn: first,
            sq_psn: first,
            path_mtu: Some(Mtu::Mtu1024),
            ..Path::new(ah, peer.qp.qp_num())
        };
        adjust(&mut path);
        end.qp.connect(&path).unwrap();
    }
    ends
}

/// With no time-out, only a rule decides when a request ends.
fn never_time_out(path: &mut Path) {
    path.timeout = 0;
}

fn pattern(length: usize, seed: u8) -> Vec<u8> {
    Vec::from_iter((0..length).map(|index| (index % 251) as u8 ^ seed | 1))
}

impl End {
    fn new(context: &Context, qp_type: QpType) -> Self {
        let (pd, cq) = (
            context.alloc_pd().unwrap(),
            context.create_cq(1024).unwrap(),
        );
        let caps = QpCaps {
            max_send_wr: 256,
            max_recv_wr: 256,
            max_send_sge: 1,
            max_recv_sge: 1,
            ..QpCaps::default()
        };
        let qp = pd.create_qp(&QpOptions::new(qp_type, &cq, caps)).unwrap();
        let buffer = Buffer::new(BUFFER).unwrap();
        let access = Access::LOCAL_WRITE
            | Access::REMOTE_WRITE
            | Access::REMOTE_READ
            | Access::REMOTE_ATOMIC;
        let region = pd.register(&buffer, access).unwrap();
        Self {
            context: context.clone(),
            pd,
            cq,
            qp,
            buffer,
            region,
        }
    }

    /// Posts a request on the start of the buffer.
    fn post(&self, wr_id: u64, operation: Operation, length: usize) {
        let sges = [self.region.sge(0..length)];
        self.qp
            .post_send(&signaled(wr_id, operation), Payload::Sges(&sges))
            .unwrap();
    }

    /// The wr_id travels as immediate data.
    fn send(&self, wr_id: u32, length: usize) {
        self.post(wr_id.into(), Operation::Send { imm: Some(wr_id) }, length);
    }

    fn write(&self, peer: &Self, length: usize) {
        self.post(
            0,
            Operation::Write {
                remote: peer.region.remote(0),
                imm: None,
            },
            length,
        );
    }

    fn read(&self, peer: &Self, length: usize) {
        self.post(
            0,
            Operation::Read {
                remote: peer.region.remote(0),
            },
            length,
        );
    }

    fn expect(&self, messages: u64) {
        for wr_id in 0..messages {
            self.qp.post_recv(wr_id, &[self.region.sge(INBOX)]).unwrap();
        }
    }

    #[track_caller]
    fn next(&self) -> Cqe {
        self.cq.wait(TIME_LIMIT).unwrap()
    }

    #[track_caller]
    fn succeeds(&self) -> Cqe {
        let cqe = self.next();
        assert_eq!(cqe.status, WcStatus::Success, "{cqe:?}");
        cqe
    }

    #[track_caller]
    fn statuses(&self, count: usize) -> Vec<WcStatus> {
        Vec::from_iter((0..count).map(|_| self.next().status))
    }

    #[track_caller]
    fn event(&self) -> EventType {
        self.context.wait_event(TIME_LIMIT).unwrap().event_type
    }

    fn state(&self) -> QpState {
        self.qp.query().unwrap().state
    }

    /// Whether the CQ is empty even after the daemon has had a turn.
    fn is_quiet(&self) -> bool {
        self.state();
        self.cq.poll_one().unwrap().is_none()
    }
}
