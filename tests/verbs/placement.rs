//! The order in which a reader on another thread sees a message's bytes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Instant;

use super::*;
use crate::harness::{in_fabric, on_both_wires};

const WORDS: usize = 1500;
const OPCODES: [WrOpcode; 3] = [WrOpcode::RdmaWrite, WrOpcode::Send, WrOpcode::RdmaRead];

/// Sends messages whose bytes all hold the message's number, while a reader looks at the byte
/// that `probe` chooses and then at all words before it. Returns whether it ever found one of
/// those behind, giving up when `enough` says so of the number of messages.
fn sees_tearing(
    opcode: WrOpcode,
    probe: fn(usize) -> usize,
    enough: impl Fn(usize) -> bool,
) -> bool {
    let (a, b) = pair(QpType::Rc);
    let (source, target) = if opcode == WrOpcode::RdmaRead {
        (&b, &a)
    } else {
        (&a, &b)
    };
    let words = &target.buffer.words()[..WORDS];
    let (done, torn) = (AtomicBool::new(false), AtomicBool::new(false));
    let mut messages = 0;
    while !enough(messages) && !torn.load(Relaxed) {
        // Numbers only go up while the reader runs, so a lower one is an older one.
        target.buffer.write(0, &[0; WORDS * 8]);
        done.store(false, Relaxed);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for look in (0..).take_while(|_| !done.load(Relaxed)) {
                    let at = probe(look);
                    let seen = words[at].load(Acquire).to_ne_bytes()[7];
                    let behind = |word: u64| word.to_ne_bytes().iter().any(|byte| *byte < seen);
                    if words[..at]
                        .iter()
                        .rev()
                        .any(|word| behind(word.load(Acquire)))
                    {
                        torn.store(true, Relaxed);
                    }
                }
            });
            for number in 1..=100 {
                source.buffer.write(0, &[number; WORDS * 8]);
                let (local, remote) = ([a.sge(0..WORDS * 8)], b.region.remote(0));
                match opcode {
                    WrOpcode::RdmaWrite => a.perform(write(remote), &local),
                    WrOpcode::RdmaRead => a.perform(read(remote), &local),
                    _ => {
                        b.receive_into(0, 0..WORDS * 8);
                        a.perform(SEND, &local);
                        b.completes(0, WcStatus::Success);
                    }
                }
                assert!(target.buffer.to_vec(0..WORDS * 8) == [number; WORDS * 8]);
            }
            done.store(true, Relaxed);
        });
        messages += 100;
    }
    torn.into_inner()
}

fn last(_: usize) -> usize {
    WORDS - 1
}

fn promises(end: &End) -> [bool; 3] {
    OPCODES.map(|opcode| end.qp.data_in_order(opcode, true))
}

#[test]
fn tail_last_shows_the_last_byte_last_and_promises_no_more() {
    on_both_wires("", || {
        assert_eq!(promises(&pair(QpType::Rc).0), [false; 3]);
        for opcode in OPCODES {
            assert!(
                !sees_tearing(opcode, last, |messages| messages >= 500),
                "{opcode}"
            );
        }
    });
}

#[test]
fn ordered_shows_every_byte_in_order() {
    on_both_wires("--placement ordered", || {
        for opcode in OPCODES {
            assert!(
                !sees_tearing(
                    opcode,
                    |look| look * 701 % WORDS,
                    |messages| messages >= 200
                ),
                "{opcode}"
            );
        }
    });
}

#[test]
fn scrambled_exposes_a_program_that_polls_the_last_byte() {
    on_both_wires("--placement scrambled", || {
        assert_eq!(promises(&pair(QpType::Rc).0), [false; 3]);
        let start = Instant::now();
        for opcode in OPCODES {
            assert!(
                sees_tearing(opcode, last, |_| start.elapsed() > TIME_LIMIT / 2),
                "{opcode}"
            );
        }
    });
}

#[test]
fn order_is_promised_in_rts_for_the_opcodes_that_the_qp_has() {
    in_fabric("--placement ordered", || {
        assert_eq!(promises(&End::new(QpType::Rc)), [false; 3]);
        assert_eq!(promises(&pair(QpType::Rc).0), [true; 3]);
        assert_eq!(promises(&pair(QpType::Uc).0), [true, true, false]);
        assert_eq!(promises(&End::datagram()), [false, true, false]);
    });
}

#[test]
fn the_c_query_knows_its_two_flags() {
    c_case("interface", "--placement ordered", "data_in_order");
}
