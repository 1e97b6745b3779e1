//! `struct ibv_qp_attr` and `struct ibv_qp_cap`, both ways.

use softhca_types::{
    Access, AltPath, Mtu, Psn, QpAttr, QpAttrMask, QpCaps, QpState, Qpn, Refusal, refusal,
};

use crate::abi::*;

macro_rules! same_caps {
    ($from:ty => $to:ty) => {
        impl From<$from> for $to {
            fn from(caps: $from) -> Self {
                Self {
                    max_send_wr: caps.max_send_wr,
                    max_recv_wr: caps.max_recv_wr,
                    max_send_sge: caps.max_send_sge,
                    max_recv_sge: caps.max_recv_sge,
                    max_inline_data: caps.max_inline_data,
                }
            }
        }
    };
}

same_caps!(ibv_qp_cap => QpCaps);
same_caps!(QpCaps => ibv_qp_cap);

/// The fields that `mask` names. The others are not read, since programs leave them undefined.
pub(crate) fn select(from: &ibv_qp_attr, mask: QpAttrMask) -> Result<QpAttr, Refusal> {
    let state =
        |raw| QpState::from_raw(raw).ok_or_else(|| refusal!(EINVAL, "{raw} is no QP state"));
    let mut attr = QpAttr::default();
    macro_rules! fields {
        ($($bit:ident: $field:ident = $value:expr;)+) => {$(
            if mask.contains(QpAttrMask::$bit) {
                attr.$field = $value;
            }
        )+};
    }
    fields! {
        STATE: state = state(from.qp_state)?;
        CUR_STATE: cur_state = state(from.cur_qp_state)?;
        EN_SQD_ASYNC_NOTIFY: en_sqd_async_notify = from.en_sqd_async_notify != 0;
        ACCESS_FLAGS: access = Access::from_bits_retain(from.qp_access_flags);
        PKEY_INDEX: pkey_index = from.pkey_index;
        PORT: port_num = from.port_num;
        QKEY: qkey = from.qkey;
        AV: ah = (&from.ah_attr).into();
        PATH_MTU: path_mtu = Mtu::from_raw(from.path_mtu);
        TIMEOUT: timeout = from.timeout;
        RETRY_CNT: retry_cnt = from.retry_cnt;
        RNR_RETRY: rnr_retry = from.rnr_retry;
        RQ_PSN: rq_psn = Psn::new(from.rq_psn);
        MAX_QP_RD_ATOMIC: max_rd_atomic = from.max_rd_atomic;
        ALT_PATH: alt = AltPath {
            ah: (&from.alt_ah_attr).into(),
            pkey_index: from.alt_pkey_index,
            port_num: from.alt_port_num,
            timeout: from.alt_timeout,
        };
        MIN_RNR_TIMER: min_rnr_timer = from.min_rnr_timer;
        SQ_PSN: sq_psn = Psn::new(from.sq_psn);
        MAX_DEST_RD_ATOMIC: max_dest_rd_atomic = from.max_dest_rd_atomic;
        PATH_MIG_STATE: path_mig_state = from.path_mig_state.try_into().unwrap_or(u8::MAX);
        CAP: caps = from.cap.into();
        DEST_QPN: dest_qp_num = Qpn(from.dest_qp_num);
        RATE_LIMIT: rate_limit = from.rate_limit;
    }
    Ok(attr)
}

impl From<QpAttr> for ibv_qp_attr {
    fn from(attr: QpAttr) -> Self {
        Self {
            qp_state: attr.state as u32,
            cur_qp_state: attr.cur_state as u32,
            path_mtu: attr.path_mtu.map_or(0, |mtu| mtu as u32),
            path_mig_state: attr.path_mig_state.into(),
            qkey: attr.qkey,
            rq_psn: attr.rq_psn.value(),
            sq_psn: attr.sq_psn.value(),
            dest_qp_num: attr.dest_qp_num.0,
            qp_access_flags: attr.access.bits(),
            cap: attr.caps.into(),
            ah_attr: attr.ah.into(),
            alt_ah_attr: attr.alt.ah.into(),
            pkey_index: attr.pkey_index,
            alt_pkey_index: attr.alt.pkey_index,
            en_sqd_async_notify: attr.en_sqd_async_notify.into(),
            sq_draining: attr.sq_draining.into(),
            max_rd_atomic: attr.max_rd_atomic,
            max_dest_rd_atomic: attr.max_dest_rd_atomic,
            min_rnr_timer: attr.min_rnr_timer,
            port_num: attr.port_num,
            timeout: attr.timeout,
            retry_cnt: attr.retry_cnt,
            rnr_retry: attr.rnr_retry,
            alt_port_num: attr.alt.port_num,
            alt_timeout: attr.alt.timeout,
            rate_limit: attr.rate_limit,
        }
    }
}
