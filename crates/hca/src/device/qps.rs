//! The verbs for QPs, XRC domains and address handles.

use softhca_queue::{Doorbell, QpLayout, QpMemory};
use softhca_types::{
    AhAttr, Counters, Feature, Handle, Liberty, ObjectKind, QpAttr, QpAttrMask, QpInit, QpState,
    QpType, Qpn, Refusal, refusal, require,
};
use softhca_wire::Transport;

use super::Hca;
use super::queues::Allocator;
use crate::common::{Common, Domain};
use crate::dma::Drain;
use crate::objects::QpInfo;
use crate::objects::{Body, Owner, XrcDomain, Xrcd, XrcdName, unknown};
use crate::qp::Qp;

/// A new or opened QP.
#[derive(Clone, Copy, Debug)]
pub struct NewQp {
    /// The caller's handle.
    pub handle: Handle,
    /// Its number.
    pub qpn: Qpn,
    /// Its doorbell. An XRC receive QP has no use for one.
    pub doorbell: Doorbell,
    /// Its granted capabilities and rings.
    pub layout: QpLayout,
}

impl Hca {
    pub(super) fn next_number(&mut self) -> Qpn {
        loop {
            let qpn = self.numbers.next();
            if !self.qps.contains_key(&qpn) && !self.resources.xrc_srqs.contains_key(&qpn.0) {
                return qpn;
            }
        }
    }

    /// `ibv_create_qp`
    pub fn create_qp(
        &mut self,
        owner: Owner,
        init: &QpInit,
        allocate: Allocator<'_>,
    ) -> Result<NewQp, Refusal> {
        let qp_type = init.qp_type;
        if let Some(feature) = self.resources.config.profile.lacks_transport(qp_type) {
            self.require_feature(feature)?;
        }
        let (sends, receives) = (
            qp_type != QpType::XrcRecv,
            !matches!(qp_type, QpType::XrcSend | QpType::XrcRecv),
        );
        let domain = match sends {
            true => self
                .object(owner, ObjectKind::Pd, init.domain)
                .map(|_| Domain::Pd(init.domain))?,
            false => Domain::Xrc(self.xrc_domain(owner, init.domain)?),
        };
        let cq = |needed: bool, name: &str, cq: Option<Handle>| match cq {
            _ if !needed => Ok(None),
            None => Err(refusal!(EINVAL, "a {qp_type} QP needs a {name}")),
            Some(cq) => self.object(owner, ObjectKind::Cq, cq).map(|_| Some(cq)),
        };
        let (send_cq, recv_cq) = (
            cq(sends, "send_cq", init.send_cq)?,
            cq(receives, "recv_cq", init.recv_cq)?,
        );
        let srq = init.srq.filter(|_| receives);
        if let Some(srq) = srq {
            self.object(owner, ObjectKind::Srq, srq)?;
            let is_xrc = self
                .resources
                .srqs
                .get(&srq)
                .is_some_and(|srq| srq.xrc.is_some());
            require!(
                !is_xrc,
                EINVAL,
                "srq is an XRC SRQ, which only XRC receive QPs use"
            );
        }
        let layout = QpLayout::grant(
            &self.resources.config.profile,
            qp_type,
            init.caps,
            srq.is_some(),
        )?;
        let layout = if self.takes(Liberty::ExactSize) {
            layout.exactly(init.caps)
        } else {
            layout
        };
        let handle = self.reserve(ObjectKind::Qp)?;
        let memory = sends.then(|| allocate(layout.bytes())).transpose()?;

        let reused = self
            .reusable_qpn()
            .filter(|_| self.takes(Liberty::ReusedNumber));
        let qpn = reused.unwrap_or_else(|| self.next_number());
        let context = self.contexts.entry(owner.context).or_default();
        let rings =
            memory.map(|memory| (QpMemory::new(memory, &layout), context.take_doorbell(qpn)));
        let doorbell = rings
            .as_ref()
            .map_or(Doorbell(0), |(_, doorbell)| *doorbell);
        let common = Common {
            info: QpInfo {
                device: self.resources.id,
                client: owner.client,
                qpn,
                qp_type,
                order: 0,
            },
            transport: match qp_type {
                QpType::Rc => Transport::Rc,
                QpType::Uc => Transport::Uc,
                QpType::Ud => Transport::Ud,
                QpType::XrcSend | QpType::XrcRecv => Transport::Xrc,
            },
            handles: smallvec::smallvec![(owner, handle)],
            domain,
            pkey: softhca_types::DEFAULT_PKEY,
            send_cq,
            recv_cq,
            srq,
            sq_sig_all: init.sq_sig_all,
            rings,
            attr: QpAttr {
                caps: layout.caps,
                ..QpAttr::default()
            },
            path: Default::default(),
            pacer: Default::default(),
            counters: Counters::default(),
        };
        self.qps.insert(qpn, Box::new(Qp::new(common)));
        let uses = [Some(init.domain), send_cq, recv_cq, srq]
            .into_iter()
            .flatten();
        self.resources
            .objects
            .insert(handle, ObjectKind::Qp, owner, Body::Qp(qpn), uses);
        Ok(NewQp {
            handle,
            qpn,
            doorbell,
            layout,
        })
    }

