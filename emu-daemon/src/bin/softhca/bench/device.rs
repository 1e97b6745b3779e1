//! Traffic between two threads, each with a context of its own on a private fabric.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use softhca_control::{FabricInfo, Request};
use softhca_provider::*;

use super::{BIG, TIME, beside, median_time};

const SEND_DEPTH: u32 = 128;
const RECV_DEPTH: u32 = 2048;
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// Each end sends from the start of its buffer, and is sent to from here on.
const INBOX: usize = BIG;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Send,
    /// SEND with inline data.
    Inline,
    Write,
    Read,
    Atomic,
}

/// One end posts as fast as it can.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub(super) kind: Kind,
    pub(super) bytes: usize,
    pub(super) qps: u32,
    /// Whether the buffers are shared mappings.
    pub(super) shared: bool,
    /// A static rate.
    pub(super) mbps: Option<u32>,
    /// For `ibv_modify_qp_rate_limit`; 0 is none.
    pub(super) limit_kbps: u32,
}

impl Stream {
    pub(super) fn of(kind: Kind) -> Self {
        Self {
            kind,
            bytes: BIG,
            qps: 1,
            shared: false,
            mbps: None,
            limit_kbps: 0,
        }
    }
}

/// A private fabric, which lasts until the command under `run` loses its standard input.
pub(super) struct Fabric {
    run: Child,
    endpoint: Endpoint,
}

pub(super) struct End {
    pd: Pd,
    address: AhAttr,
    pub(super) channel: Option<CompChannel>,
    pub(super) send_cq: Cq,
    recv_cq: Cq,
    buffer: Buffer,
    region: Region,
}

impl End {
    fn create_qp(&self, max_send_wr: u32, max_recv_wr: u32) -> Result<Qp> {
        let caps = QpCaps {
            max_send_wr,
            max_recv_wr,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 8,
        };
        Ok(self.pd.create_qp(&QpOptions {
            recv_cq: &self.recv_cq,
            ..QpOptions::new(QpType::Rc, &self.send_cq, caps)
        })?)
    }

    pub(super) fn post(
        &self,
        qp: &Qp,
        wr_id: u64,
        kind: Kind,
        bytes: usize,
        peer: &Self,
        flags: SendFlags,
    ) -> Result<()> {
        let (remote, sges) = (peer.region.remote(INBOX), [self.region.sge(0..bytes)]);
        let operation = match kind {
            Kind::Send | Kind::Inline => Operation::Send { imm: None },
            Kind::Write => Operation::Write { remote, imm: None },
            Kind::Read => Operation::Read { remote },
            Kind::Atomic => Operation::FetchAdd { remote, add: 1 },
        };
        let payload = if kind == Kind::Inline {
            Payload::Inline(&[1; 8])
        } else {
            Payload::Sges(&sges)
        };
        Ok(qp.post_send(
            &SendRequest {
                flags,
                ..signaled(wr_id, operation)
            },
            payload,
        )?)
    }

    fn post_recvs(&self, qp: &Qp, count: usize) -> Result<()> {
        let sges = [self.region.sge(INBOX..INBOX + BIG)];
        Ok((0..count).try_for_each(|_| qp.post_recv(0, &sges))?)
    }

    /// Sends eight bytes and waits for the completion, as perftest's latency tests do.
    pub(super) fn ping(&self, qp: &Qp, kind: Kind, count: u64, peer: &Self) -> Result<()> {
        self.buffer.words()[0].store(count, Release);
        self.post(qp, 0, kind, 8, peer, SendFlags::SIGNALED)?;
        succeeded(&self.send_cq.wait(PATIENCE)?)
    }

    /// Whether the peer's `ping` has arrived.
    fn has_ping(&self, qp: &Qp, kind: Kind, count: u64) -> Result<bool> {
        if kind == Kind::Write {
            return Ok(self.buffer.words()[INBOX / 8].load(Acquire) == count);
        }
        let Some(cqe) = self.recv_cq.poll_one()? else {
            return Ok(false);
        };
        succeeded(&cqe)?;
        self.post_recvs(qp, 1).map(|()| true)
    }
}

