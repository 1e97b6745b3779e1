//! The usual way from RESET to RTS.

use softhca_types::{Access, AhAttr, Mtu, PORT, Psn, QpAttr, QpAttrMask, QpState, QpType, Qpn};

use crate::{Qp, Result};

/// The attributes of a connection, under the names of `struct ibv_qp_attr`.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "ibv_modify_qp(3) describes each")]
pub struct Path {
    pub ah: AhAttr,
    pub dest_qp_num: Qpn,
    pub rq_psn: Psn,
    pub sq_psn: Psn,
    /// `None` is the port's.
    pub path_mtu: Option<Mtu>,
    pub access: Access,
    /// For both directions, as far as the device allows.
    pub max_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
}

impl Path {
    /// A patient connection to this QP, on which the peer may do anything that its keys allow.
    pub fn new(ah: AhAttr, dest_qp_num: Qpn) -> Self {
        Self {
            ah,
            dest_qp_num,
            rq_psn: Psn::new(0),
            sq_psn: Psn::new(0),
            path_mtu: None,
            access: Access::REMOTE,
            max_rd_atomic: 16,
            min_rnr_timer: 12,
            timeout: 14,
            retry_cnt: 7,
            rnr_retry: 7,
        }
    }
}

impl Qp {
    /// Takes a connected QP from RESET to RTS, or an XRC receive QP to RTR.
    pub fn connect(&self, path: &Path) -> Result<()> {
        use QpAttrMask as M;
        let limits = self.context.profile().limits;
        let attr = QpAttr {
            port_num: PORT,
            access: path.access,
            ah: path.ah,
            path_mtu: path
                .path_mtu
                .or(Some(self.context.device().config.active_mtu)),
            dest_qp_num: path.dest_qp_num,
            rq_psn: path.rq_psn,
            sq_psn: path.sq_psn,
            max_rd_atomic: path.max_rd_atomic.min(limits.max_qp_init_rd_atom),
            max_dest_rd_atomic: path.max_rd_atomic.min(limits.max_qp_rd_atom),
            min_rnr_timer: path.min_rnr_timer,
            timeout: path.timeout,
            retry_cnt: path.retry_cnt,
            rnr_retry: path.rnr_retry,
            ..QpAttr::default()
        };
        let mut receive = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
        if matches!(self.qp_type(), QpType::Rc | QpType::XrcRecv) {
            receive |= M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
        }
        let send = match self.qp_type() {
            QpType::XrcRecv => None,
            QpType::Uc | QpType::Ud => Some(M::SQ_PSN),
            _ => Some(M::SQ_PSN | M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC),
        };
        self.climb(
            attr,
            [
                Some(M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS),
                Some(receive),
                send,
            ],
        )
    }

    /// Takes a UD QP from RESET to RTS.
    pub fn bind_datagrams(&self, qkey: u32) -> Result<()> {
        use QpAttrMask as M;
        let attr = QpAttr {
            port_num: PORT,
            qkey,
            ..QpAttr::default()
        };
        self.climb(
            attr,
            [M::PKEY_INDEX | M::PORT | M::QKEY, M::empty(), M::SQ_PSN].map(Some),
        )
    }

    fn climb(&self, attr: QpAttr, masks: [Option<QpAttrMask>; 3]) -> Result<()> {
        let states = [QpState::Init, QpState::Rtr, QpState::Rts];
        let mut steps = states.into_iter().zip(masks.into_iter().flatten());
        steps.try_for_each(|(state, mask)| {
            self.modify(&QpAttr { state, ..attr }, mask | QpAttrMask::STATE)
        })
    }
}
