//! The calls that programs make. Where Linux refuses one, the errno is the same.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Instant;

use softhca_types::cm::{
    Answer, Call, ChannelId, CmId, ConnParam, Event, EventKind, IdOption, Param, PortSpace, Route,
    UDP_QKEY, UdParam,
};
use softhca_types::{DeviceId, Errno, Lid, LinkLayer, QpType, Qpn, Refusal, refusal, require};
use softhca_wire::mad::{IpCmHeader, reason, sidr_status};

use crate::id::{Id, Stage};
use crate::ports::Port;
use crate::protocol::Endpoint;
use crate::topology::localhost;
use crate::{Attempt, Failure, Host, Manager};

/// The default of `net.rdma_ucm.max_backlog`.
const MAX_BACKLOG: u32 = 1024;

impl Manager {
    /// Carries out a call. For [`Call::MigrateId`], the caller must have checked that the program
    /// also holds the id's present channel.
    pub fn call(
        &mut self,
        now: Instant,
        channel: ChannelId,
        call: Call,
        host: &mut dyn Host,
    ) -> Result<Answer, Refusal> {
        require!(
            self.channels.contains_key(&channel),
            EBADF,
            "the event channel is closed"
        );
        let usable = |id| {
            let id = self.own(channel, id)?;
            require!(
                self.ids[id].stage != Stage::Removed,
                ENODEV,
                "the id's device was removed"
            );
            Ok::<_, Refusal>(id)
        };
        match call {
            Call::CreateId {
                context,
                port_space,
                qp_type,
            } => {
                return self.create_id(channel, context, port_space, qp_type);
            }
            Call::DestroyId { id } => return Ok(self.destroy_id(now, self.own(channel, id)?)),
            Call::MigrateId { id } => return self.migrate(id, channel),
            Call::GetCmEvent => return self.next_event(channel),
            Call::QueryRoute { id } => return Ok(self.route(usable(id)?)),
            Call::InitQpAttr { id, state } => return self.qp_attr(usable(id)?, state),
            Call::JoinMulticast { id, context, group } => {
                return self.join(usable(id)?, context, group, host);
            }
            Call::LeaveMulticast { membership } => return self.leave(channel, membership),

            Call::SetOption { id, option } => self.set_option(usable(id)?, option)?,
            Call::BindAddr { id, addr } => self.bind(usable(id)?, addr, host)?,
            Call::ResolveAddr { id, src, dst } => self.resolve_addr(usable(id)?, src, dst, host)?,
            Call::ResolveRoute { id } => self.resolve_route(usable(id)?, host)?,
            Call::Listen { id, backlog } => self.listen(now, usable(id)?, backlog, host)?,
            Call::Connect { id, param } => self.connect(now, usable(id)?, &param, host)?,
            Call::Accept { id, context, param } => {
                let comm = self.ids[usable(id)?].connection()?;
                self.protocol.accept(now, comm, &param)?;
                self.ids[id].context = Some(context);
            }
            Call::Establish { id } => self
                .protocol
                .establish(self.ids[usable(id)?].connection()?)?,
            Call::Notify { id } => self.protocol.notify(self.ids[usable(id)?].connection()?)?,
            Call::Reject {
                id,
                reason,
                private_data,
            } => {
                let comm = self.ids[usable(id)?].connection()?;
                let reason = match reason {
                    0 => reason::CONSUMER_DEFINED,
                    given => given.into(),
                };
                self.protocol.reject(now, comm, reason, &private_data)?;
            }
            Call::Disconnect { id } => self
                .protocol
                .disconnect(now, self.ids[usable(id)?].connection()?),
        }
        self.deliver_notices();
        Ok(Answer::Done)
    }

    fn own(&self, channel: ChannelId, id: CmId) -> Result<CmId, Refusal> {
        require!(
            self.channel_of(id) == Some(channel),
            ENOENT,
            "this channel has no id {id}"
        );
        Ok(id)
    }

    fn create_id(
        &mut self,
        channel: ChannelId,
        context: u64,
        space: PortSpace,
        qp_type: Option<QpType>,
    ) -> Result<Answer, Refusal> {
        let qp_type = match space {
            PortSpace::Tcp => QpType::Rc,
            PortSpace::Udp | PortSpace::Ipoib => QpType::Ud,
            PortSpace::Ib => {
                qp_type.ok_or_else(|| refusal!(EINVAL, "RDMA_PS_IB needs a QP type"))?
            }
        };
        let id = self.ids.free_number()?;
        self.ids.ids.insert(
            id,
            Id {
                context: Some(context),
                ..Id::new(channel, space, qp_type)
            },
        );
        self.channel(channel).ids.insert(id);
        Ok(Answer::Id(id))
    }

