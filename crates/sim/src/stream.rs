//! A connection that is kept busy, as by a bandwidth test.

use std::time::Duration;

use softhca_queue::{Operation, Payload, Remote, Sge};
use softhca_types::{SendFlags, WcStatus};

use crate::client::Client;
use crate::queue_pair::QueuePair;
use crate::side::Side;
use crate::sim::Sim;

const DEPTH: u32 = 8;

/// What a stream posts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the operations of the same names")]
pub enum Work {
    Write,
    Read,
    Send,
}

/// Requests from the first of two ends, all of which must succeed.
pub struct Stream {
    /// The requester and the responder.
    pub ends: [QueuePair; 2],
    /// The buffer of each.
    pub buffers: [Sge; 2],
    work: Work,
}

impl Stream {
    /// Connects two processes, for messages of this length.
    pub fn new(sim: &mut Sim, clients: [&Client; 2], work: Work, length: u32, timeout: u8) -> Self {
        let sides = Side::pair(sim, clients, length, DEPTH, |attr| attr.timeout = timeout);
        Self {
            buffers: sides.each_ref().map(|side| side.sges(length)[0]),
            ends: sides.map(|side| side.qp),
            work,
        }
    }

    /// Polls, and fills the queues again.
    pub fn refill(&mut self, sim: &mut Sim) {
        for end in &mut self.ends {
            while let Some(cqe) = end.poll() {
                assert_eq!(cqe.status, WcStatus::Success, "{cqe:x?}");
            }
        }
        let ([near, far], [own, peers]) = (&self.ends, self.buffers);
        while self.work == Work::Send && far.recv.0.room() > 0 {
            far.post_recv(sim, 0, &[peers]);
        }
        let remote = Remote {
            addr: peers.addr,
            rkey: softhca_types::Key(peers.lkey),
        };
        let operation = match self.work {
            Work::Write => Operation::Write { remote, imm: None },
            Work::Read => Operation::Read { remote },
            Work::Send => Operation::Send { imm: None },
        };
        while near.send.0.room() > 0 {
            near.post(
                sim,
                0,
                operation,
                SendFlags::SIGNALED,
                Payload::Sges(&[own]),
            );
        }
    }

    /// The counters of both its QPs together.
    pub fn counters(&self, sim: &Sim) -> softhca_types::Counters {
        self.ends
            .iter()
            .filter_map(|end| sim.fabric.qp(end.client.device, end.qpn()))
            .map(|qp| qp.counters)
            .sum()
    }

    /// Keeps streams busy for a time, in `steps`, and returns the payload that each has delivered
    /// in bits a second.
    pub fn measure(sim: &mut Sim, streams: &mut [Self], time: Duration, steps: u32) -> Vec<f64> {
        let before = Vec::from_iter(
            streams
                .iter()
                .map(|stream| stream.counters(sim).bytes_received),
        );
        for _ in 0..steps {
            streams.iter_mut().for_each(|stream| stream.refill(sim));
            sim.run_for(time / steps);
        }
        let rate = |(stream, before): (&Self, u64)| {
            8.0 * (stream.counters(sim).bytes_received - before) as f64 / time.as_secs_f64()
        };
        streams.iter().zip(before).map(rate).collect()
    }
}
