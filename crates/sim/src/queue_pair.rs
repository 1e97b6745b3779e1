//! All that one end of a connection needs to send, to receive and to poll.

use softhca_control::{CreatedQp, Verb, XrcSrq};
use softhca_fabric::VerbAnswer;
use softhca_queue::{
    CompletionQueue, Cqe, Operation, Payload, QpMemory, SendRequest, Sge, SharedMemory, WorkQueue,
};
use softhca_types::{
    Access, AhAttr, Gid, GlobalRoute, Handle, Mtu, ObjectKind, PORT, QpAttr, QpAttrMask, QpCaps,
    QpInit, QpState, QpType, Qpn, Refusal, SendFlags,
};

use crate::client::Client;
use crate::sim::Sim;

/// What a QP is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The type of the QP that sends. An XRC one comes with a receive QP and an SRQ.
    pub qp_type: QpType,
    /// Whether it receives through an SRQ of its own.
    pub has_srq: bool,
    /// How many requests each queue takes.
    pub depth: u32,
}

/// A QP with a CQ of its own.
pub struct QueuePair {
    /// Its process.
    pub client: Client,
    /// What it was asked to be.
    pub shape: Shape,
    /// The QP that sends, and then for XRC the one that receives.
    pub qps: Vec<CreatedQp>,
    /// Its send queue, and the memory that holds it.
    pub send: (WorkQueue, SharedMemory),
    /// The same for its receive queue or SRQ.
    pub recv: (WorkQueue, SharedMemory),
    /// Its CQ.
    pub cq: (Handle, CompletionQueue),
    /// What its first QP was made from.
    pub init: QpInit,
    /// The number of its XRC SRQ.
    pub srq_num: u32,
    /// That of its peer's.
    pub peer_srq_num: u32,
    /// In the order of their making.
    objects: Vec<(ObjectKind, Handle)>,
}

impl QueuePair {
    /// The most SGEs of a request.
    pub const MAX_SGE: u32 = 4;
    /// The most bytes of inline data.
    pub const MAX_INLINE: u32 = 300;

    /// Creates it in the RESET state.
    pub fn new(sim: &mut Sim, client: &Client, pd: Handle, shape: Shape) -> Result<Self, Refusal> {
        Self::on_channel(sim, client, pd, shape, None)
    }

    /// The same, with a completion channel for its CQ.
    pub fn on_channel(
        sim: &mut Sim,
        client: &Client,
        pd: Handle,
        shape: Shape,
        channel: Option<Handle>,
    ) -> Result<Self, Refusal> {
        let (id, depth, is_xrc) = (
            client.owner.client,
            shape.depth,
            shape.qp_type == QpType::XrcSend,
        );
        let verb = Verb::CreateCq {
            cqe: 2 * depth,
            channel,
            comp_vector: 0,
            ignore_overrun: false,
        };
        let (VerbAnswer::Cq(cq), Some(cq_ring)) = sim.verb(id, verb)? else {
            panic!("no CQ")
        };
        let mut objects = vec![(ObjectKind::Cq, cq.handle)];
        let xrcd = is_xrc
            .then(|| {
                client.create(
                    sim,
                    Verb::OpenXrcd {
                        shared: false,
                        create: true,
                        exclusive: false,
                    },
                )
            })
            .transpose()?;
        objects.extend(xrcd.map(|xrcd| (ObjectKind::Xrcd, xrcd)));
        let mut srq = None;
        if is_xrc || shape.has_srq {
            let xrc = xrcd.map(|xrcd| XrcSrq {
                xrcd,
                cq: cq.handle,
            });
            let verb = Verb::CreateSrq {
                pd,
                max_wr: depth,
                max_sge: Self::MAX_SGE,
                xrc,
            };
            let (VerbAnswer::Srq(new), Some(ring)) = sim.verb(id, verb)? else {
                panic!("no SRQ")
            };
            objects.push((ObjectKind::Srq, new.handle));
            srq = Some((new, ring));
        }
        let init = QpInit {
            qp_type: shape.qp_type,
            domain: pd,
            send_cq: Some(cq.handle),
            recv_cq: Some(cq.handle).filter(|_| !is_xrc),
            srq: srq.as_ref().map(|(srq, _)| srq.handle).filter(|_| !is_xrc),
            caps: QpCaps {
                max_send_wr: depth,
                max_recv_wr: depth,
                max_send_sge: Self::MAX_SGE,
                max_recv_sge: Self::MAX_SGE,
                max_inline_data: Self::MAX_INLINE,
            },
            sq_sig_all: false,
        };
        let (VerbAnswer::Qp(qp), Some(ring)) = sim.verb(id, Verb::CreateQp(init))? else {
            panic!("no QP")
        };
        let mut qps = vec![qp];
        if let Some(domain) = xrcd {
            let init = QpInit {
                qp_type: QpType::XrcRecv,
                domain,
                send_cq: None,
                ..init
            };
            let VerbAnswer::Qp(receiver) = client.call(sim, Verb::CreateQp(init))? else {
                panic!("no QP")
            };
            qps.push(receiver);
        }
        objects.extend(qps.iter().map(|qp| (ObjectKind::Qp, qp.handle)));
        let queues = QpMemory::new(ring.clone(), &qp.layout);
        Ok(Self {
            client: client.clone(),
            shape,
            qps,
            srq_num: srq.as_ref().map_or(0, |(srq, _)| srq.srq_num),
            peer_srq_num: 0,
            init,
            recv: srq.map_or((queues.recv, ring.clone()), |(srq, ring)| {
                (srq.layout.view(ring.clone()), ring)
            }),
            send: (queues.send, ring),
            cq: (cq.handle, CompletionQueue::new(cq_ring, cq.layout)),
            objects,
        })
    }