    fn destroy_id(&mut self, now: Instant, id: CmId) -> Answer {
        let Id {
            channel,
            events_reported,
            ..
        } = self.ids[id];
        let unseen = self.channel(channel).extract(|queued| queued.owner == id);
        // The requests that a listener never fetched go with it.
        let requests = unseen
            .iter()
            .filter(|it| it.event.kind == EventKind::ConnectRequest);
        for id in requests.map(|it| it.event.id).chain([id]) {
            self.channel(channel).ids.remove(&id);
            self.release(now, id);
        }
        Answer::EventsReported(events_reported)
    }

    fn migrate(&mut self, id: CmId, to: ChannelId) -> Result<Answer, Refusal> {
        let from = self
            .channel_of(id)
            .ok_or_else(|| refusal!(ENOENT, "there is no id {id}"))?;
        let same_node = self.channels[&from].node == self.channels[&to].node;
        require!(same_node, EINVAL, "the two channels are on different nodes");
        let events = self.channel(from).extract(|queued| queued.owner == id);
        let requests = events
            .iter()
            .filter(|it| it.event.kind == EventKind::ConnectRequest);
        for id in requests.map(|it| it.event.id).chain([id]) {
            self.channel(from).ids.remove(&id);
            self.channel(to).ids.insert(id);
            self.ids[id].channel = to;
        }
        for queued in events {
            self.enqueue(queued.owner, queued.event);
        }
        Ok(Answer::EventsReported(self.ids[id].events_reported))
    }

    fn next_event(&mut self, channel: ChannelId) -> Result<Answer, Refusal> {
        let Some(queued) = self.channel(channel).events.pop_front() else {
            return Err(refusal!(EAGAIN, "no event is waiting"));
        };
        let (owner, event) = (&mut self.ids[queued.owner], queued.event);
        owner.events_reported += 1;
        if let Some(reported) = owner.memberships.get_mut(&event.id) {
            *reported += 1;
        }
        if event.kind == EventKind::ConnectRequest {
            if let Stage::Listening { room } = &mut owner.stage {
                *room += 1;
            }
            self.ids[event.id].announced = true;
        }
        Ok(Answer::Event(event))
    }

    fn route(&self, id: CmId) -> Answer {
        let id = &self.ids[id];
        Answer::Route(Route {
            src: id.src,
            dst: id.dst,
            guid: id.device.map(|device| self.topology.device(device).guid),
            path: id.path,
            resolved: matches!(id.stage, Stage::RouteResolved | Stage::Connecting),
        })
    }

    fn set_option(&mut self, number: CmId, option: IdOption) -> Result<(), Refusal> {
        let id = &mut self.ids[number];
        match option {
            IdOption::Tos(tos) => id.tos = tos,
            IdOption::AckTimeout(timeout) => {
                let reliable = matches!(id.qp_type, QpType::Rc | QpType::XrcSend);
                require!(reliable, EINVAL, "a {} QP has no ACK time-out", id.qp_type);
                require!(
                    timeout < 32,
                    EINVAL,
                    "the ACK time-out {timeout} is above 31"
                );
                id.ack_timeout = Some(timeout);
            }
            IdOption::ReuseAddr(reuse) => {
                if !reuse || matches!(id.stage, Stage::Listening { .. }) {
                    id.expect(Stage::Idle, "REUSEADDR is set before binding")?;
                }
                id.reuse = reuse;
                return self.rebind(number);
            }
            IdOption::AfOnly(only) => {
                if id.stage != Stage::Bound {
                    id.expect(Stage::Idle, "AFONLY is set before listening or resolving")?;
                }
                id.af_only = Some(only);
                return self.rebind(number);
            }
        }
        Ok(())
    }

    /// Renews the id's hold on its port after a change of options.
    fn rebind(&mut self, number: CmId) -> Result<(), Refusal> {
        let id = &self.ids[number];
        if let (Some(port), Some(src)) = (id.port, id.src) {
            self.ports.bind(port, id.binding(number, src.ip()))?;
        }
        Ok(())
    }

