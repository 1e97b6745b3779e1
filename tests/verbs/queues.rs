//! CQs and their channels, SRQs, XRC, and the events that they raise.

use std::time::Duration;

use super::*;
use crate::harness::on_both_wires;

/// An RC pair whose second QP takes its receives from an SRQ.
fn pair_with_srq(max_wr: u32) -> (End, End, Srq) {
    let mut made = None;
    let b = End::with(QpType::Rc, |pd, cq| {
        let srq = Some(&*made.insert(pd.create_srq(max_wr, 2)?));
        pd.create_qp(&QpOptions {
            srq,
            ..QpOptions::new(QpType::Rc, cq, CAPS)
        })
    });
    let a = End::new(QpType::Rc);
    connect(&a.qp, &b.qp, |_| {});
    (a, b, made.unwrap())
}

/// An RC pair whose second QP completes on a CQ of its own.
fn pair_with_cq(make: impl FnOnce(&Context) -> Cq) -> (End, End, Cq) {
    let mut made = None;
    let b = End::with(QpType::Rc, |pd, _| {
        pd.create_qp(&QpOptions::new(
            QpType::Rc,
            made.insert(make(pd.context())),
            CAPS,
        ))
    });
    let a = End::new(QpType::Rc);
    connect(&a.qp, &b.qp, |_| {});
    (a, b, made.unwrap())
}

fn deliver(a: &End, b: &End, wr_ids: Range<u64>) {
    for wr_id in wr_ids {
        b.receive_into(wr_id, 0..8);
        a.perform(SEND, &[]);
    }
}

#[test]
fn a_channel_gives_one_event_per_arming_and_honours_solicited_only() {
    on_both_wires("", || {
        let mut made = None;
        let (a, b, cq) = pair_with_cq(|context| {
            let channel = Some(&*made.insert(context.create_comp_channel().unwrap()));
            context
                .create_cq_with(&CqOptions {
                    cqe: 16,
                    channel,
                    ..CqOptions::default()
                })
                .unwrap()
        });
        let channel = made.unwrap();
        // A control verb returns after all that the daemon had begun.
        let silent = || {
            b.state();
            refused(channel.wait(Duration::ZERO), Errno::ETIMEDOUT, "no event");
        };
        deliver(&a, &b, 0..1);
        silent();
        cq.arm(false).unwrap();
        deliver(&a, &b, 1..3);
        assert_eq!(channel.wait(TIME_LIMIT), Ok(cq.handle()));
        silent();

        cq.arm(true).unwrap();
        deliver(&a, &b, 3..4);
        silent();
        b.receive_into(4, 0..8);
        let solicited = SendRequest {
            flags: SendFlags::SOLICITED,
            ..signaled(0, SEND)
        };
        a.qp.post_send(&solicited, Payload::Sges(&[])).unwrap();
        assert_eq!(channel.wait(TIME_LIMIT), Ok(cq.handle()));

        (0..5).for_each(|wr_id| _ = completes(&cq, wr_id, WcStatus::Success));
        for wr_id in 0..2000 {
            b.receive_into(wr_id, 0..8);
            a.post(0, SEND, &[]);
            loop {
                cq.arm(false).unwrap();
                match cq.poll_one().unwrap() {
                    Some(cqe) => break assert_eq!(cqe.wr_id, wr_id),
                    None => _ = channel.wait(TIME_LIMIT).unwrap(),
                }
            }
            a.completes(0, WcStatus::Success);
        }
        assert_eq!(channel.destroy().unwrap_err().errno, Errno::EBUSY);
    });
}

#[test]
fn an_overrun_fails_the_cq_and_its_qps() {
    on_both_wires("--timer-scale 0.02", || {
        let (a, b, cq) = pair_with_cq(|context| context.create_cq(3).unwrap());
        deliver(&a, &b, 0..cq.depth().into());
        b.receive_into(99, 0..8);
        a.post(0, SEND, &[]);
        b.raises(EventType::CqErr, &cq);
        b.raises(EventType::QpFatal, &b.qp);
        assert_eq!(b.state(), QpState::Err);
    });
}