    /// `ibv_open_qp`: another handle to an XRC receive QP, which lasts as long as any does.
    pub fn open_qp(&mut self, owner: Owner, xrcd: Handle, qpn: Qpn) -> Result<NewQp, Refusal> {
        let domain = Domain::Xrc(self.xrc_domain(owner, xrcd)?);
        let handle = self.reserve(ObjectKind::Qp)?;
        let qp = self
            .qps
            .get_mut(&qpn)
            .filter(|qp| qp.common.domain == domain);
        let qp = qp.ok_or_else(|| refusal!(EINVAL, "the XRC domain has no receive QP {qpn}"))?;
        let layout = QpLayout::grant(
            &self.resources.config.profile,
            QpType::XrcRecv,
            qp.common.attr.caps,
            false,
        )?;
        qp.common.handles.push((owner, handle));
        self.resources
            .objects
            .insert(handle, ObjectKind::Qp, owner, Body::Qp(qpn), [xrcd]);
        Ok(NewQp {
            handle,
            qpn,
            doorbell: Doorbell(0),
            layout,
        })
    }

    pub(super) fn close_qp(&mut self, qpn: Qpn, handle: Handle) {
        let Some(qp) = self.qps.get_mut(&qpn) else {
            return;
        };
        let Some(at) = qp
            .common
            .handles
            .iter()
            .position(|(_, open)| *open == handle)
        else {
            return;
        };
        let (owner, _) = qp.common.handles.remove(at);
        if !qp.common.handles.is_empty() {
            return;
        }
        qp.abandon(&mut self.resources);
        self.resources.cqs.forget_held(qpn);
        // Nobody here knows who still sends to a datagram QP, or from another host.
        let may_be_reused = qp.common.info.qp_type.is_connected() && !qp.common.path.is_remote;
        self.resources.last_freed.0 = Some(qpn).filter(|_| may_be_reused);
        self.counters += qp.common.counters;
        if let Some(client) = self.clients.get_mut(&qp.common.info.client) {
            *client += qp.common.counters;
        }
        if let (Some((_, doorbell)), Some(context)) =
            (&qp.common.rings, self.contexts.get_mut(&owner.context))
        {
            context.return_doorbell(*doorbell);
        }
        if qp.common.info.qp_type == QpType::Ud {
            self.leave_groups(qpn, |_| true);
        }
        self.qps.remove(&qpn);
    }

    pub(super) fn qp(&self, owner: Owner, handle: Handle) -> Result<&Qp, Refusal> {
        let found = match self.object(owner, ObjectKind::Qp, handle)? {
            Body::Qp(qpn) => self.qps.get(&qpn),
            _ => None,
        };
        found
            .map(Box::as_ref)
            .ok_or_else(|| unknown(ObjectKind::Qp, handle))
    }

