//! Failed requests end as on hardware, on both sides.

use super::*;
use crate::harness::on_both_wires;

#[test]
fn memory_outside_a_keys_range_or_rights_is_never_touched() {
    on_both_wires("", || {
        let cases: [fn(&End, &Region) -> Operation; 6] = [
            |b, _| write(b.region.remote(End::BYTES - 7)),
            |b, _| read(b.region.remote(End::BYTES - 7)),
            |b, _| {
                write(Remote {
                    addr: b.region.iova() - 1,
                    rkey: b.region.key(),
                })
            },
            |b, _| {
                write(Remote {
                    addr: b.region.iova(),
                    rkey: b.region.key().rotated(),
                })
            },
            |_, read_only| write(read_only.remote(0)),
            |_, read_only| Operation::FetchAdd {
                remote: read_only.remote(0),
                add: 1,
            },
        ];
        for case in cases {
            let (a, b) = pair(QpType::Rc);
            let read_only = b.pd.register(&b.buffer, Access::REMOTE_READ).unwrap();
            a.buffer.write(0, &[1; 8]);
            b.receive_into(1, 0..8);
            assert_eq!(
                a.run(case(&b, &read_only), &[a.sge(0..8)]),
                WcStatus::RemAccessErr
            );
            b.raises(EventType::QpAccessErr, &b.qp);
            b.completes(1, WcStatus::WrFlushErr);
            assert_eq!((a.state(), b.state()), (QpState::Err, QpState::Err));
            assert!(b.contents().iter().all(|byte| *byte == 0));
        }
    });
}

#[test]
fn a_key_works_only_in_its_own_protection_domain() {
    on_both_wires("", || {
        let foreign = |end: &End| {
            end.context
                .alloc_pd()
                .unwrap()
                .register(&end.buffer, ALL_ACCESS)
                .unwrap()
        };
        let (a, b) = pair(QpType::Rc);
        assert_eq!(
            a.run(write(foreign(&b).remote(0)), &[a.sge(0..8)]),
            WcStatus::RemAccessErr
        );
        let (a, b) = pair(QpType::Rc);
        let region = foreign(&a);
        assert_eq!(
            a.run(write(b.region.remote(0)), &[region.sge(0..8)]),
            WcStatus::LocProtErr
        );
        assert_eq!(b.state(), QpState::Rts);
    });
}

#[test]
fn a_send_that_is_too_long_is_an_invalid_request() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        b.receive_into(1, 0..5000);
        a.buffer.write(0, &[1; 5001]);
        assert_eq!(a.run(SEND, &[a.sge(0..5001)]), WcStatus::RemInvReqErr);
        b.completes(1, WcStatus::LocLenErr);
        assert_eq!(b.buffer.to_vec(5000..5001), [0]);
    });
}

#[test]
fn a_receive_with_a_bad_key_is_a_remote_operation_error() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let read_only = b.pd.register(&b.buffer, Access::empty()).unwrap();
        b.qp.post_recv(1, &[read_only.sge(0..8)]).unwrap();
        assert_eq!(a.run(SEND, &[a.sge(0..8)]), WcStatus::RemOpErr);
        b.completes(1, WcStatus::LocProtErr);
    });
}

#[test]
fn a_misaligned_atomic_is_an_invalid_request() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let add = Operation::FetchAdd {
            remote: b.region.remote(4),
            add: 1,
        };
        assert_eq!(a.run(add, &[a.sge(0..8)]), WcStatus::RemInvReqErr);
        b.raises(EventType::QpReqErr, &b.qp);
    });
}

#[test]
fn rnr_retries_run_out_unless_they_are_unlimited() {
    on_both_wires("", || {
        let (a, _b) = pair_with(QpType::Rc, |path| path.rnr_retry = 2);
        assert_eq!(a.run(SEND, &[]), WcStatus::RnrRetryExcErr);
    });
}

#[test]
fn retries_run_out_when_the_peer_is_gone_and_the_rest_is_flushed_in_order() {
    on_both_wires("--timer-scale 0.02", || {
        let (a, b) = pair(QpType::Rc);
        drop(b);
        let unsignaled = SendRequest {
            flags: SendFlags::empty(),
            ..signaled(2, SEND)
        };
        a.post(1, SEND, &[]);
        a.qp.post_send(&unsignaled, Payload::Sges(&[])).unwrap();
        a.completes(1, WcStatus::RetryExcErr);
        a.completes(2, WcStatus::WrFlushErr);
    });
}

#[test]
fn uc_loses_a_message_without_a_receive_and_goes_on() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Uc);
        a.buffer.write(0, &[1]);
        a.perform(SEND, &[a.sge(0..9000)]);
        a.perform(write(b.region.remote(0)), &[a.sge(0..1)]);
        crate::harness::wait_until("the WRITE has arrived", || b.buffer.to_vec(0..1) == [1]);
        b.receive_into(1, 0..9000);
        a.perform(SEND, &[a.sge(0..5000)]);
        assert_eq!(b.completes(1, WcStatus::Success).byte_len, 5000);
    });
}

#[test]
fn a_transition_needs_its_attributes_and_takes_no_others() {
    on_both_wires("", || {
        use QpAttrMask as M;
        let end = End::new(QpType::Rc);
        let init = QpAttr {
            state: QpState::Init,
            port_num: PORT,
            ..QpAttr::default()
        };
        let needed = M::STATE | M::PORT | M::PKEY_INDEX | M::ACCESS_FLAGS;
        refused(
            end.qp.modify(&init, needed - M::PORT),
            Errno::EINVAL,
            "PORT",
        );
        refused(
            end.qp.modify(&init, needed | M::QKEY),
            Errno::EINVAL,
            "QKEY",
        );
        refused(end.qp.set_state(QpState::Rts), Errno::EINVAL, "RESET");
        assert_eq!(end.state(), QpState::Reset);
        end.qp.modify(&init, needed).unwrap();
    });
}

#[test]
fn an_object_in_use_is_busy_and_another_contexts_is_unknown() {
    on_both_wires("", || {
        let (a, b) = (End::new(QpType::Rc), End::new(QpType::Rc));
        let errno = |result: Result<()>| result.unwrap_err().errno;
        assert_eq!(errno(a.pd.destroy()), Errno::EBUSY);
        assert_eq!(errno(a.cq.destroy()), Errno::EBUSY);
        let mixed = a.pd.create_qp(&QpOptions::new(QpType::Rc, &b.cq, CAPS));
        assert_eq!(errno(mixed.map(drop)), Errno::ENOENT);
        a.qp.destroy().unwrap();
        assert_eq!(errno(a.qp.destroy()), Errno::ENOENT);
        a.cq.destroy().unwrap();
    });
}
