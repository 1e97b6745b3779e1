//! Chosen statuses, and held completions.

use WcStatus::*;

use super::*;

#[test]
fn the_nth_request_fails_and_the_rest_flush() {
    on_two_nodes("", |fabric| {
        let [alice, bob] = pair(fabric, QpType::Rc);
        bob.expect(8);
        let _fault = fabric.fault("complete=loc_prot_err,wr=send,nth=3");
        alice.write(&bob, 8);
        (1..=5).for_each(|wr_id| alice.send(wr_id, 8));
        assert_eq!(alice.statuses(3), [Success; 3]);
        let failed = alice.next();
        assert_eq!((failed.wr_id, failed.status), (3, LocProtErr));
        assert_eq!(
            failed.vendor_err,
            Cause::InjectedStatus { status: LocProtErr }.code()
        );
        assert_eq!(alice.statuses(2), [WrFlushErr; 2]);

        assert_eq!(bob.statuses(2), [Success; 2]);
        assert!(bob.is_quiet());
        assert_eq!((alice.state(), bob.state()), (QpState::Err, QpState::Rts));
    });
}

#[test]
fn a_remote_error_breaks_the_peer_too() {
    on_two_nodes("", |fabric| {
        for (status, event) in [
            (RemAccessErr, EventType::QpAccessErr),
            (RemInvReqErr, EventType::QpReqErr),
            (RemOpErr, EventType::QpFatal),
        ] {
            let [alice, bob] = pair(fabric, QpType::Rc);
            bob.expect(1);
            let _fault = fabric.fault(&format!("complete={},wr=write", status.name()));
            alice.write(&bob, 8);
            assert_eq!(alice.next().status, status);
            assert_eq!(
                (bob.event(), bob.state(), bob.next().status),
                (event, QpState::Err, WrFlushErr)
            );
        }
    });
}

#[test]
fn applied_says_how_much_of_a_failed_request_took_effect() {
    on_two_nodes("", |fabric| {
        const LENGTH: usize = 8192;
        for status in ["retry_exc_err", "rem_access_err"] {
            for (applied, expected) in [("none", 0), ("partial", LENGTH / 2), ("all", LENGTH)] {
                for kind in ["write", "read"] {
                    let [alice, bob] = pair(fabric, QpType::Rc);
                    let (source, sink) = if kind == "write" {
                        (&alice, &bob)
                    } else {
                        (&bob, &alice)
                    };
                    source.buffer.write(0, &pattern(LENGTH, 0));
                    let rule = format!(
                        "complete={status},wr={kind},applied={applied},len={LENGTH},wr_id=0"
                    );
                    let _fault = fabric.fault(&rule);
                    match kind {
                        "write" => alice.write(&bob, LENGTH),
                        _ => alice.read(&bob, LENGTH),
                    }
                    assert_eq!(alice.next().status.name(), status, "{rule}");
                    let mut landed = pattern(expected, 0);
                    landed.resize(LENGTH, 0);
                    assert!(sink.buffer.to_vec(0..LENGTH) == landed, "{rule}");
                }
            }
        }
    });
}

#[test]
fn a_receive_can_fail_and_its_sender_learns_of_it() {
    on_two_nodes("", |fabric| {
        let [alice, bob] = pair(fabric, QpType::Rc);
        bob.expect(3);
        let _fault = fabric.fault("complete=loc_len_err,wr=recv,nth=2");
        (1..=2).for_each(|wr_id| alice.send(wr_id, 8));
        assert_eq!(bob.statuses(3), [Success, LocLenErr, WrFlushErr]);
        assert_eq!(alice.statuses(2), [Success, RemInvReqErr]);
    });
}

#[test]
fn held_completions_come_in_order_after_the_data() {
    once("", |fabric| {
        let [alice, bob] = pair(fabric, QpType::Rc);
        bob.expect(3);
        alice.buffer.write(0, b"early");
        let held = fabric.fault("hold-completions,wr=recv,nth=2");
        (1..=3).for_each(|wr_id| alice.send(wr_id, 5));
        assert_eq!(alice.statuses(3), [Success; 3]);
        assert_eq!(bob.succeeds().imm_or_key, 1);
        assert!(bob.is_quiet());
        assert_eq!(bob.buffer.to_vec(INBOX.start..INBOX.start + 5), b"early");

        held.release();
        assert_eq!([(); 2].map(|()| bob.succeeds().imm_or_key), [2, 3]);
    });
}

#[test]
fn a_hold_ends_with_its_time_and_a_reset_qp_takes_its_completions_along() {
    once("", |fabric| {
        let [alice, bob] = pair(fabric, QpType::Rc);
        let timed = fabric.fault("hold-completions,for=20ms");
        alice.write(&bob, 8);
        alice.succeeds();
        drop(timed);

        let held = fabric.fault("hold-completions");
        alice.write(&bob, 8);
        held.wait();
        alice.qp.set_state(QpState::Reset).unwrap();
        held.release();
        assert!(alice.is_quiet());
    });
}