pub(super) fn succeeded(cqe: &Cqe) -> Result<()> {
    ensure!(
        cqe.status == WcStatus::Success,
        "a request ended with {}",
        cqe.status
    );
    Ok(())
}

/// Creates and connects a QP at each end.
pub(super) fn connect(ends: &[End; 2], max_send_wr: u32, max_recv_wr: u32) -> Result<[Qp; 2]> {
    let qps = [
        ends[0].create_qp(max_send_wr, max_recv_wr)?,
        ends[1].create_qp(max_send_wr, max_recv_wr)?,
    ];
    for (side, end) in ends.iter().enumerate() {
        qps[side].connect(&Path {
            min_rnr_timer: 1,
            ..Path::new(end.address, qps[1 - side].qp_num())
        })?;
    }
    Ok(qps)
}

impl Fabric {
    pub(super) fn start(options: &[&str]) -> Result<Self> {
        Self::start_with(options, &[])
    }

    pub(super) fn without_process_vm() -> Result<Self> {
        Self::start_with(&[], &[("SOFTHCA_DMA", "descriptor")])
    }

    pub(super) fn scattering_to_cqe() -> Result<Self> {
        let mut profile = tempfile::Builder::new().suffix(".toml").tempfile()?;
        writeln!(profile, "extends = \"default\"\nscatter_to_cqe = true")?;
        Self::start(&["--profile", &profile.path().to_string_lossy()])
    }

    fn start_with(options: &[&str], variables: &[(&str, &str)]) -> Result<Self> {
        let mut run = Command::new(std::env::current_exe()?)
            .args(["run", "--private"])
            .args(options)
            .args([
                "--",
                "sh",
                "-c",
                r#"printf '%s\n' "$SOFTHCA_SOCKET"; read -r _ || :"#,
            ])
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let socket = run
            .stdout
            .take()
            .and_then(|output| BufReader::new(output).lines().next());
        Ok(Self {
            run,
            endpoint: Endpoint::new(socket.context("the fabric did not start")??),
        })
    }

    pub(super) fn daemon_pid(&self) -> Result<u32> {
        Ok(self
            .endpoint
            .connect()?
            .call::<FabricInfo>(&Request::Fabric)?
            .pid)
    }

    pub(super) fn ends(&self, shared: bool, mbps: Option<u32>) -> Result<[End; 2]> {
        self.new_ends(shared, mbps, false)
    }

    /// Their send CQs have completion channels.
    pub(super) fn ends_on_channels(&self) -> Result<[End; 2]> {
        self.new_ends(false, None, true)
    }

    fn new_ends(&self, shared: bool, mbps: Option<u32>, has_channel: bool) -> Result<[End; 2]> {
        let end = || {
            let context = self.endpoint.open_first()?;
            let (pd, buffer) = (
                context.alloc_pd()?,
                if shared {
                    Buffer::shared(2 * BIG)
                } else {
                    Buffer::new(2 * BIG)
                }?,
            );
            buffer.write(0, &[0xff; 2 * BIG]);
            let channel = has_channel
                .then(|| context.create_comp_channel())
                .transpose()?;
            anyhow::Ok(End {
                address: AhAttr {
                    static_rate: mbps.map_or(Rate::MAX, Rate::at_most),
                    ..context.address()?
                },
                send_cq: context.create_cq_with(&CqOptions {
                    cqe: 4096,
                    channel: channel.as_ref(),
                    ..CqOptions::default()
                })?,
                channel,
                recv_cq: context.create_cq(RECV_DEPTH)?,
                region: pd.register(&buffer, Access::LOCAL_WRITE | Access::REMOTE)?,
                buffer,
                pd,
            })
        };
        Ok([end()?, end()?])
    }

