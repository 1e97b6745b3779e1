//! Each fuzz target on its seeds, and on seeded damage to them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};
use softhca_fuzz::*;

const CASES: u32 = 1500;

fn holds(target: Target) {
    let seeds = (target.seeds)();
    // Many seeds are meant to be refused.
    let deep = seeds.iter().filter(|seed| (target.check)(seed)).count();
    assert!(
        5 * deep > seeds.len(),
        "only {deep} of {} seeds get anywhere",
        seeds.len()
    );

    let edits = vec(
        (any::<Index>(), prop_oneof![Just(1), Just(255), any::<u8>()]),
        1..4,
    );
    let inputs = (select(seeds.clone()), select(seeds), any::<Index>(), edits);
    let mut runner = TestRunner::new(ProptestConfig {
        rng_seed: RngSeed::Fixed(4791),
        failure_persistence: None,
        ..ProptestConfig::with_cases(CASES)
    });
    let result = runner.run(&inputs, |(mut input, other, cut, edits)| {
        // Half of the inputs go on with the end of another seed.
        input.extend(other.iter().skip(cut.index(2 * other.len())));
        for (at, step) in edits {
            let byte = at.get_mut(&mut input);
            *byte = byte.wrapping_add(step);
        }
        (target.check)(&input);
        Ok(())
    });
    result.unwrap();
}

#[test]
fn packets() {
    holds(PACKET);
}

#[test]
fn mads() {
    holds(MAD);
}

#[test]
fn wqes() {
    holds(WQE);
}

#[test]
fn control_messages() {
    holds(CONTROL);
}

#[test]
fn rules() {
    holds(RULE);
}

#[test]
fn rdma_cm_commands() {
    holds(UCMA);
}
