//! Completion queues and completions.

use super::*;

type Read<T> = Option<extern "C" fn(Obj<ibv_cq_ex>) -> T>;

c_structs! {
    ibv_comp_channel {
        context: Option<Obj<ibv_context>>,
        fd: c_int,
        refcnt: c_int,
    }

    ibv_cq {
        context: Option<Obj<ibv_context>>,
        channel: Option<Obj<ibv_comp_channel>>,
        cq_context: *mut c_void,
        handle: u32,
        cqe: u32,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        comp_events_completed: u32,
        async_events_completed: u32,
    }

    ibv_cq_ex {
        context: Option<Obj<ibv_context>>,
        channel: Option<Obj<ibv_comp_channel>>,
        cq_context: *mut c_void,
        handle: u32,
        cqe: u32,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        comp_events_completed: u32,
        async_events_completed: u32,
        comp_mask: u32,
        status: u32,
        wr_id: u64,
        start_poll: Option<extern "C" fn(Obj<ibv_cq_ex>, Option<&u32>) -> c_int>,
        next_poll: Read<c_int>,
        end_poll: Read<()>,
        read_opcode: Read<u32>,
        read_vendor_err: Read<u32>,
        read_byte_len: Read<u32>,
        read_imm_data: Read<u32>,
        read_qp_num: Read<u32>,
        read_src_qp: Read<u32>,
        read_wc_flags: Read<u32>,
        read_slid: Read<u32>,
        read_sl: Read<u8>,
        read_dlid_path_bits: Read<u8>,
        read_completion_ts: Read<u64>,
        read_cvlan: usize,
        read_flow_tag: usize,
        read_tm_info: usize,
        read_completion_wallclock_ns: Read<u64>,
    }

    ibv_cq_init_attr_ex {
        cqe: u32,
        cq_context: *mut c_void,
        channel: Option<Obj<ibv_comp_channel>>,
        comp_vector: u32,
        wc_flags: u64,
        comp_mask: u32,
        flags: u32,
        parent_domain: Option<Obj<ibv_pd>>,
    }

    #[derive(Clone, Copy)]
    ibv_wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        src_qp: u32,
        wc_flags: u32,
        pkey_index: u16,
        slid: u16,
        sl: u8,
        dlid_path_bits: u8,
    }
}
