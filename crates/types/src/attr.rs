//! The attributes of queue pairs, addresses and ports.

use serde::{Deserialize, Serialize};

use crate::{
    Access, EventType, Gid, Handle, Lid, LinkLayer, Mtu, PortState, Psn, QpState, QpType, Qpn, Rate,
};

/// `struct ibv_qp_cap`: what is asked for, and then what was granted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpCaps {
    /// Send requests that may be outstanding.
    pub max_send_wr: u32,
    /// Receive requests that may be outstanding.
    pub max_recv_wr: u32,
    /// SGEs in a send request.
    pub max_send_sge: u32,
    /// SGEs in a receive request.
    pub max_recv_sge: u32,
    /// Bytes that a send request may carry inline.
    pub max_inline_data: u32,
}

/// `struct ibv_qp_init_attr_ex`, with handles for pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpInit {
    /// The transport.
    pub qp_type: QpType,
    /// The protection domain, or for an XRC receive QP the XRC domain.
    pub domain: Handle,
    /// Takes send completions. An XRC receive QP has none.
    pub send_cq: Option<Handle>,
    /// Takes receive completions. XRC QPs have none.
    pub recv_cq: Option<Handle>,
    /// Replaces the QP's own receive queue.
    pub srq: Option<Handle>,
    /// The least that the queues must hold.
    pub caps: QpCaps,
    /// Whether every send request makes a completion.
    pub sq_sig_all: bool,
}

/// `struct ibv_global_route`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GlobalRoute {
    /// The destination.
    pub dgid: Gid,
    /// The IPv6 flow label.
    pub flow_label: u32,
    /// The source, as an index into the port's GID table.
    pub sgid_index: u8,
    /// The time to live.
    pub hop_limit: u8,
    /// The type of service.
    pub traffic_class: u8,
}

/// `struct ibv_ah_attr`: an address vector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AhAttr {
    /// Present if `is_global` is set. RoCE needs it.
    pub grh: Option<GlobalRoute>,
    /// The destination on an InfiniBand link.
    pub dlid: Lid,
    /// The service level.
    pub sl: u8,
    /// The most that may be sent per second.
    pub static_rate: Rate,
    /// The local port.
    pub port_num: u8,
}

/// The `alt_` fields of `struct ibv_qp_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AltPath {
    /// `alt_ah_attr`
    pub ah: AhAttr,
    /// `alt_pkey_index`
    pub pkey_index: u16,
    /// `alt_port_num`
    pub port_num: u8,
    /// `alt_timeout`
    pub timeout: u8,
}

/// `struct ibv_qp_attr`. A [`QpAttrMask`](crate::QpAttrMask) says which fields count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpAttr {
    /// The state to go to, or the present one.
    pub state: QpState,
    /// The state that the caller takes the QP to be in.
    pub cur_state: QpState,
    /// The largest payload of a packet. `None` until it is set, and for a value that is no MTU.
    pub path_mtu: Option<Mtu>,
    /// `enum ibv_mig_state`
    pub path_mig_state: u8,
    /// What a datagram must present.
    pub qkey: u32,
    /// The first PSN to expect, or in a query the next.
    pub rq_psn: Psn,
    /// The first PSN to send, or in a query the next.
    pub sq_psn: Psn,
    /// The peer.
    pub dest_qp_num: Qpn,
    /// The operations that the peer may request.
    pub access: Access,
    /// The granted capabilities. They cannot be modified.
    #[serde(default, skip_serializing_if = "is_default")]
    pub caps: QpCaps,
    /// The primary path.
    pub ah: AhAttr,
    /// The alternate path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alt: AltPath,
    /// An index into the port's P_Key table.
    pub pkey_index: u16,
    /// Whether to raise an event when the send queue has drained.
    pub en_sqd_async_notify: bool,
    /// In a query: whether requests are still under way in SQD.
    pub sq_draining: bool,
    /// READs and atomics that may be outstanding as requester.
    pub max_rd_atomic: u8,
    /// READs and atomics that may be outstanding as responder.
    pub max_dest_rd_atomic: u8,
    /// The encoded wait that an RNR NAK asks of the peer.
    pub min_rnr_timer: u8,
    /// The local port.
    pub port_num: u8,
    /// The ACK time-out, 4.096 µs × 2^`timeout`. 0 waits for ever.
    pub timeout: u8,
    /// Retries after a time-out or sequence error.
    pub retry_cnt: u8,
    /// Retries after an RNR NAK. 7 retries for ever.
    pub rnr_retry: u8,
    /// The most that may be sent, in kb/s. 0 is no limit.
    pub rate_limit: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// `struct ibv_srq_attr`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SrqAttr {
    /// Requests that may be outstanding.
    pub max_wr: u32,
    /// SGEs in a request.
    pub max_sge: u32,
    /// An event is raised when fewer requests than this remain. 0 is disarmed.
    pub srq_limit: u32,
}

/// What `ibv_query_port` and the GID queries report beyond the profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortAttr {
    /// Whether the link is up.
    pub state: PortState,
    /// RoCE or InfiniBand.
    pub link_layer: LinkLayer,
    /// The largest MTU that the link carries.
    pub active_mtu: Mtu,
    /// The port's LID; 0 on RoCE.
    pub lid: Lid,
    /// The start of the GID table. Empty entries are zero, as are all after these.
    pub gids: Vec<Gid>,
    /// Packets dropped for their P_Key.
    pub bad_pkey_cntr: u32,
    /// Datagrams dropped for their Q_Key.
    pub qkey_viol_cntr: u32,
}

/// `struct ibv_async_event`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AsyncEvent {
    /// What happened.
    pub event_type: EventType,
    /// The CQ, SRQ or QP that it happened to. `None` for the port or device.
    pub object: Option<Handle>,
}
