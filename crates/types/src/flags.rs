//! The flag words of the verbs interface.

verbs_flags! {
    /// `enum ibv_access_flags`
    Access {
        /// The device may write on behalf of local requests.
        const LOCAL_WRITE = 1;
        /// A peer may write.
        const REMOTE_WRITE = 1 << 1;
        /// A peer may read.
        const REMOTE_READ = 1 << 2;
        /// A peer may run atomics.
        const REMOTE_ATOMIC = 1 << 3;
        /// Windows may be bound to the region.
        const MW_BIND = 1 << 4;
        /// Addresses are offsets from the start.
        const ZERO_BASED = 1 << 5;
        /// Pages need not be mapped until they are used.
        const ON_DEMAND = 1 << 6;
        /// The memory is in huge pages.
        const HUGETLB = 1 << 7;
        /// A peer may flush for global visibility.
        const FLUSH_GLOBAL = 1 << 8;
        /// A peer may flush for persistence.
        const FLUSH_PERSISTENT = 1 << 9;
        /// Writes may be placed in any order.
        const RELAXED_ORDERING = 1 << 20;
    }
}

impl Access {
    /// The bits that a device ignores if it does not know them.
    pub const OPTIONAL: Self = Self::from_bits_retain(0x3ff0_0000);
    /// The rights that a QP or window can give to a peer.
    pub const REMOTE: Self = Self::REMOTE_WRITE
        .union(Self::REMOTE_READ)
        .union(Self::REMOTE_ATOMIC);
    /// The remote rights that change memory, and so need `LOCAL_WRITE` on the region.
    pub const REMOTE_CHANGE: Self = Self::REMOTE_WRITE.union(Self::REMOTE_ATOMIC);
}

verbs_flags! {
    /// `enum ibv_send_flags`
    SendFlags {
        /// Wait for earlier READs and atomics.
        const FENCE = 1;
        /// Make a completion on success too.
        const SIGNALED = 1 << 1;
        /// Raise a solicited event at the receiver.
        const SOLICITED = 1 << 2;
        /// Copy the payload when posting.
        const INLINE = 1 << 3;
    }
}

verbs_flags! {
    /// `enum ibv_wc_flags`
    WcFlags {
        /// The buffer starts with a valid global route header.
        const GRH = 1;
        /// The completion holds immediate data.
        const WITH_IMM = 1 << 1;
        /// The completion holds an invalidated key.
        const WITH_INV = 1 << 3;
    }
}

verbs_flags! {
    /// `enum ibv_qp_attr_mask`
    QpAttrMask {
        /// `qp_state`
        const STATE = 1;
        /// `cur_qp_state`
        const CUR_STATE = 1 << 1;
        /// `en_sqd_async_notify`
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        /// `qp_access_flags`
        const ACCESS_FLAGS = 1 << 3;
        /// `pkey_index`
        const PKEY_INDEX = 1 << 4;
        /// `port_num`
        const PORT = 1 << 5;
        /// `qkey`
        const QKEY = 1 << 6;
        /// `ah_attr`
        const AV = 1 << 7;
        /// `path_mtu`
        const PATH_MTU = 1 << 8;
        /// `timeout`
        const TIMEOUT = 1 << 9;
        /// `retry_cnt`
        const RETRY_CNT = 1 << 10;
        /// `rnr_retry`
        const RNR_RETRY = 1 << 11;
        /// `rq_psn`
        const RQ_PSN = 1 << 12;
        /// `max_rd_atomic`
        const MAX_QP_RD_ATOMIC = 1 << 13;
        /// The four `alt_` fields.
        const ALT_PATH = 1 << 14;
        /// `min_rnr_timer`
        const MIN_RNR_TIMER = 1 << 15;
        /// `sq_psn`
        const SQ_PSN = 1 << 16;
        /// `max_dest_rd_atomic`
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        /// `path_mig_state`
        const PATH_MIG_STATE = 1 << 18;
        /// `cap`
        const CAP = 1 << 19;
        /// `dest_qp_num`
        const DEST_QPN = 1 << 20;
        /// `rate_limit`
        const RATE_LIMIT = 1 << 25;
    }
}
