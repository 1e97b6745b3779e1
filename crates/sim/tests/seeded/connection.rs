//! Two ends, joined by hand or by the connection manager.

use fastrand::Rng;
use softhca_control::Verb;
use softhca_queue::Cqe;
use softhca_sim::{QueuePair, Sim};
use softhca_types::cm::{Answer, Call, ChannelId, CmId, ConnParam, Event, EventKind};
use softhca_types::{Mtu, Psn, QpAttr, QpState, QpType, Refusal, WcStatus};

use crate::flow::{End, Flow};

pub(crate) struct Connection {
    /// The active end and the passive one, for as long as their processes live.
    pub(crate) ends: [Option<End>; 2],
    pub(crate) nodes: [u16; 2],
    /// Their processes.
    pub(crate) ports: [u16; 2],
    pub(crate) ids: [Option<CmId>; 2],
    pub(crate) is_ready: [bool; 2],
    /// From each end.
    pub(crate) flows: [Flow; 2],
    /// Something has been done to it that a connection need not survive.
    pub(crate) may_fail: bool,
    /// The same, for unreliable messages.
    pub(crate) may_lose: bool,
    events: Vec<(usize, EventKind)>,
}

impl Connection {
    pub(crate) fn new(ends: [End; 2], nodes: [u16; 2], ports: [u16; 2]) -> Self {
        Self {
            ends: ends.map(Some),
            nodes,
            ports,
            ids: [None; 2],
            is_ready: [false; 2],
            flows: [Flow::new(), Flow::new()],
            may_fail: false,
            may_lose: false,
            events: Vec::new(),
        }
    }

    /// Lets an error pass if it has an excuse.
    #[track_caller]
    pub(crate) fn excuse<T>(&self, result: Result<T, Refusal>) {
        if let Err(refusal) = result {
            assert!(self.may_fail, "{refusal}");
        }
    }

    pub(crate) fn connect_by_hand(&mut self, sim: &mut Sim, rng: &mut Rng) -> Result<(), Refusal> {
        let (path_mtu, reads, timeout) = (
            rng.choice(Mtu::ALL).copied(),
            rng.u8(1..=8),
            rng.u8(13..=15),
        );
        // Many connections wrap soon.
        let psns = [(); 2].map(|()| Psn::new(rng.u32(..100).wrapping_neg()));
        for side in 0..2 {
            let [Some(own), Some(peer)] = self.ends.get_disjoint_mut([side, 1 - side]).unwrap()
            else {
                unreachable!()
            };
            let usual = QueuePair::attr(peer.qp.client.gid);
            let attr = QpAttr {
                path_mtu,
                timeout,
                max_rd_atomic: reads,
                max_dest_rd_atomic: reads,
                sq_psn: psns[side],
                rq_psn: psns[1 - side],
                ..usual
            };
            own.qp.connect(sim, &peer.qp, attr)?;
        }
        self.is_ready = [true; 2];
        Ok(())
    }

