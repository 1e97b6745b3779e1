//! One end of the demo's connection: a QP, and slots for a burst of messages in each direction.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use softhca_provider::{
    Access, Buffer, Context, Cq, Operation, Path, Payload, Qp, QpCaps, QpOptions, QpType, Qpn,
    Region, SendFlags, WcStatus, signaled,
};

const BURST_BYTES: usize = 4 << 20;
const CONNECTED_MESSAGE_BYTES: usize = 64 << 10;
/// What a UD receive holds before the message.
const GRH_BYTES: usize = 40;
const QKEY: u32 = 0x1234;
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Channel {
    /// The size of a message in a burst.
    pub(super) message_bytes: usize,
    /// The number of messages in a burst.
    pub(super) burst: usize,
    qp: Qp,
    send_cq: Cq,
    recv_cq: Cq,
    send: Operation,
    outgoing: Slots,
    incoming: Slots,
}

struct Slots {
    buffer: Buffer,
    region: Region,
    stride: usize,
    /// Where the message starts in a slot.
    header: usize,
}

impl Slots {
    /// Each word of the first `bytes` of `count` messages, with what it holds in this round.
    fn words(
        &self,
        round: u64,
        count: usize,
        bytes: usize,
    ) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let starts = (0..count).map(|slot| (slot * self.stride + self.header) / 8);
        let words = starts.flat_map(move |start| &self.buffer.words()[start..start + bytes / 8]);
        words.zip(
            (0..).map(move |index: u64| (round << 32 | index).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
        )
    }
}

impl Channel {
    /// `exchange` is given this end's QP number, and returns the other's.
    pub(super) fn connect(
        context: &Context,
        qp_type: QpType,
        exchange: impl FnOnce(u32) -> Result<u32>,
    ) -> Result<Self> {
        let (message_bytes, header) = match qp_type {
            QpType::Ud => (
                context.device().config.active_mtu.bytes() as usize,
                GRH_BYTES,
            ),
            _ => (CONNECTED_MESSAGE_BYTES, 0),
        };
        let burst = BURST_BYTES / message_bytes;
        let (pd, depth) = (context.alloc_pd()?, burst as u32);
        let (send_cq, recv_cq) = (context.create_cq(depth)?, context.create_cq(depth)?);
        let caps = QpCaps {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let qp = pd.create_qp(&QpOptions {
            recv_cq: &recv_cq,
            ..QpOptions::new(qp_type, &send_cq, caps)
        })?;
        let (address, peer) = (context.address()?, Qpn(exchange(qp.qp_num().0)?));
        let send = if qp_type == QpType::Ud {
            qp.bind_datagrams(QKEY)?;
            Operation::SendDatagram {
                to: pd.create_ah(address)?.to(peer, QKEY),
                imm: None,
            }
        } else {
            qp.connect(&Path::new(address, peer))?;
            Operation::Send { imm: None }
        };
        let slots = |header| {
            let stride = header + message_bytes;
            let buffer = Buffer::new(burst * stride)?;
            let region = pd.register(&buffer, Access::LOCAL_WRITE)?;
            anyhow::Ok(Slots {
                buffer,
                region,
                stride,
                header,
            })
        };
        Ok(Self {
            message_bytes,
            burst,
            qp,
            send_cq,
            recv_cq,
            send,
            outgoing: slots(0)?,
            incoming: slots(header)?,
        })
    }

    /// Writes the messages of a round.
    pub(super) fn fill(&self, round: u64, count: usize, bytes: usize) {
        for (word, value) in self.outgoing.words(round, count, bytes) {
            word.store(value, Relaxed);
        }
    }

    /// Compares what was received with the messages of a round.
    pub(super) fn verify(&self, round: u64, count: usize, bytes: usize) -> Result<()> {
        let mut words = self.incoming.words(round, count, bytes);
        let intact = words.all(|(word, value)| word.load(Relaxed) == value);
        ensure!(intact, "{} delivered wrong data", self.qp.qp_type());
        Ok(())
    }

    /// Posts receives for the first `count` slots.
    pub(super) fn expect(&self, count: usize) -> Result<()> {
        let Slots { region, stride, .. } = &self.incoming;
        for slot in 0..count {
            self.qp
                .post_recv(0, &[region.sge(slot * stride..(slot + 1) * stride)])?;
        }
        Ok(())
    }

    pub(super) fn receive(&self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| complete(&self.recv_cq))
    }

    /// Sends `bytes` from each of the first `count` slots, and waits until they may be used again.
    pub(super) fn send(&self, count: usize, bytes: usize) -> Result<()> {
        let Slots { region, stride, .. } = &self.outgoing;
        self.qp.post_sends(|batch| {
            (0..count).try_for_each(|slot| {
                let mut request = signaled(0, self.send);
                request.flags.set(SendFlags::SIGNALED, slot + 1 == count);
                batch.push(
                    &request,
                    Payload::Sges(&[region.sge(slot * stride..slot * stride + bytes)]),
                )
            })
        })?;
        complete(&self.send_cq)
    }
}

fn complete(cq: &Cq) -> Result<()> {
    let status = cq.wait(PATIENCE)?.status;
    ensure!(status == WcStatus::Success, "a request ended with {status}");
    Ok(())
}
