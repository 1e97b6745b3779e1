//! Address vectors and address handles.

use std::ffi::c_int;

use softhca_provider::Context;
use softhca_types::{AhAttr, GlobalRoute, Lid, Rate, Refusal, WcFlags};

use crate::abi::*;
use crate::guard::{or_minus_one, or_null};
use crate::object::Obj;

impl From<&ibv_ah_attr> for AhAttr {
    fn from(attr: &ibv_ah_attr) -> Self {
        Self {
            grh: (attr.is_global != 0).then(|| GlobalRoute {
                dgid: attr.grh.dgid.0.into(),
                flow_label: attr.grh.flow_label,
                sgid_index: attr.grh.sgid_index,
                hop_limit: attr.grh.hop_limit,
                traffic_class: attr.grh.traffic_class,
            }),
            dlid: Lid(attr.dlid),
            sl: attr.sl,
            static_rate: Rate(attr.static_rate),
            port_num: attr.port_num,
        }
    }
}

impl From<AhAttr> for ibv_ah_attr {
    fn from(attr: AhAttr) -> Self {
        let grh = attr.grh.unwrap_or_default();
        Self {
            grh: ibv_global_route {
                dgid: ibv_gid(grh.dgid.octets()),
                flow_label: grh.flow_label,
                sgid_index: grh.sgid_index,
                hop_limit: grh.hop_limit,
                traffic_class: grh.traffic_class,
            },
            dlid: attr.dlid.0,
            sl: attr.sl,
            src_path_bits: 0,
            static_rate: attr.static_rate.0,
            is_global: attr.grh.is_some().into(),
            port_num: attr.port_num,
        }
    }
}

fn create(pd: Obj<ibv_pd>, attr: AhAttr) -> Result<Obj<ibv_ah>, Refusal> {
    let ah = pd.named("ibv_create_ah")?.create_ah(attr)?;
    let c = ibv_ah {
        context: pd.context,
        pd: Some(pd),
        handle: ah.handle().0,
    };
    Ok(Obj::new(c, ah))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah(pd: Obj<ibv_pd>, attr: &ibv_ah_attr) -> Option<Obj<ibv_ah>> {
    or_null(|| create(pd, attr.into()))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_ah(ah: Obj<ibv_ah>) -> c_int {
    ah.free_if(|ah| ah.named("ibv_destroy_ah")?.destroy())
}

fn reply_address(
    context: &Context,
    port: u8,
    wc: &ibv_wc,
    grh: Option<&[u8; 40]>,
) -> Result<AhAttr, Refusal> {
    let grh = grh.filter(|_| wc.wc_flags & WcFlags::GRH.bits() != 0);
    context.reply_address(port, Lid(wc.slid), wc.sl, grh)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_init_ah_from_wc(
    context: Obj<ibv_context>,
    port: u8,
    wc: &ibv_wc,
    grh: Option<&[u8; 40]>,
    attr: &mut ibv_ah_attr,
) -> c_int {
    or_minus_one(|| reply_address(context.rust(), port, wc, grh).map(|reply| *attr = reply.into()))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah_from_wc(
    pd: Obj<ibv_pd>,
    wc: &ibv_wc,
    grh: Option<&[u8; 40]>,
    port: u8,
) -> Option<Obj<ibv_ah>> {
    or_null(|| create(pd, reply_address(pd.rust().context(), port, wc, grh)?))
}