    /// Does what librdmacm and its caller would. `name` is this connection's number.
    pub(crate) fn handle_event(
        &mut self,
        sim: &mut Sim,
        name: u64,
        side: usize,
        channel: ChannelId,
        event: &Event,
    ) -> Result<(), Refusal> {
        assert!(
            // Each of several rules may change the address.
            event.kind == EventKind::AddrChange || !self.events.contains(&(side, event.kind)),
            "a second {}",
            event.kind
        );
        self.events.push((side, event.kind));
        let (id, qp) = (
            event.id,
            &self.ends[side].as_ref().expect("its process lives").qp,
        );
        self.ids[side] = Some(id);
        let modify = |sim: &mut Sim, states: &[QpState]| {
            states.iter().try_for_each(|&state| {
                let Answer::QpAttr(attr, mask) =
                    sim.cm_call(channel, &Call::InitQpAttr { id, state })?
                else {
                    panic!("no attributes")
                };
                qp.client
                    .call(
                        sim,
                        Verb::ModifyQp {
                            qp: qp.qps[0].handle,
                            attr,
                            mask,
                        },
                    )
                    .map(drop)
            })
        };
        let param = ConnParam {
            qp_num: qp.qpn(),
            private_data: name.to_le_bytes().into(),
            responder_resources: 4,
            initiator_depth: 4,
            retry_count: 7,
            rnr_retry_count: 7,
            ..ConnParam::default()
        };
        let all = [QpState::Init, QpState::Rtr, QpState::Rts];
        let call = match event.kind {
            EventKind::AddrResolved => Call::ResolveRoute { id },
            EventKind::RouteResolved => Call::Connect { id, param },
            EventKind::ConnectRequest => modify(sim, &all).map(|()| Call::Accept {
                id,
                context: 2 * name + 1,
                param,
            })?,
            EventKind::ConnectResponse => modify(sim, &all).map(|()| Call::Establish { id })?,
            EventKind::Established => {
                self.is_ready[side] = true;
                return Ok(());
            }
            kind => {
                return Err(softhca_types::refusal!(
                    EIO,
                    "{kind} with status {}",
                    event.status
                ));
            }
        };
        sim.cm_call(channel, &call)?;
        self.is_ready[side] = event.kind == EventKind::ConnectResponse;
        Ok(())
    }

    pub(crate) fn post(&mut self, sim: &mut Sim, rng: &mut Rng, side: usize) {
        if let (Some(from), Some(to), true) =
            (&self.ends[side], &self.ends[1 - side], self.is_ready[side])
        {
            self.flows[side].post(sim, rng, [from, to]);
        }
    }

    pub(crate) fn post_receive(&mut self, sim: &mut Sim, rng: &mut Rng, side: usize) {
        if let Some(to) = self.ends[side].as_ref().filter(|_| self.is_ready[side]) {
            self.flows[1 - side].post_receive(sim, rng, to);
        }
    }

    /// Checks the completions of both ends, and shows each to `seen`.
    pub(crate) fn poll(&mut self, sim: &mut Sim, mut seen: impl FnMut(&Cqe)) {
        for (side, end) in self.ends.iter_mut().enumerate() {
            while let Some((cqe, qp_type)) = end
                .as_mut()
                .and_then(|end| Some((end.qp.poll()?, end.qp.shape.qp_type)))
            {
                assert!(
                    self.may_fail || cqe.status == WcStatus::Success,
                    "{qp_type}: {cqe:x?}"
                );
                match cqe.opcode.is_receive() {
                    true => self.flows[1 - side].check_receive(sim, &cqe, qp_type),
                    false => self.flows[side].check_send(sim, &cqe),
                }
                seen(&cqe);
            }
        }
    }

    /// Whether anything must still happen, unless it fails.
    pub(crate) fn is_busy(&self) -> bool {
        let is_reliable = self
            .ends
            .iter()
            .flatten()
            .all(|end| end.qp.shape.qp_type.is_reliable());
        self.is_ready != [true; 2]
            || self
                .flows
                .iter()
                .any(|flow| flow.is_busy(is_reliable || !self.may_lose))
    }

    pub(crate) fn check_targets(&self, sim: &mut Sim) {
        for (flow, to) in self.flows.iter().zip(self.ends.iter().rev()) {
            flow.check_target(sim, to.as_ref().expect("its process lives"));
        }
    }

    /// Once an end is in the error state, each of its requests has had its completion.
    pub(crate) fn check_flushed(&self, side: usize) {
        let shape = self.ends[side]
            .as_ref()
            .expect("its process lives")
            .qp
            .shape;
        let has_srq = shape.has_srq || shape.qp_type == QpType::XrcSend;
        assert!(
            self.flows[side].is_flushed(has_srq)[0],
            "a send was not flushed"
        );
        assert!(
            self.flows[1 - side].is_flushed(has_srq)[1],
            "a receive was not flushed"
        );
    }
}