    /// How many objects it has made.
    pub fn objects(&self) -> u32 {
        self.objects.len() as u32
    }

    /// Destroys them.
    pub fn destroy(self, sim: &mut Sim) -> Result<(), Refusal> {
        self.objects
            .iter()
            .rev()
            .try_for_each(|&(kind, handle)| self.client.destroy(sim, kind, handle))
    }

    /// The number of the QP that receives requests.
    pub fn qpn(&self) -> Qpn {
        self.qps[self.qps.len() - 1].qp_num
    }

    /// The way to an address.
    pub fn ah(dgid: Gid) -> AhAttr {
        AhAttr {
            grh: Some(GlobalRoute {
                dgid,
                hop_limit: 64,
                ..GlobalRoute::default()
            }),
            port_num: PORT,
            ..AhAttr::default()
        }
    }

    /// The usual attributes of a QP whose peer is at `dgid`.
    pub fn attr(dgid: Gid) -> QpAttr {
        QpAttr {
            path_mtu: Some(Mtu::Mtu4096),
            access: Access::REMOTE,
            ah: Self::ah(dgid),
            port_num: PORT,
            max_rd_atomic: 4,
            max_dest_rd_atomic: 4,
            min_rnr_timer: 12,
            timeout: 14,
            retry_cnt: 7,
            rnr_retry: 7,
            ..QpAttr::default()
        }
    }

    /// Takes it to RTS, with those of `attr` that its type has.
    pub fn connect(&mut self, sim: &mut Sim, peer: &Self, attr: QpAttr) -> Result<(), Refusal> {
        use QpAttrMask as M;
        self.peer_srq_num = peer.srq_num;
        let path = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
        let masks = match self.shape.qp_type {
            QpType::Ud => [M::QKEY, M::empty(), M::empty()],
            QpType::Uc => [M::ACCESS_FLAGS, path, M::empty()],
            _ => [
                M::ACCESS_FLAGS,
                path | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER,
                M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC,
            ],
        };
        let steps = [
            (QpState::Init, M::PKEY_INDEX | M::PORT),
            (QpState::Rtr, M::empty()),
            (QpState::Rts, M::SQ_PSN),
        ];
        for (qp, far) in self.qps.iter().zip(peer.qps.iter().rev()) {
            for ((state, common), own) in steps.into_iter().zip(masks) {
                let attr = QpAttr {
                    state,
                    dest_qp_num: far.qp_num,
                    ..attr
                }
                .into();
                self.client.call(
                    sim,
                    Verb::ModifyQp {
                        qp: qp.handle,
                        attr,
                        mask: M::STATE | common | own,
                    },
                )?;
            }
        }
        Ok(())
    }

    /// A transition that needs no attribute.
    pub fn move_to(&self, sim: &mut Sim, state: QpState) -> Result<(), Refusal> {
        let verb = |qp: &CreatedQp| Verb::ModifyQp {
            qp: qp.handle,
            attr: QpAttr {
                state,
                ..QpAttr::default()
            }
            .into(),
            mask: QpAttrMask::STATE,
        };
        self.qps
            .iter()
            .try_for_each(|qp| self.client.call(sim, verb(qp)).map(drop))
    }

    /// `ibv_post_send`
    pub fn post(
        &self,
        sim: &mut Sim,
        wr_id: u64,
        operation: Operation,
        flags: SendFlags,
        payload: Payload<'_>,
    ) {
        assert!(self.send.0.room() > 0);
        self.send.0.stage_send(
            0,
            &SendRequest {
                wr_id,
                operation,
                flags,
                xrc_srqn: self.peer_srq_num,
            },
            payload,
        );
        self.send.0.publish(1);
        self.client.ring(sim, self.qps[0].doorbell);
    }

    /// `ibv_post_recv` or `ibv_post_srq_recv`
    pub fn post_recv(&self, sim: &mut Sim, wr_id: u64, sges: &[Sge]) {
        assert!(self.recv.0.room() > 0);
        self.recv.0.stage_recv(0, wr_id, sges);
        self.recv.0.publish(1);
        self.client.ring(sim, self.qps[0].doorbell);
    }

    /// `ibv_poll_cq`
    pub fn poll(&mut self) -> Option<Cqe> {
        let (cqe, _) = self.cq.1.pop()?;
        match (cqe.from_srq, cqe.opcode.is_receive()) {
            (true, _) => self.recv.0.retire_one(),
            (_, true) => self.recv.0.retire_through(cqe.wqe_index),
            (_, false) => self.send.0.retire_through(cqe.wqe_index),
        }
        Some(cqe)
    }

    /// `ibv_resize_cq`
    pub fn resize_cq(&mut self, sim: &mut Sim, cqe: u32) -> Result<(), Refusal> {
        let (VerbAnswer::Cq(cq), Some(ring)) = sim.verb(
            self.client.owner.client,
            Verb::ResizeCq { cq: self.cq.0, cqe },
        )?
        else {
            panic!("no CQ")
        };
        self.cq.1.resize(ring, cq.layout);
        Ok(())
    }
}
