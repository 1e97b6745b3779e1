//! Unmodified programs under faults and under the ready scenarios.

use super::{hits, rping};
use crate::harness::{Fabric, Sandbox, WIRES, checkout, free_address};

const BAD_LINK: &str =
    "--fault drop,p=0.05 --fault duplicate,p=0.05 --fault reorder,p=0.05 --fault corrupt,p=0.02";

#[test]
fn pingpong_passes_on_a_bad_link() {
    for wire in WIRES {
        let fabric = Fabric::new(&format!("{wire} {BAD_LINK} --seed 1 --timer-scale 0.1"));
        let [server, client] = fabric.pair("ibv_rc_pingpong -g 0 -n 100 -c -p {port}", "127.0.0.1");
        assert!(server.counters().retransmits > 0 && client.counters().retransmits > 0);
        assert!(!server.stdout.contains("invalid data"), "{server}");
        let rules: Vec<softhca_fault::RuleStatus> =
            serde_json::from_str(&fabric.execute("softhca fault list --json").stdout).unwrap();
        assert!(
            rules.len() == 4 && rules.iter().all(|rule| rule.hits > 0),
            "{rules:?}"
        );
    }
}

#[test]
fn rping_verifies_its_data_on_a_bad_link() {
    for wire in WIRES {
        let outcome = Sandbox::new()
            .run(&format!(
                "{wire} {BAD_LINK} --seed 1 --timer-scale 0.1 -- {}",
                rping("-V -S 5000 -C 30")
            ))
            .success();
        assert!(
            outcome.counters().bytes_received >= 30 * 2 * 5000
                && !outcome.stderr.contains("mismatch"),
            "{outcome}"
        );
    }
}

#[test]
fn packets_from_another_daemon_meet_the_rules() {
    let [near, far] = [free_address(), free_address()];
    let server = Fabric::new(&format!(
        "--address {near} --fault drop,dir=rx,op=request,round=0,every=10 --fault corrupt,dir=rx,p=0.02 --timer-scale 0.1"
    ));
    let client = Fabric::new(&format!("--address {far} --timer-scale 0.1"));
    let program = "-- ibv_rc_pingpong -g 0 -n 100 -c -p {port}";
    let [_, sender] = server.serve(program, &client, &format!("{program} 127.0.0.1"));
    assert!(sender.counters().retransmits >= 40, "{sender}");
}

#[test]
fn a_correct_program_survives_the_scenarios() {
    let sandbox = Sandbox::new();
    for (scenario, rule) in [
        ("lossy-link", "loss"),
        ("flapping-port", "flap"),
        ("slow-receiver", "not-ready"),
    ] {
        sandbox.stage(&checkout(&format!("fixtures/scenarios/{scenario}.toml")));
        let outcome = sandbox
            .run(&format!(
                "--config {scenario}.toml --seed 1 --timer-scale 0.1 -- {}",
                rping("-V -S 5000 -C 20")
            ))
            .success();
        assert!(hits(&outcome, rule) > 0, "{outcome}");
    }
}