#[test]
fn a_resized_cq_keeps_its_entries_and_cannot_shrink_below_them() {
    on_both_wires("", || {
        let (a, b, cq) = pair_with_cq(|context| context.create_cq(7).unwrap());
        deliver(&a, &b, 0..6);
        assert_eq!(cq.resize(2).unwrap_err().errno, Errno::EINVAL);
        assert!(cq.resize(20).unwrap() >= 20);
        deliver(&a, &b, 6..20);
        (0..20).for_each(|wr_id| _ = completes(&cq, wr_id, WcStatus::Success));
        assert!(cq.resize(1).unwrap() < 7);
        deliver(&a, &b, 20..21);
        completes(&cq, 20, WcStatus::Success);
    });
}

#[test]
fn timestamps_are_on_the_devices_clock() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let before = b.context.clock().unwrap();
        deliver(&a, &b, 0..1);
        let stamp = Duration::from_nanos(b.completes(0, WcStatus::Success).timestamp);
        assert!((before..=b.context.clock().unwrap()).contains(&stamp));
    });
}

#[test]
fn an_srq_raises_its_limit_event_once() {
    on_both_wires("", || {
        let (a, b, srq) = pair_with_srq(8);
        refused(b.qp.post_recv(0, &[]), Errno::EINVAL, "SRQ");
        (0..8).for_each(|wr_id| srq.post_recv(wr_id, &[]).unwrap());
        refused(srq.post_recv(8, &[]), Errno::ENOMEM, "full");
        assert_eq!(srq.modify(None, Some(9)).unwrap_err().errno, Errno::EINVAL);
        srq.modify(None, Some(6)).unwrap();
        (0..2).for_each(|_| a.perform(SEND, &[]));
        assert_eq!(srq.query().unwrap().srq_limit, 6);
        a.perform(SEND, &[]);
        b.raises(EventType::SrqLimitReached, &srq);
        a.perform(SEND, &[]);
        assert_eq!(srq.query().unwrap().srq_limit, 0);
        refused(
            b.context.wait_event(Duration::ZERO),
            Errno::ETIMEDOUT,
            "no event",
        );
    });
}

#[test]
fn a_resized_srq_keeps_its_requests_and_its_max_sge() {
    on_both_wires("", || {
        let (a, b, srq) = pair_with_srq(4);
        let post = |wr_id| srq.post_recv(wr_id, &[b.sge(wr_id as usize..wr_id as usize + 1)]);
        let send = |byte| {
            a.buffer.write(0, &[byte]);
            a.perform(SEND, &[a.sge(0..1)]);
        };
        (0..4).for_each(|wr_id| post(wr_id).unwrap());
        send(0);
        assert_eq!(srq.modify(Some(2), None).unwrap_err().errno, Errno::EINVAL);
        srq.modify(Some(16), None).unwrap();
        assert_eq!(
            (srq.max_wr(), srq.query().unwrap().max_sge),
            (16, srq.max_sge())
        );
        (4..16).for_each(|wr_id| post(wr_id).unwrap());
        refused(post(16), Errno::ENOMEM, "full");
        (1..16).for_each(send);
        (0..16).for_each(|wr_id| _ = b.completes(wr_id, WcStatus::Success));
        assert_eq!(b.buffer.to_vec(0..16), Vec::from_iter(0..16));
    });
}

#[test]
fn a_failed_qp_reports_its_last_wqe_and_leaves_the_srq_to_others() {
    on_both_wires("", || {
        let (a, b, srq) = pair_with_srq(2);
        (0..2).for_each(|wr_id| srq.post_recv(wr_id, &[]).unwrap());
        a.perform(SEND, &[]);
        b.qp.set_state(QpState::Err).unwrap();
        b.raises(EventType::QpLastWqeReached, &b.qp);
        assert_eq!(srq.destroy().unwrap_err().errno, Errno::EBUSY);

        // Its unpolled completion goes with it, and that frees the slot.
        b.qp.destroy().unwrap();
        srq.post_recv(2, &[]).unwrap();
        let options = QpOptions {
            srq: Some(&srq),
            ..QpOptions::new(QpType::Rc, &b.cq, CAPS)
        };
        let (c, next) = (End::new(QpType::Rc), b.pd.create_qp(&options).unwrap());
        connect(&c.qp, &next, |_| {});
        c.perform(SEND, &[]);
        assert_eq!(b.completes(1, WcStatus::Success).qp_num, next.qp_num());
    });
}

