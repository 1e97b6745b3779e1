//! rdma-core's own test suite, as Debian ships it.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::{Sandbox, checkout};

/// Debian compresses the longer files. They are otherwise run as they are.
const UNPACK: &str = "cp -R /usr/share/doc/rdma-core/tests . && gunzip tests/*.gz";

fn suite(wire: &str) {
    let sandbox = Sandbox::new();
    sandbox.shell(UNPACK).success();
    sandbox.stage(&checkout("tests/pyverbs_suite.py"));
    let run = sandbox
        .run(&format!(
            "--wire {wire} -- /usr/bin/python3 pyverbs_suite.py"
        ))
        .success();
    let with = |outcome| {
        BTreeSet::from_iter(
            run.stdout
                .lines()
                .filter_map(|line| line.strip_prefix(outcome)),
        )
    };
    let (passed, skipped) = (with("pass "), with("skip "));
    assert!(passed.len() >= 125, "{run}");
    assert!(run.counters().bytes_sent > 0);

    let page = fs::read_to_string(checkout("docs/compatibility.md")).unwrap();
    let unlisted = skipped.into_iter().filter(|test| {
        let [class, name] = [0, 1].map(|part| test.split(['.', ' ']).nth(part).unwrap());
        !page.contains(&format!("`{name}`")) && !page.contains(&format!("`{class}`"))
    });
    assert_eq!(
        Vec::from_iter(unlisted),
        [""; 0],
        "skipped, and not in docs/compatibility.md"
    );
}

#[test]
fn in_memory() {
    suite("auto");
}

#[test]
fn over_udp() {
    suite("udp");
}
