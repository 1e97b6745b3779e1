//! Domains, regions, windows and device memory.

use super::*;

c_structs! {
    ibv_pd {
        context: Option<Obj<ibv_context>>,
        handle: u32,
    }

    ibv_td {
        context: Option<Obj<ibv_context>>,
    }

    ibv_td_init_attr {
        comp_mask: u32,
    }

    ibv_parent_domain_init_attr {
        pd: Option<Obj<ibv_pd>>,
        td: Option<Obj<ibv_td>>,
        comp_mask: u32,
        alloc: usize,
        free: usize,
        pd_context: *mut c_void,
    }

    ibv_xrcd {
        context: Option<Obj<ibv_context>>,
    }

    ibv_xrcd_init_attr {
        comp_mask: u32,
        fd: c_int,
        oflags: c_int,
    }

    ibv_mr {
        context: Option<Obj<ibv_context>>,
        pd: Option<Obj<ibv_pd>>,
        addr: *mut c_void,
        length: usize,
        handle: u32,
        lkey: u32,
        rkey: u32,
    }

    ibv_mr_init_attr {
        length: usize,
        access: u32,
        comp_mask: u64,
        iova: u64,
        addr: *mut c_void,
        fd: c_int,
        fd_offset: u64,
        dmah: *mut c_void,
        buf: *mut c_void,
    }

    ibv_mw {
        context: Option<Obj<ibv_context>>,
        pd: Option<Obj<ibv_pd>>,
        rkey: u32,
        handle: u32,
        r#type: u32,
    }

    #[derive(Clone, Copy)]
    ibv_mw_bind_info {
        mr: Option<Obj<ibv_mr>>,
        addr: u64,
        length: u64,
        mw_access_flags: u32,
    }

    ibv_mw_bind {
        wr_id: u64,
        send_flags: u32,
        bind_info: ibv_mw_bind_info,
    }

    ibv_alloc_dm_attr {
        length: usize,
        log_align_req: u32,
        comp_mask: u32,
    }

    ibv_dm {
        context: Option<Obj<ibv_context>>,
        memcpy_to_dm: Option<extern "C" fn(Obj<ibv_dm>, u64, *const u8, usize) -> c_int>,
        memcpy_from_dm: Option<extern "C" fn(*mut u8, Obj<ibv_dm>, u64, usize) -> c_int>,
        comp_mask: u32,
        handle: u32,
    }
}