    /// Half a round trip in microseconds, or for a READ or atomic the whole, beside `idle` QPs.
    pub(super) fn latency(&self, kind: Kind, idle: u32) -> Result<f64> {
        let ends = self.ends(false, None)?;
        let _idle = (0..idle / 2)
            .map(|_| connect(&ends, 1, 1))
            .collect::<Result<Vec<_>>>()?;
        let ([near_qp, far_qp], [near, far]) = (connect(&ends, 1, 8)?, &ends);
        if matches!(kind, Kind::Read | Kind::Atomic) {
            return median_time(|count| near.ping(&near_qp, kind, count, far));
        }
        near.post_recvs(&near_qp, 8)?;
        far.post_recvs(&far_qp, 8)?;
        let echo = |done: &dyn Fn() -> bool| {
            let mut count = 1;
            while !done() {
                if far.has_ping(&far_qp, kind, count)? {
                    far.ping(&far_qp, kind, count, near)?;
                    count += 1;
                }
            }
            Ok(())
        };
        let give_up = Instant::now() + PATIENCE;
        let round_trip = |count| {
            near.ping(&near_qp, kind, count, far)?;
            while !near.has_ping(&near_qp, kind, count)? {
                ensure!(Instant::now() < give_up, "no answer came");
            }
            Ok(())
        };
        Ok(beside(echo, || median_time(round_trip))? / 2.0)
    }

    /// Messages per second. It is an error if a QP gets less than half its share.
    pub(super) fn rate(&self, stream: Stream) -> Result<f64> {
        self.rate_from(stream, || ())
    }

    /// The same, with a call when the stream starts.
    pub(super) fn rate_from(
        &self,
        Stream {
            kind,
            bytes,
            qps,
            shared,
            mbps,
            limit_kbps,
        }: Stream,
        started: impl FnOnce(),
    ) -> Result<f64> {
        let ends = self.ends(shared, mbps)?;
        let receives = if matches!(kind, Kind::Send | Kind::Inline) {
            RECV_DEPTH
        } else {
            0
        };
        let depth = (SEND_DEPTH / qps).max(2);
        let pairs = (0..qps)
            .map(|_| connect(&ends, depth, receives))
            .collect::<Result<Vec<_>>>()?;
        let [near, far] = &ends;
        pairs[0][0].set_rate_limit(limit_kbps)?;
        far.post_recvs(&pairs[0][1], receives as usize)?;
        let sink = |done: &dyn Fn() -> bool| {
            let mut cqes = [Cqe::default(); 64];
            while receives > 0 && !done() {
                far.post_recvs(&pairs[0][1], far.recv_cq.poll(&mut cqes)?)?;
            }
            Ok(())
        };
        // Small messages are signalled in groups, as programs that care about their rate do.
        let group = if bytes < BIG { 16 } else { 1 };
        let post_group = |index: u64| {
            (1..=group).try_for_each(|place| {
                let flags = if place == group {
                    SendFlags::SIGNALED
                } else {
                    SendFlags::empty()
                };
                near.post(&pairs[index as usize][0], index, kind, bytes, far, flags)
            })
        };
        beside(sink, || {
            let (start, mut completed, mut cqes) =
                (Instant::now(), vec![0; pairs.len()], [Cqe::default(); 16]);
            (0..depth / group)
                .flat_map(|_| 0..qps.into())
                .try_for_each(post_group)?;
            started();
            while start.elapsed() < TIME {
                let count = near.send_cq.poll(&mut cqes)?;
                for cqe in &cqes[..count] {
                    succeeded(cqe)?;
                    completed[cqe.wr_id as usize] += group;
                    post_group(cqe.wr_id)?;
                }
            }
            let (total, least) = (
                completed.iter().sum::<u32>(),
                completed.iter().min().copied().unwrap_or(0),
            );
            ensure!(
                least >= total / qps / 2,
                "one QP completed {least} of {total} messages"
            );
            Ok(f64::from(total) / start.elapsed().as_secs_f64())
        })
    }

    /// Microseconds to create two QPs and take both to RTS.
    pub(super) fn connect_time(&self) -> Result<f64> {
        let (ends, mut pairs) = (self.ends(false, None)?, Vec::new());
        median_time(|_| connect(&ends, 16, 16).map(|pair| pairs.push(pair)))
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        // Waiting closes the standard input first.
        let _ = self.run.wait();
    }
}