    fn bind(&mut self, number: CmId, addr: SocketAddr, host: &dyn Host) -> Result<(), Refusal> {
        let id = &mut self.ids[number];
        id.expect(Stage::Idle, "only a new id can be bound")?;
        let node = self.channels[&id.channel].node;
        let device = match addr.ip().is_unspecified() {
            true => None,
            false => Some(self.topology.local_device(node, addr.ip(), host)?),
        };
        let mut port = Port {
            node,
            space: id.space,
            number: addr.port(),
        };
        port.number = self.ports.bind(port, id.binding(number, addr.ip()))?;
        (id.stage, id.port, id.device) = (Stage::Bound, Some(port), device);
        id.src.insert(addr).set_port(port.number);
        if let Some(device) = device {
            id.path.sgid = self.topology.gid_for(device, addr.ip());
        }
        Ok(())
    }

    fn listen(
        &mut self,
        now: Instant,
        id: CmId,
        backlog: u32,
        host: &dyn Host,
    ) -> Result<(), Refusal> {
        if self.ids[id].stage == Stage::Idle {
            self.bind(id, (Ipv4Addr::UNSPECIFIED, 0).into(), host)?;
        }
        self.ids[id].expect(Stage::Bound, "only a bound id can listen")?;
        // A listener shares its port with nobody.
        let reuse = std::mem::take(&mut self.ids[id].reuse);
        self.rebind(id)
            .inspect_err(|_| self.ids[id].reuse = reuse)?;
        let room = match backlog {
            1..=MAX_BACKLOG => backlog,
            _ => MAX_BACKLOG,
        };
        self.ids[id].stage = Stage::Listening { room };
        self.offer_early_requests(now);
        Ok(())
    }

    fn attempt(&self, id: CmId, device: DeviceId, dst: SocketAddr) -> Attempt {
        Attempt {
            channel: self.ids[id].channel,
            device,
            port: dst.port(),
        }
    }

    fn resolve_addr(
        &mut self,
        id: CmId,
        src: Option<SocketAddr>,
        mut dst: SocketAddr,
        host: &mut dyn Host,
    ) -> Result<(), Refusal> {
        if self.ids[id].stage == Stage::Idle {
            let any: IpAddr = match dst {
                SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
            };
            self.bind(id, src.unwrap_or((any, 0).into()), host)?;
        }
        self.ids[id].expect(
            Stage::Bound,
            "an address is resolved once, before listening",
        )?;
        let Id {
            src: Some(mut src),
            device,
            channel,
            ..
        } = self.ids[id]
        else {
            unreachable!("a bound id has an address")
        };
        require!(
            src.is_ipv4() == dst.is_ipv4(),
            EINVAL,
            "{src} and {dst} are of different families"
        );
        if dst.ip().is_unspecified() {
            dst.set_ip(if device.is_some() {
                src.ip()
            } else {
                localhost(dst.ip())
            });
        }

        let node = self.channels[&channel].node;
        let device = device.map_or_else(|| self.topology.device_towards(node, dst.ip(), host), Ok);
        let found = device.and_then(|device| {
            let injected = host.injects(Failure::AddrError, &self.attempt(id, device, dst));
            require!(
                !injected,
                EHOSTUNREACH,
                "a fault rule made {} unreachable",
                dst.ip()
            );
            Ok((
                device,
                self.topology.path(device, src.ip(), dst.ip(), host)?,
            ))
        });
        match found {
            Ok((device, path)) => {
                if src.ip().is_unspecified() {
                    // Whoever reaches this machine by an alias is seen to come from that alias.
                    let own = path.sgid.ip();
                    let alias = path.dgid != dst.ip().into();
                    match (alias, own.is_ipv4() == dst.is_ipv4()) {
                        (true, _) => src.set_ip(dst.ip()),
                        (false, true) => src.set_ip(own),
                        (false, false) => src.set_ip(localhost(dst.ip())),
                    }
                }
                let entry = &mut self.ids[id];
                (entry.src, entry.dst) = (Some(src), Some(dst));
                (entry.stage, entry.device, entry.path) = (Stage::AddrResolved, Some(device), path);
                self.raise(id, EventKind::AddrResolved, 0, Param::None);
            }
            Err(refusal) => {
                self.raise(id, EventKind::AddrError, -refusal.errno.0, Param::None);
                host.explain(channel, EventKind::AddrError, &refusal.message);
            }
        }
        Ok(())
    }

    /// The device and both addresses of an id whose address has been resolved.
    fn ends(&self, id: CmId) -> (DeviceId, SocketAddr, SocketAddr) {
        let Id {
            device: Some(device),
            src: Some(src),
            dst: Some(dst),
            ..
        } = self.ids[id]
        else {
            unreachable!("the stage has been checked")
        };
        (device, src, dst)
    }

