//! Moves a test into a process whose libibverbs is softhca's.

use std::env;

use crate::{Fabric, softhca, started};

/// Holds the name of the test that a process was started for.
const VARIABLE: &str = "SOFTHCA_TESTKIT_TEST";

/// Shows that the harness found the test, and that it got as far as the end of `body`.
const PASSED: &str = "softhca-testkit: passed inside the fabric";

/// Runs the calling test again under `softhca run --private OPTIONS`, and calls `body` there.
///
/// Make this the whole of a test, under `cargo test` or nextest: what comes before it runs twice.
///
/// ```no_run
/// softhca_testkit::inside(&["--profile", "e810"], |fabric| {
///     let _fault = fabric.fault("fail=ENOMEM,verb=reg_mr");
///     // Call libibverbs, through any crate.
/// });
/// ```
#[track_caller]
pub fn inside(options: &[&str], body: impl FnOnce(&Fabric)) {
    let thread = std::thread::current();
    let test = thread
        .name()
        .expect("`inside` must be called on the test's own thread");
    if env::var(VARIABLE).is_ok_and(|name| name == test) {
        body(&Fabric::current());
        return println!("{PASSED}");
    }

    let mut run = softhca();
    run.args(["run", "--private"])
        .args(options)
        .arg("--")
        .env(VARIABLE, test);
    run.arg(env::current_exe().expect("the test binary has a path"));
    let output = started(
        run.args(["--exact", test, "--include-ignored", "--nocapture"])
            .output(),
    );
    let stdout = String::from_utf8_lossy(&output.stdout);
    print!("{stdout}");
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        output.status.success(),
        "the test failed inside its fabric: {}",
        output.status
    );
    assert!(
        stdout.contains(PASSED),
        "the test did not reach the end of its body inside the fabric"
    );
}