    /// `ibv_modify_qp`. The caller must not be answered before the result has drained.
    /// `qps_connected` counts the QPs of its process that have reached RTR.
    pub fn modify_qp(
        &mut self,
        owner: Owner,
        handle: Handle,
        attr: &QpAttr,
        mask: QpAttrMask,
        qps_connected: &mut u32,
    ) -> Result<Drain, Refusal> {
        let qpn = self.qp(owner, handle)?.common.info.qpn;
        let qp = self
            .qps
            .get_mut(&qpn)
            .ok_or_else(|| unknown(ObjectKind::Qp, handle))?;
        qp.modify(&mut self.resources, attr, mask)
            .map_err(|refusal| Refusal {
                message: format!("QP {qpn}: {refusal}"),
                ..refusal
            })?;
        self.schedule.wake_inbound(qp);
        match qp.common.state() {
            QpState::Reset => {
                return Ok(self.resources.in_flight.drain(owner.context, Some(qpn)));
            }
            QpState::Rtr if qp.common.info.order == 0 => {
                *qps_connected += 1;
                qp.common.info.order = *qps_connected;
            }
            _ => {}
        }
        Ok(Drain::default())
    }

    /// `ibv_query_qp`
    pub fn query_qp(&self, owner: Owner, handle: Handle) -> Result<QpAttr, Refusal> {
        Ok(self.qp(owner, handle)?.query(&self.resources))
    }

    /// `ibv_create_ah`
    pub fn create_ah(
        &mut self,
        owner: Owner,
        pd: Handle,
        attr: &AhAttr,
    ) -> Result<Handle, Refusal> {
        self.object(owner, ObjectKind::Pd, pd)?;
        self.resources.port.path(&self.resources.config, attr)?;
        let handle = self.reserve(ObjectKind::Ah)?;
        self.resources
            .objects
            .insert(handle, ObjectKind::Ah, owner, Body::None, [pd]);
        Ok(handle)
    }

    /// `ibv_open_xrcd`. `create` and `exclusive` are `O_CREAT` and `O_EXCL`.
    pub fn open_xrcd(
        &mut self,
        owner: Owner,
        name: Option<XrcdName>,
        create: bool,
        exclusive: bool,
    ) -> Result<Handle, Refusal> {
        self.require_feature(Feature::Xrc)?;
        let existing = self
            .xrcds
            .iter()
            .find(|(_, xrcd)| name.is_some() && xrcd.name == name);
        let existing = existing.map(|(domain, _)| *domain);
        require!(
            existing.is_some() || create || name.is_none(),
            EAGAIN,
            "the file names no XRC domain, and O_CREAT is not set"
        );
        require!(
            existing.is_none() || !exclusive,
            EINVAL,
            "the file names an XRC domain already, and O_EXCL is set"
        );
        let handle = self.reserve(ObjectKind::Xrcd)?;
        let domain = existing.unwrap_or(XrcDomain(handle));
        self.xrcds
            .entry(domain)
            .or_insert(Xrcd { name, handles: 0 })
            .handles += 1;
        self.resources
            .objects
            .insert(handle, ObjectKind::Xrcd, owner, Body::Xrcd(domain), []);
        Ok(handle)
    }

    pub(super) fn close_xrcd(&mut self, domain: XrcDomain) {
        self.xrcds
            .entry(domain)
            .and_modify(|xrcd| xrcd.handles -= 1);
        self.xrcds.retain(|_, xrcd| xrcd.handles > 0);
    }

    pub(super) fn xrc_domain(&self, owner: Owner, xrcd: Handle) -> Result<XrcDomain, Refusal> {
        match self.object(owner, ObjectKind::Xrcd, xrcd)? {
            Body::Xrcd(domain) => Ok(domain),
            _ => Err(unknown(ObjectKind::Xrcd, xrcd)),
        }
    }
}
