//! From a capture file to a ladder diagram, in memory that does not grow with the file.
//!
//! `file` finds the frames, `decode` the RoCEv2 in them, `flows` who talks to whom and what is
//! remarkable, and `rows` keeps what is worth drawing. `text` and `html` draw it.

mod decode;
mod file;
mod flows;
mod html;
mod rows;
mod text;

use std::io::{Read, Seek};
use std::time::Duration;

use softhca_types::Qpn;

pub use self::file::ReadError;
use self::flows::{Flows, Tally};
use self::rows::Rows;

/// What to keep of a capture.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Only the traffic to and from QPs with this number.
    pub qp: Option<Qpn>,
    /// So many rows from the start, and then as many of drops, NAKs and retransmissions.
    pub rows: usize,
}

/// A capture, summarised. It displays as a ladder with ANSI colours.
#[derive(Debug)]
pub struct Trace {
    flows: Flows,
    rows: Rows,
    total: Tally,
    /// Frames that are not RoCEv2.
    foreign: u64,
    duration: Duration,
    /// Why the file could not be read to its end.
    damage: Option<String>,
}

impl Trace {
    /// Reads pcap or pcapng. It seeks only to apply [`Options::qp`].
    pub fn read(mut file: impl Read + Seek, options: Options) -> Result<Self, ReadError> {
        let mut flows = Flows::default();
        if options.qp.is_some() {
            // A packet does not name its sender, which only a later answer gives away.
            flows = Self::pass(&mut file, flows, Options { rows: 0, qp: None })?
                .flows
                .rewound();
            file.rewind()?;
        }
        Self::pass(file, flows, options)
    }

    fn pass(file: impl Read, flows: Flows, options: Options) -> Result<Self, ReadError> {
        let mut trace = Self {
            flows,
            rows: Rows::new(options.rows),
            total: Tally::default(),
            foreign: 0,
            duration: Duration::ZERO,
            damage: None,
        };
        let mut start = None;
        let mut number = 0;
        let damage = file::for_each_frame(file, |frame| {
            number += 1;
            let time = frame.time.saturating_sub(*start.get_or_insert(frame.time));
            trace.duration = trace.duration.max(time);
            let Some(packet) = decode::decode(&frame) else {
                return trace.foreign += 1;
            };
            let flow = trace.flows.find(&packet);
            if options
                .qp
                .is_none_or(|qp| flow.is_some_and(|flow| trace.flows.involves(flow, qp)))
            {
                let remark = trace.flows.observe(flow, &packet);
                trace.total.count(&packet, &remark);
                trace.rows.push(number, time, flow, &packet, remark);
            }
        })?;
        trace.damage = damage.map(|error| {
            format!("The file is cut short or damaged after frame {number}: {error}.")
        });
        Ok(trace)
    }

    /// Sentences about the whole capture.
    fn summary(&self) -> Vec<String> {
        let Tally {
            packets,
            bytes,
            dropped,
            naks,
            retransmitted,
        } = self.total;
        let mut lines = vec![format!(
            "{packets} RoCEv2 packets with {bytes} payload bytes in {:.3?}: {dropped} dropped, {naks} NAKs, {retransmitted} sent again.",
            self.duration
        )];
        if self.foreign > 0 {
            lines.push(format!(
                "{} frames are not RoCEv2 that softhca can read.",
                self.foreign
            ));
        }
        if self.flows.is_full() {
            lines.push(format!(
                "Only the first {} flows are followed.",
                flows::MAX_FLOWS
            ));
        }
        lines.extend(self.damage.clone());
        lines
    }
}
