//! An open device, and the function tables through which inline verbs reach the library.

use super::*;

/// A slot that stays null, which the inline verbs take for `EOPNOTSUPP`.
type Unused = usize;

c_structs! {
    ibv_context_ops {
        _compat_query_device: Option<extern "C" fn(Obj<ibv_context>, &mut ibv_device_attr) -> c_int>,
        _compat_query_port: Option<extern "C" fn(Obj<ibv_context>, u8, *mut u8) -> c_int>,
        _compat_alloc_pd: Unused,
        _compat_dealloc_pd: Unused,
        _compat_reg_mr: Unused,
        _compat_rereg_mr: Unused,
        _compat_dereg_mr: Unused,
        alloc_mw: Option<extern "C" fn(Obj<ibv_pd>, u32) -> Option<Obj<ibv_mw>>>,
        bind_mw: Option<extern "C" fn(Obj<ibv_qp>, Obj<ibv_mw>, &ibv_mw_bind) -> c_int>,
        dealloc_mw: Option<extern "C" fn(Obj<ibv_mw>) -> c_int>,
        _compat_create_cq: Unused,
        poll_cq: Option<extern "C" fn(Obj<ibv_cq>, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq: Option<extern "C" fn(Obj<ibv_cq>, c_int) -> c_int>,
        _compat_cq_event: Unused,
        _compat_resize_cq: Unused,
        _compat_destroy_cq: Unused,
        _compat_create_srq: Unused,
        _compat_modify_srq: Unused,
        _compat_query_srq: Unused,
        _compat_destroy_srq: Unused,
        post_srq_recv: Post<ibv_srq, ibv_recv_wr>,
        _compat_create_qp: Unused,
        _compat_query_qp: Unused,
        _compat_modify_qp: Unused,
        _compat_destroy_qp: Unused,
        post_send: Post<ibv_qp, ibv_send_wr>,
        post_recv: Post<ibv_qp, ibv_recv_wr>,
        _compat_create_ah: Unused,
        _compat_destroy_ah: Unused,
        _compat_attach_mcast: Unused,
        _compat_detach_mcast: Unused,
        _compat_async_event: Unused,
    }

    ibv_context {
        device: Option<Obj<ibv_device>>,
        ops: ibv_context_ops,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: u32,
        mutex: pthread_mutex_t,
        abi_compat: usize,
    }

    verbs_context {
        free_buf: Unused,
        alloc_buf: Unused,
        dm_export_dmabuf_fd: Unused,
        reg_mr_ex: Unused,
        dealloc_dmah: Unused,
        alloc_dmah: Unused,
        query_port: Option<extern "C" fn(Obj<ibv_context>, u8, *mut u8, usize) -> c_int>,
        advise_mr: Option<extern "C" fn(Obj<ibv_pd>, u32, u32, *const Sge, u32) -> c_int>,
        alloc_null_mr: Option<extern "C" fn(Obj<ibv_pd>) -> Option<Obj<ibv_mr>>>,
        read_counters: Unused,
        attach_counters_point_flow: Unused,
        create_counters: Refuse,
        destroy_counters: Unused,
        reg_dm_mr: Option<extern "C" fn(Obj<ibv_pd>, Obj<ibv_dm>, u64, usize, u32) -> Option<Obj<ibv_mr>>>,
        alloc_dm: Create<ibv_alloc_dm_attr, ibv_dm>,
        free_dm: Destroy<ibv_dm>,
        modify_flow_action_esp: Unused,
        destroy_flow_action: Unused,
        create_flow_action_esp: Refuse,
        modify_qp_rate_limit: Option<extern "C" fn(Obj<ibv_qp>, &ibv_qp_rate_limit_attr) -> c_int>,
        alloc_parent_domain: Create<ibv_parent_domain_init_attr, ibv_pd>,
        dealloc_td: Destroy<ibv_td>,
        alloc_td: Create<ibv_td_init_attr, ibv_td>,
        modify_cq: Option<extern "C" fn(Obj<ibv_cq>) -> c_int>,
        post_srq_ops: Unused,
        destroy_rwq_ind_table: Unused,
        create_rwq_ind_table: Refuse,
        destroy_wq: Unused,
        modify_wq: Unused,
        create_wq: Refuse,
        query_rt_values: Option<extern "C" fn(Obj<ibv_context>, &mut ibv_values_ex) -> c_int>,
        create_cq_ex: Create<ibv_cq_init_attr_ex, ibv_cq_ex>,
        r#priv: Unused,
        query_device_ex: Option<extern "C" fn(Obj<ibv_context>, Option<&u32>, *mut u8, usize) -> c_int>,
        ibv_destroy_flow: Unused,
        ABI_placeholder2: Unused,
        ibv_create_flow: Option<extern "C" fn(Obj<ibv_qp>) -> *mut c_void>,
        ABI_placeholder1: Unused,
        open_qp: Create<ibv_qp_open_attr, ibv_qp>,
        create_qp_ex: Create<ibv_qp_init_attr_ex, ibv_qp>,
        get_srq_num: Option<extern "C" fn(Obj<ibv_srq>, &mut u32) -> c_int>,
        create_srq_ex: Create<ibv_srq_init_attr_ex, ibv_srq>,
        open_xrcd: Create<ibv_xrcd_init_attr, ibv_xrcd>,
        close_xrcd: Destroy<ibv_xrcd>,
        _ABI_placeholder3: u64,
        sz: usize,
        context: ibv_context,
    }
}

type Create<Attr, Object> =
    Option<extern "C" fn(Obj<ibv_context>, &mut Attr) -> Option<Obj<Object>>>;
type Destroy<Object> = Option<extern "C" fn(Obj<Object>) -> c_int>;
type Post<Queue, Wr> = Option<extern "C" fn(Obj<Queue>, *mut Wr, &mut *mut Wr) -> c_int>;
/// Would create something that softhca lacks. It is filled so that the refusal is logged.
type Refuse = Option<extern "C" fn(Obj<ibv_context>) -> *mut c_void>;
