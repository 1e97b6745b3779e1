//! Each fault on packets, on both wires.

use std::time::{Duration, Instant};

use super::*;

/// Sends datagrams 1 to `count` under `rule`, and returns those that arrive, in their order.
fn datagrams(fabric: &Fabric, rule: &str, count: u32) -> Vec<u32> {
    let context = open(fabric, "0", "alice", 0);
    let [from, to] = [(); 2].map(|()| End::new(&context, QpType::Ud));
    [&from, &to]
        .iter()
        .for_each(|end| end.qp.bind_datagrams(7).unwrap());
    let ah = from.pd.create_ah(context.address().unwrap()).unwrap();
    let datagram = |number: u32| {
        signaled(
            0,
            Operation::SendDatagram {
                to: ah.to(to.qp.qp_num(), 7),
                imm: Some(number),
            },
        )
    };
    to.expect(256);

    let fault = fabric.fault(rule);
    let sges = [from.region.sge(0..64)];
    let all = |batch: &mut SendBatch| {
        (1..=count).try_for_each(|number| batch.push(&datagram(number), Payload::Sges(&sges)))
    };
    from.qp.post_sends(all).unwrap();
    from.statuses(count as usize);
    drop(fault);
    from.qp
        .post_send(&datagram(0), Payload::Sges(&sges))
        .unwrap();
    Vec::from_iter(
        (0..)
            .map(|_| to.succeeds().imm_or_key)
            .take_while(|&number| number != 0),
    )
}

#[test]
fn datagrams_show_each_action_and_trigger() {
    on_two_nodes("", |fabric| {
        for (rule, expected) in [
            ("drop,nth=2", &[1, 3, 4, 5, 6][..]),
            ("drop,nth=2,burst=3", &[1, 5, 6]),
            ("drop,every=3", &[1, 2, 4, 5]),
            ("drop,count=2", &[3, 4, 5, 6]),
            ("drop,p=1", &[]),
            ("drop,after=1min,optional", &[1, 2, 3, 4, 5, 6]),
            ("drop,for=1min,qp_type=ud", &[]),
            ("duplicate,nth=2", &[1, 2, 2, 3, 4, 5, 6]),
            ("reorder=2,nth=2", &[1, 3, 4, 2, 5, 6]),
            ("corrupt,nth=2-3", &[1, 4, 5, 6]),
            ("mark", &[1, 2, 3, 4, 5, 6]),
        ] {
            assert_eq!(datagrams(fabric, rule, 6), expected, "{rule}");
        }
        let _leader = fabric.fault("mark,name=third,nth=3");
        assert_eq!(
            datagrams(fabric, "drop,after=third,count=2", 6),
            [1, 2, 3, 6]
        );
    });
}

#[test]
fn silent_corruption_flips_one_bit_and_completes() {
    on_two_nodes("", |fabric| {
        let [alice, bob] = pair_with(fabric, QpType::Rc, never_time_out);
        let data = pattern(4000, 0);
        alice.buffer.write(0, &data);
        let _fault = fabric.fault("corrupt,silent,psn=2");
        alice.write(&bob, data.len());
        alice.succeeds();
        let arrived = bob.buffer.to_vec(0..data.len());
        let flipped = arrived.iter().zip(&data).map(|(a, b)| (a ^ b).count_ones());
        assert_eq!(flipped.sum::<u32>(), 1);
        assert_eq!(
            (&arrived[..2048], &arrived[3072..]),
            (&data[..2048], &data[3072..])
        );
        assert_eq!(alice.buffer.to_vec(0..data.len()), data);
    });
}

