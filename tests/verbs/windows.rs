//! Memory windows.

use super::*;
use crate::harness::on_both_wires;

/// A pair, and a region of the second end that gives the peer no rights of its own.
fn setup() -> (End, End, Region) {
    let (a, b) = pair(QpType::Rc);
    a.buffer.write(0, &pattern(1, 200));
    let region =
        b.pd.register(&b.buffer, Access::LOCAL_WRITE | Access::MW_BIND)
            .unwrap();
    (a, b, region)
}

/// Binds a new window to bytes 100..200.
fn bound(b: &End, region: &Region, mw_type: MwType, access: Access) -> (Window, Remote) {
    let window = b.pd.alloc_window(mw_type).unwrap();
    let rkey = window.first_key().rotated();
    b.perform(
        Operation::Bind(window.bind(rkey, BindInfo::new(region, 100..200, access))),
        &[],
    );
    (
        window,
        Remote {
            rkey,
            ..region.remote(100)
        },
    )
}

#[test]
fn a_window_gives_its_own_rights_to_exactly_its_own_bytes() {
    on_both_wires("", || {
        for mw_type in MwType::ALL {
            let (a, b, region) = setup();
            let (window, remote) = bound(&b, &region, *mw_type, Access::REMOTE_WRITE);
            a.perform(write(remote), &[a.sge(0..100)]);
            assert_eq!(
                a.run(write(remote), &[a.sge(99..200)]),
                WcStatus::RemAccessErr
            );
            assert_eq!(
                b.buffer.to_vec(100..201),
                [pattern(1, 100), vec![0]].concat()
            );

            assert_eq!(region.destroy().unwrap_err().errno, Errno::EBUSY);
            window.destroy().unwrap();
            region.destroy().unwrap();

            let (a, b, region) = setup();
            let (_window, remote) = bound(&b, &region, *mw_type, Access::REMOTE_WRITE);
            assert_eq!(a.run(read(remote), &[a.sge(0..1)]), WcStatus::RemAccessErr);
        }
    });
}

#[test]
fn binding_a_type_1_window_again_retires_its_old_key() {
    on_both_wires("", || {
        let (a, b, region) = setup();
        let (window, old) = bound(&b, &region, MwType::Type1, Access::REMOTE_WRITE);
        let rkey = old.rkey.rotated();
        let bind = window.bind(rkey, BindInfo::new(&region, 100..200, Access::REMOTE_WRITE));
        b.qp.bind_window(1, SendFlags::SIGNALED, bind).unwrap();
        b.completes(1, WcStatus::Success);
        a.perform(write(Remote { rkey, ..old }), &[a.sge(0..1)]);
        assert_eq!(a.run(write(old), &[a.sge(0..1)]), WcStatus::RemAccessErr);
    });
}

#[test]
fn a_zero_based_window_is_addressed_by_offset() {
    on_both_wires("", || {
        let (a, b, region) = setup();
        let (_window, remote) = bound(
            &b,
            &region,
            MwType::Type2,
            Access::REMOTE_WRITE | Access::ZERO_BASED,
        );
        a.perform(write(Remote { addr: 10, ..remote }), &[a.sge(0..5)]);
        assert_eq!(b.buffer.to_vec(110..115), pattern(1, 5));
    });
}

#[test]
fn a_type_2_window_is_invalidated_locally_or_by_a_send() {
    on_both_wires("", || {
        for by_send in [false, true] {
            let (a, b, region) = setup();
            let (_window, remote @ Remote { rkey, .. }) =
                bound(&b, &region, MwType::Type2, Access::REMOTE_WRITE);
            if by_send {
                b.receive_into(1, 0..8);
                a.perform(Operation::SendWithInvalidate { rkey }, &[]);
                let cqe = b.completes(1, WcStatus::Success);
                assert_eq!(
                    (cqe.flags - WcFlags::GRH, cqe.imm_or_key),
                    (WcFlags::WITH_INV, rkey.0)
                );
            } else {
                b.perform(Operation::LocalInvalidate { rkey }, &[]);
            }
            region.destroy().unwrap();
            assert_eq!(a.run(write(remote), &[a.sge(0..1)]), WcStatus::RemAccessErr);
        }
    });
}

#[test]
fn a_bind_takes_effect_before_the_send_that_announces_its_key() {
    on_both_wires("", || {
        let (a, b, region) = setup();
        let window = b.pd.alloc_window(MwType::Type2).unwrap();
        let mut rkey = window.first_key();
        for _ in 0..300 {
            rkey = rkey.rotated();
            a.receive_into(1, 300..308);
            b.receive_into(4, 0..8);
            let info = BindInfo::new(&region, 100..200, Access::REMOTE_WRITE);
            b.post(2, Operation::Bind(window.bind(rkey, info)), &[]);
            b.post(3, Operation::Send { imm: Some(rkey.0) }, &[]);
            let rkey = Key(a.completes(1, WcStatus::Success).imm_or_key);
            a.perform(
                write(Remote {
                    rkey,
                    ..region.remote(100)
                }),
                &[a.sge(0..1)],
            );
            (2..4).for_each(|wr_id| _ = b.completes(wr_id, WcStatus::Success));
            a.perform(Operation::SendWithInvalidate { rkey }, &[]);
            b.completes(4, WcStatus::Success);
        }
    });
}

#[test]
fn a_bad_bind_is_an_error_completion() {
    on_both_wires("", || {
        let bindable = Access::LOCAL_WRITE | Access::MW_BIND;
        for (rights, range) in [
            (Access::LOCAL_WRITE, 0..8),
            (Access::MW_BIND, 0..8),
            (bindable, 1..End::BYTES + 1),
        ] {
            let (_a, b) = pair(QpType::Rc);
            let region = b.pd.register(&b.buffer, rights).unwrap();
            let window = b.pd.alloc_window(MwType::Type2).unwrap();
            let bind = window.bind(
                window.first_key(),
                BindInfo::new(&region, range, Access::REMOTE_WRITE),
            );
            assert_eq!(b.run(Operation::Bind(bind), &[]), WcStatus::MwBindErr);
            assert_eq!(b.state(), QpState::Err);
        }
    });
}
