//! The enumerations of the verbs interface.

verbs_enum! {
    /// `enum ibv_qp_type`
    QpType {
        Rc = 2, "rc";
        Uc = 3, "uc";
        Ud = 4, "ud";
        XrcSend = 9, "xrc_send";
        XrcRecv = 10, "xrc_recv";
    }
}

impl QpType {
    /// Whether requests are acknowledged and repeated.
    pub const fn is_reliable(self) -> bool {
        !matches!(self, Self::Uc | Self::Ud)
    }

    /// Whether the QP has one peer.
    pub const fn is_connected(self) -> bool {
        !matches!(self, Self::Ud)
    }

    /// Whether the transport has this operation.
    pub const fn supports(self, opcode: WrOpcode) -> bool {
        use WrOpcode::*;
        match self {
            Self::Rc | Self::XrcSend => true,
            Self::Uc => matches!(
                opcode,
                Send | SendWithImm | RdmaWrite | RdmaWriteWithImm | LocalInv | BindMw
            ),
            Self::Ud => matches!(opcode, Send | SendWithImm),
            Self::XrcRecv => false,
        }
    }
}

verbs_enum! {
    /// `enum ibv_qp_state`
    #[derive(Default)]
    QpState {
        #[default]
        Reset = 0, "reset";
        Init = 1, "init";
        Rtr = 2, "rtr";
        Rts = 3, "rts";
        Sqd = 4, "sqd";
        Sqe = 5, "sqe";
        Err = 6, "err";
    }
}

verbs_enum! {
    /// `enum ibv_mtu`
    #[derive(Default)]
    Mtu {
        #[default]
        Mtu256 = 1, "256";
        Mtu512 = 2, "512";
        Mtu1024 = 3, "1024";
        Mtu2048 = 4, "2048";
        Mtu4096 = 5, "4096";
    }
}

impl Mtu {
    /// The largest payload of one packet.
    pub const fn bytes(self) -> u32 {
        128 << self as u32
    }
}

verbs_enum! {
    /// `enum ibv_wr_opcode`
    WrOpcode {
        RdmaWrite = 0, "rdma_write";
        RdmaWriteWithImm = 1, "rdma_write_with_imm";
        Send = 2, "send";
        SendWithImm = 3, "send_with_imm";
        RdmaRead = 4, "rdma_read";
        AtomicCmpAndSwp = 5, "atomic_cmp_and_swp";
        AtomicFetchAndAdd = 6, "atomic_fetch_and_add";
        LocalInv = 7, "local_inv";
        BindMw = 8, "bind_mw";
        SendWithInv = 9, "send_with_inv";
        Flush = 14, "flush";
        AtomicWrite = 15, "atomic_write";
    }
}

impl WrOpcode {
    /// The opcode of this request's completion.
    pub const fn completion(self) -> WcOpcode {
        match self {
            Self::RdmaWrite | Self::RdmaWriteWithImm => WcOpcode::RdmaWrite,
            Self::Send | Self::SendWithImm | Self::SendWithInv => WcOpcode::Send,
            Self::RdmaRead => WcOpcode::RdmaRead,
            Self::AtomicCmpAndSwp => WcOpcode::CompSwap,
            Self::AtomicFetchAndAdd => WcOpcode::FetchAdd,
            Self::LocalInv => WcOpcode::LocalInv,
            Self::BindMw => WcOpcode::BindMw,
            Self::Flush => WcOpcode::Flush,
            Self::AtomicWrite => WcOpcode::AtomicWrite,
        }
    }

    /// Whether the payload goes from the requester to the responder, and so may be inline.
    pub const fn carries_payload(self) -> bool {
        matches!(
            self.completion(),
            WcOpcode::Send | WcOpcode::RdmaWrite | WcOpcode::AtomicWrite
        )
    }
}