#[test]
fn sqd_finishes_what_was_begun_and_holds_the_rest() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let drain = QpAttr {
            state: QpState::Sqd,
            en_sqd_async_notify: true,
            ..QpAttr::default()
        };
        // The SEND waits for a receive. The WRITE before it shows that the device has got there.
        let mut batch = a.qp.start_batch();
        for request in [signaled(0, write(b.region.remote(0))), signaled(1, SEND)] {
            batch.push(&request, Payload::Sges(&[])).unwrap();
        }
        batch.complete().unwrap();
        a.completes(0, WcStatus::Success);
        a.qp.modify(&drain, QpAttrMask::STATE | QpAttrMask::EN_SQD_ASYNC_NOTIFY)
            .unwrap();
        assert!(a.qp.query().unwrap().sq_draining);
        a.post(2, write(b.region.remote(0)), &[]);

        b.receive_into(0, 0..8);
        a.completes(1, WcStatus::Success);
        a.raises(EventType::SqDrained, &a.qp);
        assert!(!a.qp.query().unwrap().sq_draining);
        assert_eq!(a.cq.poll_one(), Ok(None));
        a.qp.set_state(QpState::Rts).unwrap();
        a.completes(2, WcStatus::Success);
    });
}

#[test]
fn the_first_packet_in_rtr_establishes_communication() {
    on_both_wires("", || {
        use QpAttrMask as M;
        let (a, b) = pair(QpType::Rc);
        let attr = b.qp.query().unwrap();
        b.qp.set_state(QpState::Reset).unwrap();
        let path = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
        for (state, mask) in [
            (QpState::Init, M::PORT | M::PKEY_INDEX | M::ACCESS_FLAGS),
            (
                QpState::Rtr,
                path | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER,
            ),
        ] {
            b.qp.modify(&QpAttr { state, ..attr }, M::STATE | mask)
                .unwrap();
        }
        deliver(&a, &b, 0..2);
        b.raises(EventType::CommEst, &b.qp);
        refused(
            b.context.wait_event(Duration::ZERO),
            Errno::ETIMEDOUT,
            "no event",
        );
    });
}

#[test]
fn one_xrc_connection_reaches_several_srqs() {
    on_both_wires("", || {
        let (a, b) = (End::new(QpType::XrcSend), End::new(QpType::Rc));
        let xrcd = b.context.open_xrcd(None, true, false).unwrap();
        let receiver = xrcd.create_qp().unwrap();
        connect(&a.qp, &receiver, |_| {});
        let post = |xrc_srqn, operation, payload| {
            a.qp.post_send(
                &SendRequest {
                    xrc_srqn,
                    ..signaled(0, operation)
                },
                payload,
            )
            .unwrap();
        };
        let srqs = [(); 2].map(|()| b.pd.create_xrc_srq(4, 1, &xrcd, &b.cq).unwrap());
        for (wr_id, srq) in (0..).zip(&srqs) {
            srq.post_recv(wr_id, &[b.sge(0..8)]).unwrap();
        }
        for (wr_id, srq) in [(1, &srqs[1]), (0, &srqs[0])] {
            post(srq.srq_num().unwrap(), SEND, Payload::Inline(b"xrc"));
            a.completes(0, WcStatus::Success);
            assert_eq!(
                b.completes(wr_id, WcStatus::Success).qp_num,
                receiver.qp_num()
            );
        }
        let sges = [a.sge(0..3)];
        post(
            srqs[0].srq_num().unwrap(),
            read(b.region.remote(0)),
            Payload::Sges(&sges),
        );
        a.completes(0, WcStatus::Success);
        assert_eq!(a.buffer.to_vec(0..3), b"xrc");

        assert_eq!(xrcd.destroy().unwrap_err().errno, Errno::EBUSY);
        post(0xff_fffe, SEND, Payload::Inline(b"lost"));
        a.completes(0, WcStatus::RemAccessErr);
    });
}

#[test]
fn processes_share_an_xrc_domain_and_its_receive_qp() {
    c_case("processes", "", "xrc");
}
