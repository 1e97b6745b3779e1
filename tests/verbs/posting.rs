//! Posts are checked against what was granted, and slots come back as on hardware.

use super::*;
use crate::harness::{in_fabric, on_both_wires, wait_until};

#[test]
fn a_post_may_use_all_that_was_granted_and_no_more() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let (caps, remote) = (a.qp.caps(), b.region.remote(0));
        let sges = |count: u32| vec![a.sge(0..1); count as usize];
        let post =
            |operation, payload: Payload<'_>| a.qp.post_send(&signaled(1, operation), payload);

        a.perform(write(remote), &sges(caps.max_send_sge));
        let too_many = sges(caps.max_send_sge + 1);
        refused(
            post(write(remote), Payload::Sges(&too_many)),
            Errno::EINVAL,
            "max_send_sge",
        );
        let too_long = vec![0; caps.max_inline_data as usize + 1];
        refused(
            post(SEND, Payload::Inline(&too_long)),
            Errno::EINVAL,
            "max_inline_data",
        );
        refused(
            post(read(remote), Payload::Inline(&[0])),
            Errno::EINVAL,
            "cannot be inline",
        );
        let add = Operation::FetchAdd { remote, add: 1 };
        refused(post(add, Payload::Sges(&sges(2))), Errno::EINVAL, "one SGE");

        refused(
            a.qp.post_recv(1, &sges(caps.max_recv_sge + 1)),
            Errno::EINVAL,
            "SGEs",
        );
        (0..caps.max_recv_wr).for_each(|_| a.qp.post_recv(1, &sges(caps.max_recv_sge)).unwrap());
        refused(a.qp.post_recv(1, &[]), Errno::ENOMEM, "full");
        assert_eq!(a.state(), QpState::Rts);
    });
}

#[test]
fn each_transport_takes_only_its_own_opcodes() {
    in_fabric("", || {
        let post = |end: &End, operation| {
            end.qp
                .post_send(&signaled(1, operation), Payload::Sges(&[]))
        };
        let ((uc, _), ud) = (pair(QpType::Uc), End::datagram());
        refused(
            post(&uc, read(Remote::default())),
            Errno::EINVAL,
            "UC QPs do not have RDMA_READ",
        );
        refused(
            post(&ud, write(Remote::default())),
            Errno::EINVAL,
            "UD QPs do not have",
        );
        refused(post(&ud, SEND), Errno::EINVAL, "address handle");
    });
}

#[test]
fn too_much_inline_data_gives_the_errno_of_the_profile() {
    in_fabric("--profile connectx6", || {
        let (a, _b) = pair(QpType::Rc);
        refused(
            a.qp.post_send(&signaled(1, SEND), Payload::Inline(&[0; 2000])),
            Errno::ENOMEM,
            "inline",
        );
    });
}

#[test]
fn posts_need_the_right_state_and_are_flushed_in_the_error_state() {
    on_both_wires("", || {
        let end = End::new(QpType::Rc);
        let send = || end.qp.post_send(&signaled(1, SEND), Payload::Sges(&[]));
        refused(end.qp.post_recv(1, &[]), Errno::EINVAL, "RESET");
        refused(send(), Errno::EINVAL, "RESET");

        let (a, _b) = pair(QpType::Rc);
        a.qp.set_state(QpState::Err).unwrap();
        for wr_id in 0..100 {
            assert_eq!(a.run(SEND, &[]), WcStatus::WrFlushErr);
            a.receive_into(wr_id, 0..1);
            a.completes(wr_id, WcStatus::WrFlushErr);
        }
    });
}

#[test]
fn send_slots_come_back_only_when_a_completion_at_or_after_them_is_polled() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let depth = a.qp.caps().max_send_wr as usize;
        let post = |index: usize, signal| {
            let mut request = signaled(index as u64, write(b.region.remote(index)));
            request.flags.set(SendFlags::SIGNALED, signal);
            a.qp.post_send(&request, Payload::Inline(&[1]))
        };
        (0..depth).for_each(|index| post(index, index == 4).unwrap());
        wait_until("all have arrived", || {
            b.buffer.to_vec(depth - 1..depth) == [1]
        });
        refused(post(depth, true), Errno::ENOMEM, "polled");

        a.completes(4, WcStatus::Success);
        (0..5).for_each(|index| post(index, false).unwrap());
        refused(post(depth, true), Errno::ENOMEM, "polled");
    });
}

#[test]
fn a_batch_is_posted_whole_or_not_at_all() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let request = signaled(1, write(b.region.remote(0)));
        let mut batch = a.qp.start_batch();
        batch.push(&request, Payload::Inline(b"aborted")).unwrap();
        drop(batch);
        let mut batch = a.qp.start_batch();
        batch.push(&request, Payload::Inline(b"refused")).unwrap();
        batch
            .push(&request, Payload::Inline(&[0; 2000]))
            .unwrap_err();
        refused(batch.complete(), Errno::EINVAL, "inline");

        a.perform(write(b.region.remote(0)), &[]);
        assert_eq!(b.buffer.to_vec(0..7), [0; 7]);
    });
}

#[test]
fn destroying_or_resetting_a_qp_removes_its_completions_and_no_others() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let qps = [(); 3].map(|()| {
            let qp =
                a.pd.create_qp(&QpOptions::new(QpType::Ud, &a.cq, CAPS))
                    .unwrap();
            qp.bind_datagrams(QKEY).unwrap();
            qp
        });
        for wr_id in 0..2 {
            for qp in &qps {
                qp.post_recv(wr_id, &[]).unwrap();
                qp.set_state(QpState::Err).unwrap();
            }
        }
        qps[0].destroy().unwrap();
        qps[2].set_state(QpState::Reset).unwrap();
        for wr_id in 0..2 {
            assert_eq!(
                a.completes(wr_id, WcStatus::WrFlushErr).qp_num,
                qps[1].qp_num()
            );
        }
        assert_eq!(a.cq.poll_one(), Ok(None));

        // A QP that was reset with requests outstanding has all its slots again.
        (0..CAPS.max_send_wr).for_each(|_| a.post(1, SEND, &[]));
        [&a, &b]
            .iter()
            .for_each(|end| end.qp.set_state(QpState::Reset).unwrap());
        connect(&a.qp, &b.qp, |path| {
            (path.rq_psn, path.sq_psn) = (Psn::new(5000), Psn::new(5000))
        });
        (0..CAPS.max_send_wr).for_each(|_| a.post(2, write(b.region.remote(0)), &[]));
        (0..CAPS.max_send_wr).for_each(|_| _ = a.completes(2, WcStatus::Success));
    });
}

#[test]
fn a_refused_post_is_logged_with_its_reason() {
    let sandbox = Sandbox::new();
    sandbox.compile("interface", "");
    let quiet = sandbox.execute("env -u SOFTHCA_LOG softhca run --private -- interface lists");
    assert_eq!(quiet.success().stderr, "");
    let told = sandbox
        .execute("env SOFTHCA_LOG=info softhca run --private -- interface lists")
        .success();
    let lines = told
        .stderr
        .lines()
        .filter(|line| line.contains("was granted max_send_sge"));
    assert_eq!(lines.count(), 1, "{told}");
    told.says("ibv_post_send failed with EINVAL");
}
