//! Carries out a client's verb on its device. A verb that needs more than a line has a file.

pub(crate) mod call;
mod check;
mod liberties;
mod memory;
mod neighbour;

use softhca_check::Refused;
use softhca_control::{CreatedCq, CreatedQp, CreatedSrq, Keyed, RingPlace, Verb, full_send_queue};
use softhca_fault::Function;
use softhca_hca::{NewQp, NewSrq};
use softhca_queue::CqLayout;
use softhca_types::Liberty::{DistinctKeys, ExactSize, ReusedNumber};
use softhca_types::{Handle, ObjectKind};

use self::call::{Outcome, VerbAnswer as Answer, VerbCall};

pub(crate) fn execute(call: &mut VerbCall<'_>, verb: Verb) -> Outcome {
    let owner = call.owner;
    let done = |()| Answer::Done;
    if verb.function().is_some() && !matches!(verb, Verb::Destroy { .. } | Verb::Ask(_)) {
        call.devices[call.device].require_context_alive(owner.context)?;
    }
    match verb {
        Verb::QueryPort { port } => call.hca().query_port(port).map(Answer::Port),
        Verb::AllocPd => call.hca().alloc_pd(owner).map(Answer::Handle),
        Verb::RegMr {
            pd,
            memory,
            access,
            takes_any_keys,
        } => {
            let open: &[_] = if takes_any_keys {
                &[DistinctKeys, ReusedNumber]
            } else {
                &[]
            };
            liberties::choose(call, Function::RegMr, open);
            memory::reg_mr(call, pd, memory, access)
        }
        Verb::ReregMr {
            mr,
            pd,
            memory,
            access,
        } => memory::rereg_mr(call, mr, pd, memory, access),
        Verb::AdviseMr {
            pd,
            lkey,
            addr,
            length,
            write,
        } => call
            .hca()
            .advise_mr(owner, pd, lkey, addr, length, write)
            .map(done),
        Verb::AllocMw { pd, mw_type } => {
            let (handle, key) = call.hca().alloc_mw(owner, pd, mw_type)?;
            Ok(Answer::Keyed(Keyed {
                handle,
                key,
                rkey: None,
            }))
        }
        Verb::AllocDm { length } => {
            let allocate = || call.host.device_memory(length);
            call.devices
                .wake(call.device)
                .alloc_dm(owner, length, allocate)
                .map(Answer::Handle)
        }
        Verb::CreateAh { pd, attr } => {
            neighbour::resolve(call, &attr)?;
            call.hca().create_ah(owner, pd, &attr).map(Answer::Handle)
        }
        Verb::CreateCompChannel => {
            let channel = call.hca().create_comp_channel(owner)?;
            let opened = call
                .host
                .open_channel(channel)
                .map(|()| Answer::Handle(channel));
            opened.inspect_err(|_| drop(call.hca().destroy(owner, ObjectKind::Channel, channel)))
        }
        Verb::CreateCq {
            cqe,
            channel,
            comp_vector,
            ignore_overrun,
        } => {
            liberties::choose(call, Function::CreateCq, &[ExactSize]);
            call.with_ring(|hca, owner, ring| {
                hca.create_cq(owner, cqe, channel, comp_vector, ignore_overrun, ring)
            })
            .map(created_cq)
        }
        Verb::ReserveRing { bytes } => call.host.reserve_ring(bytes).map(Answer::Place),
        Verb::ResizeCq { cq, cqe } => call
            .with_ring(|hca, owner, ring| Ok((cq, hca.resize_cq(owner, cq, cqe, ring)?)))
            .map(created_cq),
        Verb::CreateSrq {
            pd,
            max_wr,
            max_sge,
            xrc,
        } => {
            let xrc = xrc.map(|xrc| (xrc.xrcd, xrc.cq));
            call.with_ring(|hca, owner, ring| hca.create_srq(owner, pd, max_wr, max_sge, xrc, ring))
                .map(created_srq)
        }
        Verb::ModifySrq {
            srq,
            max_wr,
            srq_limit,
        } => call
            .with_ring(|hca, owner, ring| hca.modify_srq(owner, srq, max_wr, srq_limit, ring))
            .map(created_srq),
        Verb::QuerySrq { srq } => call.hca().query_srq(owner, srq).map(Answer::SrqAttr),
        Verb::OpenXrcd {
            shared,
            create,
            exclusive,
        } => {
            let name = shared.then(|| call.host.xrcd_name()).transpose()?;
            call.hca()
                .open_xrcd(owner, name, create, exclusive)
                .map(Answer::Handle)
        }
        Verb::CreateQp(init) => {
            liberties::choose(call, Function::CreateQp, &[ExactSize, ReusedNumber]);
            call.with_ring(|hca, owner, ring| hca.create_qp(owner, &init, ring))
                .map(created_qp)
        }
        Verb::OpenQp { xrcd, qp_num } => {
            Ok(created_qp((call.hca().open_qp(owner, xrcd, qp_num)?, None)))
        }
        Verb::ModifyQp { qp, attr, mask } => {
            if mask.contains(softhca_types::QpAttrMask::AV) {
                neighbour::resolve(call, &attr.ah)?;
            }
            let connected = call.clients.qps_connected(owner.client)?;
            call.destroyed.drain = call
                .devices
                .wake(call.device)
                .modify_qp(owner, qp, &attr, mask, connected)?;
            check::compare_ends(call, qp, mask);
            Ok(Answer::Done)
        }
        Verb::QueryQp { qp } => Ok(Answer::QpAttr(call.hca().query_qp(owner, qp)?.into())),
        Verb::AttachMcast { qp, gid, lid } => {
            call.hca().attach_mcast(owner, qp, gid, lid).map(done)
        }
        Verb::DetachMcast { qp, gid, lid } => {
            call.hca().detach_mcast(owner, qp, gid, lid).map(done)
        }
        Verb::Destroy { kind, handle } => {
            *call.destroyed = call.hca().destroy(owner, kind, handle)?;
            Ok(Answer::Done)
        }
        Verb::Ask(query) => {
            let qp = query
                .qp
                .and_then(|qpn| call.devices[call.device].qp_info(qpn));
            call.rules
                .answer_query(call.devices.now, (call.device, owner.client), qp, &query)
                .map(|(is_exempt, due)| {
                    *call.due = due;
                    Answer::IsExempt(is_exempt)
                })
        }
        Verb::ServesFaults => {
            call.host.expect_slow_faults();
            Ok(Answer::Done)
        }
        Verb::Refused { verb, refusal } => {
            let process = call.clients.get(owner.client)?.who.process();
            let refused = Refused::named(verb, process, refusal);
            call.runs.add_refusal(call.devices.now, refused);
            Ok(Answer::Done)
        }
        Verb::PostedAgain { qp_num } => {
            let process = call.clients.get(owner.client)?.who.process();
            let full = full_send_queue(qp_num);
            if let Some(run) = call.runs.get_mut(process.run) {
                run.reasons
                    .forget(|it| it.process == process && it.refusal.message.starts_with(&full));
            }
            Ok(Answer::Done)
        }
        Verb::Locate { topic, source } => {
            let process = call.clients.get(owner.client)?.who.process();
            call.runs.add_source(process, topic, source);
            Ok(Answer::Done)
        }
        Verb::Check(what) => check::check(call, what),
        Verb::Close => {
            *call.destroyed = call.hca().destroy_objects_of(owner);
            Ok(Answer::Done)
        }
    }
}

fn created_cq(((handle, layout), place): ((Handle, CqLayout), Option<RingPlace>)) -> Answer {
    Answer::Cq(CreatedCq {
        handle,
        layout,
        place,
    })
}

fn created_srq((new, place): (NewSrq, Option<RingPlace>)) -> Answer {
    Answer::Srq(CreatedSrq {
        handle: new.handle,
        srq_num: new.number,
        layout: new.layout,
        place,
    })
}

fn created_qp((new, place): (NewQp, Option<RingPlace>)) -> Answer {
    Answer::Qp(CreatedQp {
        handle: new.handle,
        qp_num: new.qpn,
        doorbell: new.doorbell,
        layout: new.layout,
        place,
    })
}
