//! Every byte arrives where it should, and no other byte changes.

use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::harness::on_both_wires;

/// `length` bytes in up to four pieces that are unaligned, apart, and not in ascending order.
fn pieces(length: usize, count: usize) -> Vec<Range<usize>> {
    let cuts: Vec<_> = (0..=count)
        .map(|cut| length * cut * cut / (count * count))
        .collect();
    let starts = [130_001, 3, 65_541, 190_007];
    let piece = |(start, cut): (usize, &[usize])| start..start + cut[1] - cut[0];
    starts.into_iter().zip(cuts.windows(2)).map(piece).collect()
}

fn sges(end: &End, pieces: &[Range<usize>]) -> Vec<Sge> {
    pieces.iter().map(|piece| end.sge(piece.clone())).collect()
}

/// Checks that `transfer` copies the bytes of `from` to `to`, and changes nothing else.
#[track_caller]
fn check(
    source: (&End, &[Range<usize>]),
    target: (&End, &[Range<usize>]),
    transfer: impl FnOnce(),
) {
    let ((source, from), (target, to)) = (source, target);
    let mut expected = target.contents();
    let mut to = to.iter().cloned().flatten();
    for piece in from {
        let bytes = pattern(piece.end ^ usize::from(expected[3]), piece.len());
        source.buffer.write(piece.start, &bytes);
        for byte in bytes {
            // The place holds anything but what is coming.
            let at = to.next().unwrap();
            target.buffer.write(at, &[!byte]);
            expected[at] = byte;
        }
    }
    transfer();
    let wrong = target
        .contents()
        .iter()
        .zip(&expected)
        .position(|(a, b)| a != b);
    assert_eq!(wrong, None, "from {from:?}");
}

fn transfers(qp_type: QpType, mtu: Mtu) {
    let (a, b) = pair_with(qp_type, |path| {
        path.path_mtu = Some(mtu);
        // The PSNs wrap on the way.
        (path.rq_psn, path.sq_psn) = (Psn::new(0xff_ffe0), Psn::new(0xff_ffe0));
    });
    let mtu = mtu.bytes() as usize;
    let sizes = [0, 1, 7, mtu - 1, mtu, mtu + 1, 2 * mtu, 3 * mtu + 5, 50_001];
    for (round, size) in sizes.into_iter().enumerate() {
        let (local, scattered) = (pieces(size, 1 + round % 4), pieces(size + 9, 4 - round % 3));
        let (flat, remote) = (
            std::slice::from_ref(&(13..13 + size)).to_vec(),
            b.region.remote(13),
        );
        let received = |opcode, imm: Option<u32>| {
            let cqe = b.completes(7, WcStatus::Success);
            assert_eq!((cqe.opcode, cqe.byte_len), (opcode, size as u32));
            assert_eq!(
                cqe.flags
                    .contains(WcFlags::WITH_IMM)
                    .then_some(cqe.imm_or_key),
                imm
            );
        };
        for imm in [None, Some(0x0102_0304)] {
            check((&a, &local), (&b, &scattered), || {
                b.qp.post_recv(7, &sges(&b, &scattered)).unwrap();
                a.perform(Operation::Send { imm }, &sges(&a, &local));
                received(WcOpcode::Recv, imm);
            });
            check((&a, &local), (&b, &flat), || {
                b.qp.post_recv(7, &[]).unwrap();
                a.perform(Operation::Write { remote, imm }, &sges(&a, &local));
                if imm.is_some() {
                    return received(WcOpcode::RecvRdmaWithImm, imm);
                }
                // On UC, only a later message shows that the WRITE has arrived.
                a.perform(SEND, &[]);
                b.completes(7, WcStatus::Success);
            });
        }
        if qp_type == QpType::Rc {
            check((&b, &flat), (&a, &local), || {
                a.perform(read(remote), &sges(&a, &local))
            });
        }
    }
}

#[test]
fn rc_at_every_mtu() {
    let outcomes = on_both_wires("", || {
        Mtu::ALL.iter().for_each(|mtu| transfers(QpType::Rc, *mtu))
    });
    let [memory, udp] = outcomes.map(|outcome| outcome.counters());
    assert!(memory.packets_sent > 0 && memory.udp_packets_sent == 0);
    assert_eq!(udp.udp_packets_sent, udp.packets_sent);
}

#[test]
fn uc_at_every_mtu() {
    on_both_wires("", || {
        Mtu::ALL.iter().for_each(|mtu| transfers(QpType::Uc, *mtu))
    });
}

#[test]
fn with_ordered_placement() {
    on_both_wires("--placement ordered", || {
        transfers(QpType::Rc, Mtu::Mtu1024)
    });
}

#[test]
fn with_scrambled_placement() {
    on_both_wires("--placement scrambled", || {
        transfers(QpType::Rc, Mtu::Mtu1024)
    });
}

#[test]
fn with_small_sends_delivered_in_the_cqe() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "scatter.toml",
        "extends = \"default\"\nscatter_to_cqe = true\n",
    );
    sandbox.compile("interface", "");
    for wire in WIRES {
        sandbox
            .run(&format!(
                "{wire} --profile ./scatter.toml -- interface scatter"
            ))
            .success();
    }
}

