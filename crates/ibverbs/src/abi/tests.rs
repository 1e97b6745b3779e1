//! Has the C compiler check each layout against the installed headers. To check another release
//! of rdma-core, put its include directory in `CPATH`. `CC` names a cross compiler.

use std::fmt::Write;
use std::mem::offset_of;
use std::process::{Command, Output};

use super::*;

pub(super) struct Layout {
    pub(super) name: &'static str,
    pub(super) size: usize,
    /// Name, offset and size.
    pub(super) fields: &'static [(&'static str, usize, usize)],
}

/// The names that rdma-core 44, the oldest release supported, does not have.
const NEWER: &[&str] = &[
    "active_speed_ex",
    "alloc_buf",
    "alloc_dmah",
    "dealloc_dmah",
    "dm_export_dmabuf_fd",
    "free_buf",
    "ibv_mr_init_attr",
    "reg_mr_ex",
    "wr_flush",
];

fn cc(mode: &str, body: &str) -> Output {
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let includes = "#include <infiniband/sa.h>\n#include <rdma/ib_user_sa.h>\n\
                    #include <rdma/ib_user_verbs.h>\n";
    std::fs::write(&source, [includes, body].concat()).unwrap();
    let compiler = std::env::var_os("CC").unwrap_or("cc".into());
    let output = Command::new(compiler).arg(mode).arg(source.path()).output();
    let output = output.expect("a C compiler is installed");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    output
}

#[test]
fn layouts_match_the_headers() {
    let headers = String::from_utf8(cc("-E", "").stdout).unwrap();
    let present = |name: &str| !NEWER.contains(&name) || headers.contains(name);
    let mut checks = String::new();
    let mut check = |expression: String, value: usize| {
        writeln!(checks, "_Static_assert({expression} == {value}, \"\");").unwrap();
    };
    let layouts = [
        context::LAYOUTS,
        cq::LAYOUTS,
        device::LAYOUTS,
        kern::LAYOUTS,
        memory::LAYOUTS,
        qp::LAYOUTS,
        wr::LAYOUTS,
    ];
    let layouts = layouts.into_iter().flatten();
    for Layout { name, size, fields } in layouts.filter(|layout| present(layout.name)) {
        if fields.iter().all(|field| present(field.0)) {
            check(format!("sizeof(struct {name})"), *size);
        }
        for &(field, offset, field_size) in fields.iter().filter(|field| present(field.0)) {
            let field = field.trim_start_matches("r#");
            let c_offset = format!("offsetof(struct {name}, {field})");
            check(format!("sizeof(((struct {name} *)0)->{field})"), field_size);
            match *name {
                // This one grows at the front.
                "verbs_context" => {
                    check(format!("sizeof(struct {name}) - {c_offset}"), size - offset);
                }
                _ => check(c_offset, offset),
            }
        }
    }

    check("sizeof(struct ibv_sge)".into(), size_of::<Sge>());
    check(
        "offsetof(struct ibv_sge, length)".into(),
        offset_of!(Sge, length),
    );
    check(
        "offsetof(struct ibv_sge, lkey)".into(),
        offset_of!(Sge, lkey),
    );

    macro_rules! members {
        ($($($part:ident).+),+) => {$(check(
            format!("offsetof(struct ibv_send_wr, {})", stringify!($($part).+)),
            offset_of!(ibv_send_wr, $($part).+),
        );)+};
    }
    members! {
        wr.rdma.remote_addr, wr.rdma.rkey, wr.atomic.remote_addr, wr.atomic.compare_add,
        wr.atomic.swap, wr.atomic.rkey, wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey, bind_mw.mw,
        bind_mw.rkey, bind_mw.bind_info
    }
    cc("-fsyntax-only", &checks);
}