verbs_enum! {
    /// `enum ibv_wc_opcode`
    #[derive(Default)]
    WcOpcode {
        #[default]
        Send = 0, "send";
        RdmaWrite = 1, "rdma_write";
        RdmaRead = 2, "rdma_read";
        CompSwap = 3, "comp_swap";
        FetchAdd = 4, "fetch_add";
        BindMw = 5, "bind_mw";
        LocalInv = 6, "local_inv";
        Flush = 8, "flush";
        AtomicWrite = 9, "atomic_write";
        Recv = 128, "recv";
        RecvRdmaWithImm = 129, "recv_rdma_with_imm";
    }
}

impl WcOpcode {
    /// Whether this completes a receive request.
    pub const fn is_receive(self) -> bool {
        matches!(self, Self::Recv | Self::RecvRdmaWithImm)
    }
}

verbs_enum! {
    /// `enum ibv_wc_status`, without the values of transports that softhca lacks.
    #[derive(Default)]
    WcStatus {
        #[default]
        Success = 0, "success";
        LocLenErr = 1, "loc_len_err";
        LocQpOpErr = 2, "loc_qp_op_err";
        LocProtErr = 4, "loc_prot_err";
        WrFlushErr = 5, "wr_flush_err";
        MwBindErr = 6, "mw_bind_err";
        BadRespErr = 7, "bad_resp_err";
        LocAccessErr = 8, "loc_access_err";
        RemInvReqErr = 9, "rem_inv_req_err";
        RemAccessErr = 10, "rem_access_err";
        RemOpErr = 11, "rem_op_err";
        RetryExcErr = 12, "retry_exc_err";
        RnrRetryExcErr = 13, "rnr_retry_exc_err";
        RemAbortErr = 16, "rem_abort_err";
        FatalErr = 19, "fatal_err";
        RespTimeoutErr = 20, "resp_timeout_err";
        GeneralErr = 21, "general_err";
    }
}

verbs_enum! {
    /// `enum ibv_event_type`, without the events that softhca never raises.
    EventType {
        CqErr = 0, "cq_err";
        QpFatal = 1, "qp_fatal";
        QpReqErr = 2, "qp_req_err";
        QpAccessErr = 3, "qp_access_err";
        CommEst = 4, "comm_est";
        SqDrained = 5, "sq_drained";
        DeviceFatal = 8, "device_fatal";
        PortActive = 9, "port_active";
        PortErr = 10, "port_err";
        SrqErr = 14, "srq_err";
        SrqLimitReached = 15, "srq_limit_reached";
        QpLastWqeReached = 16, "qp_last_wqe_reached";
        GidChange = 18, "gid_change";
    }
}

verbs_enum! {
    /// `enum ibv_mw_type`
    MwType {
        Type1 = 1, "type_1";
        Type2 = 2, "type_2";
    }
}

verbs_enum! {
    /// `enum ibv_port_state`
    PortState {
        Down = 1, "down";
        Active = 4, "active";
    }
}

verbs_enum! {
    /// The `link_layer` of a port.
    #[derive(Default)]
    LinkLayer {
        InfiniBand = 1, "infiniband";
        #[default]
        Roce = 2, "roce";
    }
}

verbs_enum! {
    /// The kinds of object that a [`Handle`](crate::Handle) can name.
    ObjectKind {
        Pd = 0, "pd";
        Mr = 1, "mr";
        Mw = 2, "mw";
        Dm = 3, "dm";
        Ah = 4, "ah";
        Channel = 5, "comp_channel";
        Cq = 6, "cq";
        Srq = 7, "srq";
        Qp = 8, "qp";
        Xrcd = 9, "xrcd";
    }
}

impl ObjectKind {
    /// The C function that destroys this kind of object.
    pub const fn destructor(self) -> &'static str {
        match self {
            Self::Pd => "ibv_dealloc_pd",
            Self::Mr => "ibv_dereg_mr",
            Self::Mw => "ibv_dealloc_mw",
            Self::Dm => "ibv_free_dm",
            Self::Ah => "ibv_destroy_ah",
            Self::Channel => "ibv_destroy_comp_channel",
            Self::Cq => "ibv_destroy_cq",
            Self::Srq => "ibv_destroy_srq",
            Self::Qp => "ibv_destroy_qp",
            Self::Xrcd => "ibv_close_xrcd",
        }
    }
}