#[test]
fn inline_data_is_copied_at_the_post_and_needs_no_key() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        for length in 0..=a.qp.caps().max_inline_data as usize {
            let mut bytes = pattern(length, length);
            let gathered = bytes.chunks(5);
            a.qp.post_sends(|batch| batch.push_gathered(&signaled(1, SEND), gathered))
                .unwrap();
            // The message cannot have been taken yet: there is no receive.
            bytes.fill(0);
            b.receive_into(2, 0..1024);
            assert_eq!(b.completes(2, WcStatus::Success).byte_len as usize, length);
            assert_eq!(b.buffer.to_vec(0..length), pattern(length, length));
            a.completes(1, WcStatus::Success);
        }
    });
}

#[test]
fn atomics_return_the_old_value_and_change_only_their_word() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let (remote, result) = (b.region.remote(8), [a.sge(16..24)]);
        let words = || {
            (
                a.buffer.words()[2].load(Relaxed),
                b.buffer.words()[1].load(Relaxed),
            )
        };
        b.buffer.words()[1].store(u64::MAX - 1, Relaxed);

        a.perform(Operation::FetchAdd { remote, add: 7 }, &result);
        assert_eq!(words(), (u64::MAX - 1, 5));
        a.perform(
            Operation::CompareSwap {
                remote,
                compare: 4,
                swap: 9,
            },
            &result,
        );
        assert_eq!(words(), (5, 5));
        a.perform(
            Operation::CompareSwap {
                remote,
                compare: 5,
                swap: 1 << 60,
            },
            &result,
        );
        assert_eq!(words(), (5, 1 << 60));

        let atomic_write = signaled(1, Operation::AtomicWrite { remote });
        a.qp.post_send(&atomic_write, Payload::Inline(b"8 bytes!"))
            .unwrap();
        assert_eq!(
            a.completes(1, WcStatus::Success).opcode,
            WcOpcode::AtomicWrite
        );
        assert_eq!(
            b.buffer.to_vec(0..24),
            b"\0\0\0\0\0\0\0\08 bytes!\0\0\0\0\0\0\0\0"
        );
    });
}

#[test]
fn atomics_from_many_qps_and_threads_lose_no_update() {
    on_both_wires("", || {
        let target = End::new(QpType::Rc);
        let add = Operation::FetchAdd {
            remote: target.region.remote(0),
            add: 1,
        };
        let count = || {
            let end = End::new(QpType::Rc);
            let peer = target
                .pd
                .create_qp(&QpOptions::new(QpType::Rc, &target.cq, CAPS))
                .unwrap();
            connect(&end.qp, &peer, |_| {});
            (0..30).for_each(|slot| end.post(0, add, &[end.sge(slot * 8..slot * 8 + 8)]));
            (0..30).for_each(|_| _ = end.completes(0, WcStatus::Success));
            Vec::from_iter(
                end.buffer.words()[..30]
                    .iter()
                    .map(|word| word.load(Relaxed)),
            )
        };
        let mut seen = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(count))
                .map(|thread| thread.join().unwrap())
                .concat()
        });
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..120));
    });
}

#[test]
fn a_fence_holds_a_request_until_the_read_before_it_is_done() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        for round in 0..20 {
            let (bytes, local) = (pattern(round, 100_000), [a.sge(0..100_000)]);
            b.buffer.write(0, &bytes);
            let mut fenced = signaled(2, write(b.region.remote(100_000)));
            fenced.flags |= SendFlags::FENCE;
            let mut batch = a.qp.start_batch();
            batch
                .push(
                    &signaled(1, read(b.region.remote(0))),
                    Payload::Sges(&local),
                )
                .unwrap();
            batch.push(&fenced, Payload::Sges(&local)).unwrap();
            batch.complete().unwrap();
            a.completes(1, WcStatus::Success);
            a.completes(2, WcStatus::Success);
            assert!(b.buffer.to_vec(100_000..200_000) == bytes);
        }
    });
}

#[test]
fn flush_needs_its_right_and_follows_the_writes_before_it() {
    on_both_wires("", || {
        let rights = Access::REMOTE | Access::FLUSH_GLOBAL;
        let (a, b) = pair_with(QpType::Rc, |path| path.access = rights);
        let region =
            b.pd.register(&b.buffer, Access::LOCAL_WRITE | rights)
                .unwrap();
        let flush = |remote| Operation::Flush {
            remote,
            length: 9000,
            placement: 1,
            selectivity: 0,
        };
        a.buffer.write(0, &pattern(1, 9000));
        let unsignaled = SendRequest {
            flags: SendFlags::empty(),
            ..signaled(1, write(region.remote(0)))
        };
        a.qp.post_send(&unsignaled, Payload::Sges(&[a.sge(0..9000)]))
            .unwrap();
        a.perform(flush(region.remote(0)), &[]);
        assert_eq!(b.buffer.to_vec(0..9000), pattern(1, 9000));
        assert_eq!(
            a.run(flush(b.region.remote(0)), &[]),
            WcStatus::RemAccessErr
        );
    });
}

#[test]
fn a_message_may_have_2_gib_and_no_more() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let nulls = [&a, &b].map(|end| end.pd.alloc_null_region().unwrap());
        let bulk = (2 << 30) - 100;
        a.buffer.write(0, &pattern(1, 100));
        b.qp.post_recv(1, &[nulls[1].sge(0..bulk), b.sge(0..100)])
            .unwrap();
        a.perform(SEND, &[nulls[0].sge(0..bulk), a.sge(0..100)]);
        assert_eq!(b.completes(1, WcStatus::Success).byte_len, 2 << 30);
        assert_eq!(b.buffer.to_vec(0..100), pattern(1, 100));
        assert_eq!(
            a.run(SEND, &[nulls[0].sge(0..bulk), a.sge(0..101)]),
            WcStatus::LocLenErr
        );
    });
}
