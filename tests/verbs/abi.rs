//! The library as C programs and their tools see it.

use std::collections::BTreeSet;

use super::c_case;
use crate::harness::{Outcome, Sandbox};

#[test]
fn a_list_stops_at_the_bad_request_and_keeps_those_before() {
    c_case("interface", "", "lists");
}

#[test]
fn the_builders_and_the_extended_cq_move_the_same_bytes() {
    c_case("interface", "", "builders");
}

#[test]
fn a_stale_or_foreign_handle_gives_enoent() {
    c_case("interface", "", "handles");
}

#[test]
fn destroying_waits_for_events_to_be_acknowledged_and_says_so() {
    let sandbox = Sandbox::new();
    sandbox.compile("interface", "");
    let mut program = sandbox.start("--private -- sh -c 'interface acknowledgement 2>&1'");
    for verb in ["ibv_destroy_srq", "ibv_destroy_cq"] {
        program.wait_for(&format!("{verb} is waiting for 1 of the object's events"));
        program.send_line("");
    }
    program.finish().success();
}

#[test]
fn a_wait_for_events_can_be_interrupted_cancelled_or_made_not_to_block() {
    c_case("interface", "", "waiting");
}

#[test]
fn a_pending_cancellation_waits_until_the_verb_is_done() {
    c_case("interface", "", "cancellation");
}

#[test]
fn an_injected_failure_to_get_an_event_leaves_the_event() {
    c_case(
        "interface",
        "--fault fail=EINTR,verb=get_cq_event,nth=1",
        "failed_wait",
    );
}

#[test]
fn the_verbs_of_newer_releases_work() {
    c_case("interface", "", "newer");
}

#[test]
fn posting_and_polling_allocate_nothing() {
    c_case("allocations", "", "");
}

#[test]
fn posting_and_polling_make_no_system_call_while_the_daemon_is_awake() {
    let fabric = crate::harness::Fabric::new("");
    fabric.compile("system_calls", "");
    let mut program = fabric.start("-- sh -c 'system_calls || echo done, but killed'");
    program.wait_for("ready");
    fabric.daemon.stop();
    program.send_line("");
    assert_eq!(program.wait_for("done"), "");
    fabric.daemon.signal(rustix::process::Signal::CONT);
    program.finish().success();
}

#[test]
fn names_rates_and_conversions_are_those_of_the_stock_library() {
    let sandbox = Sandbox::new();
    sandbox.compile("conversions", "-ldl");
    let stock = sandbox
        .execute("conversions")
        .success()
        .says("remote access error");
    assert_eq!(
        sandbox.run("--private -- conversions").success().stdout,
        stock.stdout
    );
}

/// The dynamic symbols of our library or the stock one, as `name@version` or `name@@version`.
fn symbols(sandbox: &Sandbox, ours: bool, option: &str) -> BTreeSet<String> {
    let library = match ours {
        true => r#""$(softhca run --private -- printenv NCCL_IBVERBS_LIB)""#,
        false => r#""$(cc -print-file-name=libibverbs.so.1)""#,
    };
    let listing = sandbox
        .shell(&format!("nm -D --format=just-symbols {option} {library}"))
        .success();
    listing.stdout.lines().map(str::to_owned).collect()
}

#[test]
fn every_stock_symbol_is_exported_in_its_version_and_none_of_rusts() {
    let sandbox = Sandbox::new();
    let [ours, stock] = [true, false].map(|ours| symbols(&sandbox, ours, "--defined-only"));
    let unversioned = |symbol: &str| symbol.split('@').next().unwrap().to_owned();
    let private = stock
        .iter()
        .filter(|symbol| symbol.contains("@@IBVERBS_PRIVATE"));
    let public = stock.iter().filter(|symbol| symbol.contains("@@IBVERBS_1"));
    let mut needed = BTreeSet::from_iter(
        public
            .cloned()
            .chain(private.map(|symbol| unversioned(symbol))),
    );
    assert!(needed.len() > 140, "{needed:?}");
    let script = include_str!("../../crates/ibverbs/libibverbs.map");
    let names = BTreeSet::from_iter(ours.iter().map(|symbol| unversioned(symbol)));
    let listed = script
        .lines()
        .filter_map(|line| line.strip_prefix("\t\t")?.strip_suffix(';'));
    let absent =
        Vec::from_iter(listed.filter(|name| !name.contains('*') && !names.contains(*name)));
    assert_eq!(
        absent, [""; 0],
        "named by the version script and not defined"
    );
    needed.retain(|symbol| !ours.contains(symbol));
    assert_eq!(needed, BTreeSet::new(), "missing");

    // All else that is exported stands in for a function of the C library.
    let libc = sandbox.shell(r#"nm -D --format=just-symbols "$(cc -print-file-name=libc.so.6)""#);
    let libc = BTreeSet::from_iter(libc.success().stdout.lines().map(unversioned));
    let verbs = ["ibv_", "verbs_", "IBVERBS_", "ioctl"];
    let stray =
        |name: &&String| !libc.contains(*name) && !verbs.iter().any(|part| name.contains(part));
    assert_eq!(Vec::from_iter(names.iter().filter(stray)), [""; 0]);
}

/// Runs the correct program, and then the one with a planted bug.
fn watched(flags: &str, tool: &str, bug: &str) -> Outcome {
    let sandbox = Sandbox::new();
    sandbox.compile("watched", flags);
    let clean = sandbox
        .run(&format!("--private -- {tool} watched none"))
        .success();
    assert!(!clean.stderr.contains("=="), "{clean}");
    sandbox
        .run(&format!("--private -- {tool} watched {bug}"))
        .failure()
}

#[test]
fn address_sanitizer_finds_only_the_planted_bug() {
    watched("-fsanitize=address", "", "overflow").says("heap-buffer-overflow");
}

#[test]
fn thread_sanitizer_finds_only_the_planted_bug() {
    // Older runtimes cannot cope with the address randomisation of newer kernels.
    watched("-fsanitize=thread", "setarch -R", "race").says("data race");
}

#[test]
fn memcheck_finds_only_the_planted_bug() {
    watched(
        "",
        "valgrind -q --error-exitcode=1 --leak-check=full",
        "uninitialised",
    )
    .says("uninitialised value");
}