#[test]
fn delay_and_rate_take_at_least_their_time() {
    on_two_nodes("", |fabric| {
        for (rule, least) in [("delay=50ms,jitter=10ms", 80), ("rate=8mbit", 100)] {
            let [alice, bob] = pair_with(fabric, QpType::Rc, never_time_out);
            let data = pattern(100_000, 0);
            alice.buffer.write(0, &data);
            let (_fault, start) = (fabric.fault(rule), Instant::now());
            alice.write(&bob, data.len());
            alice.succeeds();
            assert!(start.elapsed() >= Duration::from_millis(least), "{rule}");
            assert!(bob.buffer.to_vec(0..data.len()) == data, "{rule}");
        }
        assert_eq!(fabric.counters().naks_sent, 0, "neither changes the order");
    });
}

#[test]
fn a_held_read_response_lands_late_in_recycled_memory() {
    on_two_nodes("", |fabric| {
        let [alice, bob] = pair_with(fabric, QpType::Rc, never_time_out);
        bob.buffer.write(0, b"late answer");
        let late = fabric.fault("hold,name=late,op=rc_read_response");
        alice.read(&bob, 11);
        late.wait();
        alice.buffer.write(0, b"another use");
        assert!(alice.is_quiet());

        late.release();
        alice.succeeds();
        assert_eq!(alice.buffer.to_vec(0..11), b"late answer");
    });
}

#[test]
fn a_one_way_partition_delivers_the_data_and_loses_the_ack() {
    on_two_nodes("--timer-scale 0.02", |fabric| {
        for (rule, expected) in [
            ("partition,between=1:0,one-way", b"data"),
            ("partition,between=1:0", &[0; 4]),
        ] {
            let [alice, bob] = pair(fabric, QpType::Rc);
            let _fault = fabric.fault(rule);
            alice.buffer.write(0, b"data");
            alice.write(&bob, 4);
            assert_eq!(alice.next().status, WcStatus::RetryExcErr, "{rule}");
            assert_eq!(bob.buffer.to_vec(0..4), expected, "{rule}");
        }
    });
}

#[test]
fn total_loss_exhausts_the_retries_in_the_implied_time_and_flushes() {
    on_two_nodes("--fault drop,p=1 --timer-scale 0.25", |fabric| {
        // Exponent 8 is raised to the profile's floor of 16.
        for (timeout, in_effect, retry_cnt) in [(8, 16, 3), (17, 17, 1)] {
            let [alice, _bob] = pair_with(fabric, QpType::Rc, |path| {
                (path.timeout, path.retry_cnt) = (timeout, retry_cnt)
            });
            let (before, start) = (fabric.counters().timeouts, Instant::now());
            alice.expect(1);
            (1..=3).for_each(|wr_id| alice.send(wr_id, 8));
            assert_eq!(alice.next().status, WcStatus::RetryExcErr);

            let tries = u32::from(retry_cnt) + 1;
            assert!(start.elapsed() >= Duration::from_nanos(4096 << in_effect) * tries / 4);
            // The count bounds the time from above without a stopwatch.
            assert!(
                (retry_cnt.into()..=tries.into()).contains(&(fabric.counters().timeouts - before))
            );
            assert_eq!(alice.statuses(3), [WcStatus::WrFlushErr; 3]);
            assert_eq!(alice.state(), QpState::Err);
        }
    });
}

#[test]
fn forced_naks_are_retried_or_fatal_as_their_kind_says() {
    on_two_nodes("", |fabric| {
        for (rule, rnr_retry, expected) in [
            ("rnr,count=3", 3, WcStatus::Success),
            ("rnr,count=3", 2, WcStatus::RnrRetryExcErr),
            ("nak=sequence,count=2", 0, WcStatus::Success),
            ("nak=invalid_request", 0, WcStatus::RemInvReqErr),
            (
                "nak=remote_access,op=send,psn=0,len=8,label=bob",
                0,
                WcStatus::RemAccessErr,
            ),
            ("nak=remote_operation", 0, WcStatus::RemOpErr),
        ] {
            let [alice, bob] = pair_with(fabric, QpType::Rc, |path| {
                (path.rnr_retry, path.timeout) = (rnr_retry, 0)
            });
            bob.expect(1);
            let _fault = fabric.fault(rule);
            alice.send(1, 8);
            assert_eq!(alice.next().status, expected, "{rule}");
            let fatal = !matches!(expected, WcStatus::Success | WcStatus::RnrRetryExcErr);
            assert_eq!(bob.state() == QpState::Err, fatal, "{rule}");
        }
        assert_eq!(fabric.counters().rnr_naks_sent, 6);
    });
}

