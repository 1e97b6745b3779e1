//! Work requests, as lists and through the `ibv_wr_*` builders.

use super::*;

c_structs! {
    ibv_data_buf {
        addr: *const u8,
        length: usize,
    }

    ibv_recv_wr {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *const Sge,
        num_sge: c_int,
    }

    ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *const Sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        wr: wr_target,
        qp_type: u32,
        bind_mw: wr_bind_mw,
    }

    ibv_qp_ex {
        qp_base: ibv_qp,
        comp_mask: u64,
        wr_id: u64,
        wr_flags: u32,
        wr_atomic_cmp_swp: Option<extern "C" fn(Obj<ibv_qp_ex>, u32, u64, u64, u64)>,
        wr_atomic_fetch_add: Option<extern "C" fn(Obj<ibv_qp_ex>, u32, u64, u64)>,
        wr_bind_mw: Option<extern "C" fn(Obj<ibv_qp_ex>, Obj<ibv_mw>, u32, &ibv_mw_bind_info)>,
        wr_local_inv: Option<extern "C" fn(Obj<ibv_qp_ex>, u32)>,
        wr_rdma_read: Option<extern "C" fn(Obj<ibv_qp_ex>, u32, u64)>,
        wr_rdma_write: Option<extern "C" fn(Obj<ibv_qp_ex>, u32, u64)>,
        wr_rdma_write_imm: Option<extern "C" fn(Obj<ibv_qp_ex>, u32, u64, u32)>,
        wr_send: Option<extern "C" fn(Obj<ibv_qp_ex>)>,
        wr_send_imm: Option<extern "C" fn(Obj<ibv_qp_ex>, u32)>,
        wr_send_inv: Option<extern "C" fn(Obj<ibv_qp_ex>, u32)>,
        wr_send_tso: Option<extern "C" fn(Obj<ibv_qp_ex>)>,
        wr_set_ud_addr: Option<extern "C" fn(Obj<ibv_qp_ex>, Obj<ibv_ah>, u32, u32)>,
        wr_set_xrc_srqn: Option<extern "C" fn(Obj<ibv_qp_ex>, u32)>,
        wr_set_inline_data: Option<extern "C" fn(Obj<ibv_qp_ex>, *const u8, usize)>,
        wr_set_inline_data_list: Option<extern "C" fn(Obj<ibv_qp_ex>, usize, *const ibv_data_buf)>,
        wr_set_sge: Option<extern "C" fn(Obj<ibv_qp_ex>, u32, u64, u32)>,
        wr_set_sge_list: Option<extern "C" fn(Obj<ibv_qp_ex>, usize, *const Sge)>,
        wr_start: Option<extern "C" fn(Obj<ibv_qp_ex>)>,
        wr_complete: Option<extern "C" fn(Obj<ibv_qp_ex>) -> c_int>,
        wr_abort: Option<extern "C" fn(Obj<ibv_qp_ex>)>,
        wr_atomic_write: Option<extern "C" fn(Obj<ibv_qp_ex>, u32, u64, &[u8; 8])>,
        wr_flush: Option<extern "C" fn(Obj<ibv_qp_ex>, u32, u64, usize, u8, u8)>,
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) union wr_target {
    pub(crate) rdma: wr_rdma,
    pub(crate) atomic: wr_atomic,
    pub(crate) ud: wr_ud,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct wr_rdma {
    pub(crate) remote_addr: u64,
    pub(crate) rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct wr_atomic {
    pub(crate) remote_addr: u64,
    pub(crate) compare_add: u64,
    pub(crate) swap: u64,
    pub(crate) rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct wr_ud {
    pub(crate) ah: Option<Obj<ibv_ah>>,
    pub(crate) remote_qpn: u32,
    pub(crate) remote_qkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct wr_bind_mw {
    pub(crate) mw: Option<Obj<ibv_mw>>,
    pub(crate) rkey: u32,
    pub(crate) bind_info: ibv_mw_bind_info,
}
