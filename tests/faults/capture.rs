//! `--capture`, read by tshark and by `softhca trace`.

use super::rping;
use crate::harness::{Fabric, Sandbox, WIRES, free_address};

const TWO_PINGS: &str = "-S 10000 -C 2";

/// One field of each frame that matches a display filter.
fn tshark(sandbox: &Sandbox, filter: &str, field: &str) -> Vec<String> {
    let command = format!(
        "tshark -r c.pcapng --disable-protocol rpcordma -Y '{filter}' -T fields -e {field}"
    );
    Vec::from_iter(
        sandbox
            .execute(&command)
            .success()
            .stdout
            .lines()
            .map(String::from),
    )
}

#[test]
fn tshark_decodes_every_packet_and_shows_what_faults_did() {
    for wire in WIRES {
        let sandbox = Sandbox::new();
        let faults = "--fault drop,op=rc_write_middle,nth=1 --fault corrupt,op=rc_write_last,round=0,nth=2 --fault delay=1ms,op=cm_rep,round=0";
        let run = sandbox
            .run(&format!(
                "{wire} {faults} --seed 1 --timer-scale 0.1 --capture c.pcapng -- {}",
                rping(TWO_PINGS)
            ))
            .success();
        let info = tshark(
            &sandbox,
            "udp.dstport == 4791 && infiniband && !_ws.malformed",
            "_ws.col.Info",
        );
        assert_eq!(info.len(), tshark(&sandbox, "frame", "frame.number").len());
        assert!(info.len() as u64 >= run.counters().packets_sent);
        for message in [
            "ConnectRequest",
            "ConnectReply",
            "ReadyToUse",
            "RDMA Read Response",
            "DisconnectRequest",
        ] {
            assert!(
                info.iter().any(|line| line.contains(message)),
                "{message}: {info:#?}"
            );
        }
        assert_eq!(
            tshark(&sandbox, "frame.comment", "frame.comment"),
            [
                "delayed by delay=1ms,op=cm_rep,round=0",
                "dropped by drop,op=rc_write_middle,nth=1",
                "corrupted by corrupt,op=rc_write_last,round=0,nth=2"
            ]
        );

        let ladder = sandbox
            .execute("softhca trace c.pcapng")
            .success()
            .says("NAK (PSN sequence error)")
            .says("2 dropped");
        assert_eq!(ladder.stdout.matches("bad ICRC").count(), 1, "{ladder}");
        assert!(!ladder.stdout.contains('\x1b'));
    }
}

#[test]
fn a_full_disk_stops_the_capture_and_not_the_device() {
    let outcome = Sandbox::new()
        .run(&format!("--capture /dev/full -- {}", rping(TWO_PINGS)))
        .success();
    outcome
        .says("the capture /dev/full is incomplete")
        .says("No space left on device");
    Sandbox::new()
        .run("--capture no/such/place -- true")
        .exits_with(125)
        .says("cannot create the capture");
}

#[test]
fn on_a_shared_fabric_a_capture_holds_only_its_own_runs_packets() {
    let sandbox = Sandbox::new();
    let mut captured = sandbox.start_under(
        "env SOFTHCA_LOG=info",
        "--fabric lab --capture c.pcapng -- sh -c 'echo ready; read -r line; rping -s -S 64 -C 1'",
    );
    captured.wait_for("ready");
    sandbox
        .run(&format!("--fabric lab -- {}", rping(TWO_PINGS)))
        .success();
    captured.send_line("");
    // A request that came before the server listened would be nobody's, and so not captured.
    captured.wait_for_log("is listening on");
    sandbox
        .run("--fabric lab -- rping -c -a 127.0.0.1 -S 64 -C 1")
        .success();
    captured.finish().success();
    let ladder = sandbox
        .execute("softhca trace c.pcapng")
        .says("CM REQ")
        .says("rc_read_request")
        .says("rc_read_response_only");
    assert!(!ladder.stdout.contains("rc_write_first"), "{ladder}");
}

#[test]
fn a_daemons_capture_has_both_directions_between_hosts() {
    let [near, far] = [free_address(), free_address()];
    let server = Fabric::new(&format!("--address {near} --capture c.pcapng"));
    let client = Fabric::new(&format!("--address {far}"));
    let program = "-- ibv_rc_pingpong -g 0 -s 8 -n 5 -p {port}";
    server.serve(program, &client, &format!("{program} 127.0.0.1"));
    crate::harness::wait_until("the capture is written", || {
        server
            .execute("softhca trace c.pcapng")
            .stdout
            .matches("rc_send_only")
            .count()
            >= 10
    });
    let ladder = server
        .execute("softhca trace c.pcapng")
        .says(&format!("{near} QP"))
        .says(&format!("{far} QP"));
    ladder.says("0 dropped");
}

#[test]
fn the_page_never_replaces_the_capture() {
    let sandbox = Sandbox::new();
    sandbox.run("--capture c.pcapng -- true").success();
    sandbox
        .execute("softhca trace c.pcapng --html ./c.pcapng")
        .exits_with(125);
    sandbox
        .execute("softhca trace c.pcapng --html c.html")
        .success();
    sandbox
        .execute("softhca trace c.html")
        .exits_with(125)
        .says("not a pcap or pcapng file");
}