#[test]
fn a_forced_nak_can_pick_a_packet_inside_a_message() {
    on_two_nodes("", |fabric| {
        let [alice, bob] = pair_with(fabric, QpType::Rc, never_time_out);
        let data = pattern(4000, 0);
        alice.buffer.write(0, &data);
        let fault = fabric.fault("nak=sequence,op=write_middle,psn=2,nth=1");
        alice.write(&bob, data.len());
        alice.succeeds();
        assert_eq!((fault.hits(), fabric.counters().retransmits), (1, 2));
        assert_eq!(bob.buffer.to_vec(0..data.len()), data);
    });
}

#[test]
fn memory_is_right_after_write_read_and_atomics_on_a_bad_link() {
    let faults = "--fault drop,p=0.05 --fault duplicate,p=0.05 --fault reorder,p=0.05 --fault corrupt,p=0.02";
    let outcomes = on_two_nodes(&format!("{faults} --seed 1 --timer-scale 0.1"), |fabric| {
        let [alice, bob] = pair(fabric, QpType::Rc);
        for (seed, length) in [1, 1023, 1024, 1025, 70_000, 300_001]
            .into_iter()
            .enumerate()
        {
            let [written, read] =
                [2 * seed as u8, 100 + 2 * seed as u8].map(|seed| pattern(length, seed));
            alice.buffer.write(0, &written);
            alice.write(&bob, length);
            alice.succeeds();
            assert!(bob.buffer.to_vec(0..length) == written, "WRITE of {length}");
            bob.buffer.write(0, &read);
            alice.read(&bob, length);
            alice.succeeds();
            assert!(alice.buffer.to_vec(0..length) == read, "READ of {length}");
        }

        let remote = bob.region.remote(0);
        bob.buffer.write(0, &[0; 8]);
        for count in 0..60u64 {
            let swap = Operation::CompareSwap {
                remote,
                compare: count,
                swap: count + 1,
            };
            alice.post(
                0,
                if count % 2 == 0 {
                    Operation::FetchAdd { remote, add: 1 }
                } else {
                    swap
                },
                8,
            );
            alice.succeeds();
            assert_eq!(alice.buffer.to_vec(0..8), count.to_ne_bytes());
        }
        assert_eq!(bob.buffer.to_vec(0..8), 60u64.to_ne_bytes());
    });
    for outcome in outcomes {
        assert!(
            outcome.counters().retransmits > 0 && hits(&outcome, "drop") > 10,
            "{outcome}"
        );
    }
}

#[test]
fn the_last_ack_is_lost_by_aim_and_not_by_chance() {
    on_two_nodes("--seed 1 --timer-scale 0.01", |fabric| {
        for (rule, status) in [
            ("drop,op=ack,p=0.999999", WcStatus::Success),
            ("corrupt,op=ack,p=0.999999", WcStatus::Success),
            ("drop,op=ack,psn=0", WcStatus::RetryExcErr),
        ] {
            let [alice, bob] = pair_with(fabric, QpType::Rc, |path| {
                // The sender must still be waiting when the receiver leaves.
                if status == WcStatus::Success {
                    never_time_out(path);
                }
            });
            let _fault = fabric.fault(rule);
            bob.expect(1);
            alice.send(0, 8);
            bob.succeeds();
            bob.qp.destroy().unwrap();
            assert_eq!(alice.next().status, status, "{rule}");
        }
    });
}