    fn resolve_route(&mut self, id: CmId, host: &mut dyn Host) -> Result<(), Refusal> {
        self.ids[id].expect(
            Stage::AddrResolved,
            "rdma_resolve_route follows rdma_resolve_addr",
        )?;
        let (device, _, dst) = self.ends(id);
        if host.injects(Failure::RouteError, &self.attempt(id, device, dst)) {
            self.raise(id, EventKind::RouteError, -Errno::ETIMEDOUT.0, Param::None);
            return Ok(());
        }
        let entry = &mut self.ids[id];
        entry.stage = Stage::RouteResolved;
        entry.path.traffic_class = entry.tos;
        entry.path.ack_timeout = entry.ack_timeout.unwrap_or(entry.path.ack_timeout);
        self.raise(id, EventKind::RouteResolved, 0, Param::None);
        Ok(())
    }

    fn connect(
        &mut self,
        now: Instant,
        id: CmId,
        param: &ConnParam,
        host: &mut dyn Host,
    ) -> Result<(), Refusal> {
        self.ids[id].expect(
            Stage::RouteResolved,
            "rdma_connect follows rdma_resolve_route",
        )?;
        let (device, src, dst) = self.ends(id);
        let Id {
            path,
            qp_type,
            space,
            ..
        } = self.ids[id];
        let attempt = self.attempt(id, device, dst);
        if host.injects(Failure::Unreachable, &attempt) {
            self.raise(id, EventKind::Unreachable, -Errno::ETIMEDOUT.0, Param::None);
        } else if host.injects(Failure::Rejected, &attempt) {
            let (kind, status) = match qp_type {
                QpType::Ud => (EventKind::Unreachable, sidr_status::REJECTED.into()),
                _ => (EventKind::Rejected, reason::CONSUMER_DEFINED.into()),
            };
            self.raise(id, kind, status, Param::None);
        } else {
            let guid = self.topology.device(device).guid;
            let service_id = (space as u64) << 16 | u64::from(dst.port());
            let end = Endpoint {
                id,
                device,
                guid,
                path,
                qp_type,
                service_id,
            };
            let header = IpCmHeader { src, dst: dst.ip() };
            self.ids[id].connection = Some(self.protocol.connect(now, end, header, param)?);
        }
        self.ids[id].stage = Stage::Connecting;
        Ok(())
    }

    fn join(
        &mut self,
        id: CmId,
        context: u64,
        group: IpAddr,
        host: &dyn Host,
    ) -> Result<Answer, Refusal> {
        let entry = &self.ids[id];
        require!(
            entry.qp_type == QpType::Ud,
            EINVAL,
            "only UD can join a multicast group"
        );
        require!(
            group.to_canonical().is_multicast(),
            EINVAL,
            "{group} is not a multicast address"
        );
        if entry.stage != Stage::AddrResolved {
            entry.expect(
                Stage::Bound,
                "a group is joined after binding or resolving an address",
            )?;
        }
        let device = entry.device()?;
        let mut path =
            self.topology
                .path(device, entry.path.sgid.ip(), group.to_canonical(), host)?;
        path.traffic_class = entry.tos;
        if self.topology.device(device).link_layer == LinkLayer::InfiniBand {
            // Multicast LIDs start at 0xc000. Groups may share one, since the GID tells them apart.
            path.dlid = Lid(0xc000 | path.dgid.0.segments()[7] & 0x0fff);
        }
        let ah = self.topology.ah(device, &path);

        let membership = self.ids.free_number()?;
        self.ids.members.insert(membership, id);
        self.ids[id].memberships.insert(membership, 0);
        let param = UdParam {
            qp_num: Qpn::MULTICAST,
            qkey: UDP_QKEY,
            ah,
            private_data: Vec::new(),
        };
        let (kind, param) = (EventKind::MulticastJoin, Param::Ud(param));
        self.enqueue(
            id,
            Event {
                kind,
                id: membership,
                context,
                status: 0,
                param,
            },
        );
        Ok(Answer::Id(membership))
    }

    fn leave(&mut self, channel: ChannelId, membership: CmId) -> Result<Answer, Refusal> {
        let Some(&id) = self.ids.members.get(&membership) else {
            return Err(refusal!(
                ENOENT,
                "there is no multicast membership {membership}"
            ));
        };
        self.own(channel, id)?;
        self.ids.members.remove(&membership);
        self.channel(channel)
            .extract(|queued| queued.event.id == membership);
        let reported = self.ids[id].memberships.remove(&membership);
        Ok(Answer::EventsReported(reported.unwrap_or_default()))
    }
}
