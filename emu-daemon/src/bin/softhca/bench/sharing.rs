//! Programs that share the daemon: a small request beside a stream, and several streams.

use std::sync::OnceLock;
use std::sync::mpsc::channel;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use softhca_provider::{Cqe, Qp, SendFlags};

use super::device::{End, Fabric, Kind, PATIENCE, Stream, connect, succeeded};
use super::{BIG, TIME, beside, median_time};

/// What one program does again and again.
#[derive(Clone, Copy)]
pub(super) enum Probe {
    /// It WRITEs eight bytes and waits for the completion.
    Write,
    /// It calls a verb that the daemon answers.
    Verb,
}

pub(super) struct Shares {
    /// The median time of a probe.
    pub(super) micros: f64,
    /// The stream's messages per second.
    pub(super) stream: f64,
}

impl Fabric {
    /// Probes while another context streams on `qps` QPs, or on none.
    pub(super) fn beside_stream(&self, probe: Probe, qps: u32) -> Result<Shares> {
        let ends = self.ends(false, None)?;
        let ([qp, _peer], [near, far]) = (connect(&ends, 1, 1)?, &ends);
        let probe = |count| match probe {
            Probe::Write => near.ping(&qp, Kind::Write, count, far),
            Probe::Verb => Ok(qp.context().query_port(1).map(drop)?),
        };
        if qps == 0 {
            return Ok(Shares {
                micros: median_time(probe)?,
                stream: 0.0,
            });
        }
        let ((start, started), micros) = (channel(), OnceLock::new());
        let result = &micros;
        let prober = move |_: &dyn Fn() -> bool| {
            started.recv()?;
            _ = result.set(median_time(probe)?);
            Ok(())
        };
        let stream = Stream {
            qps,
            ..Stream::of(Kind::Write)
        };
        let stream = beside(prober, || {
            self.rate_from(stream, move || _ = start.send(()))
        })?;
        Ok(Shares {
            micros: *micros.get().context("no probe was made")?,
            stream,
        })
    }

    /// The messages per second of so many senders together, each of which waits for events.
    pub(super) fn sleeping_pairs(&self, count: usize) -> Result<f64> {
        const DEPTH: u64 = 128;
        const GROUP: u64 = 32;
        let pairs = (0..count).map(|_| {
            let ends = self.ends_on_channels()?;
            Ok((connect(&ends, DEPTH as u32, 0)?, ends))
        });
        let (pairs, start) = (pairs.collect::<Result<Vec<_>>>()?, Instant::now());
        let send = |([qp, _], [near, far]): &([Qp; 2], [End; 2])| {
            let (mut posted, mut completed, mut cqes) = (0, 0, [Cqe::default(); 4]);
            let channel = near.channel.as_ref().context("no channel")?;
            while start.elapsed() < TIME {
                near.send_cq.arm(false)?;
                let count = near.send_cq.poll(&mut cqes)?;
                cqes[..count].iter().try_for_each(succeeded)?;
                completed += GROUP * count as u64;
                while posted < completed + DEPTH {
                    posted += 1;
                    let flags = if posted % GROUP == 0 {
                        SendFlags::SIGNALED
                    } else {
                        SendFlags::empty()
                    };
                    near.post(qp, 0, Kind::Write, BIG, far, flags)?;
                }
                channel.wait(PATIENCE)?;
            }
            anyhow::Ok(completed as f64 / start.elapsed().as_secs_f64())
        };
        std::thread::scope(|scope| {
            let senders = Vec::from_iter(pairs.iter().map(|pair| scope.spawn(|| send(pair))));
            senders
                .into_iter()
                .map(|it| it.join().map_err(|_| anyhow!("a sender panicked"))?)
                .sum()
        })
    }
}
