//! A picture of the fabric for `softhca status`.

use softhca_control::{
    CqStatus, DeviceStatus, PeerStatus, ProcessStatus, QpStatus, QueueStatus, Status,
};
use softhca_hca::Device;
use softhca_types::{DeviceId, Handle, Qpn};

use super::Fabric;
use super::clients::Client;

impl Fabric {
    pub(crate) fn status(&self) -> Status {
        let ids = (0..self.devices.len() as u16).map(DeviceId);
        Status {
            pid: std::process::id(),
            wire: self.config.wire,
            placement: self.config.placement,
            seed: self.config.seed,
            io: self.backend.name().to_owned(),
            devices: ids.map(|id| self.device_status(id)).collect(),
        }
    }

    fn device_status(&self, id: DeviceId) -> DeviceStatus {
        let device = self.device(id);
        let (config, port) = (device.config(), device.port());
        let clients = self.clients.values().filter(|client| client.device == id);
        DeviceStatus {
            name: config.name.clone(),
            node: config.node.clone(),
            profile: config.profile.name.clone(),
            state: port.state,
            failed: device.has_failed(),
            link_layer: port.link_layer,
            active_mtu: port.active_mtu,
            lid: port.lid,
            gids: port.gids.clone(),
            counters: self.device_counters(id),
            processes: clients.map(|client| self.process_status(client)).collect(),
        }
    }

    fn process_status(&self, client: &Client) -> ProcessStatus {
        let device = self.device(client.device);
        let qpns = device.qpns(client.owner);
        ProcessStatus {
            pid: client.pid,
            run: client.hello.run,
            label: client.hello.label.clone(),
            command: client.hello.command.clone(),
            dma: self.memory.method(client.spaces).into(),
            objects: device.object_counts(client.owner).into_iter().collect(),
            counters: self.client_counters(client),
            qps: qpns.filter_map(|qpn| qp_status(device, qpn)).collect(),
        }
    }
}

fn qp_status(device: &Device, qpn: Qpn) -> Option<QpStatus> {
    let qp = device.qp_status(qpn)?;
    let queue = |positions: softhca_hca::QueueStatus, depth, cq: Option<Handle>| QueueStatus {
        depth,
        posted: positions.posted,
        fetched: positions.fetched,
        completed: positions.completed,
        retired: positions.retired,
        cq: cq.and_then(|handle| {
            let (pending, depth) = device.cq_status(handle)?;
            Some(CqStatus {
                handle,
                pending,
                depth,
            })
        }),
    };
    // `order` is 0 until the QP has reached RTR, where it learns its peer.
    let connected = qp.info.qp_type.is_connected() && qp.info.order > 0;
    Some(QpStatus {
        qpn,
        qp_type: qp.info.qp_type,
        state: qp.attr.state,
        peer: connected.then_some(PeerStatus {
            gid: qp.peer,
            qpn: qp.attr.dest_qp_num,
        }),
        sq_psn: qp.attr.sq_psn,
        unacknowledged_psn: qp.unacknowledged_psn,
        rq_psn: qp.attr.rq_psn,
        send: queue(qp.send, qp.attr.caps.max_send_wr, qp.send_cq),
        recv: queue(qp.recv, qp.attr.caps.max_recv_wr, qp.recv_cq),
        srq: qp.srq,
        counters: qp.counters,
    })
}
