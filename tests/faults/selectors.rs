//! Each selector picks what it says, and a seed picks the same every time.

use super::*;
use crate::harness::Sandbox;

/// Sends six messages over two UC connections under `drop,SELECTOR`, and returns the lost ones.
/// `{qp}` stands for the number of alice's second QP.
fn lost(fabric: &Fabric, selector: &str) -> Vec<u32> {
    let [alice, bob] = pair(fabric, QpType::Uc);
    let [alice2, bob2] = connect(
        [&alice, &bob].map(|end| End::new(&end.context, QpType::Uc)),
        |_| {},
    );
    let ends = [&alice, &bob, &alice2, &bob2];
    ends.iter().for_each(|end| end.expect(8));

    let fault = fabric.fault(&format!(
        "drop,{}",
        selector.replace("{qp}", &alice2.qp.qp_num().to_string())
    ));
    alice.send(1, 8);
    alice.send(2, 100);
    alice.post(
        3,
        Operation::Write {
            remote: bob.region.remote(0),
            imm: Some(3),
        },
        8,
    );
    bob.send(4, 8);
    alice2.send(5, 8);
    bob2.send(6, 8);
    let mut arrived = Vec::new();
    let mut wait_for = |end: &End, last: &dyn Fn(&Cqe) -> bool| loop {
        let cqe = end.succeeds();
        arrived.extend(cqe.opcode.is_receive().then_some(cqe.imm_or_key));
        if last(&cqe) {
            break;
        }
    };
    for (end, wr_id) in ends.into_iter().zip([3, 4, 5, 6]) {
        wait_for(end, &|cqe| !cqe.opcode.is_receive() && cqe.wr_id == wr_id);
    }
    drop(fault);
    ends.iter().for_each(|end| end.send(0, 8));
    for end in ends {
        wait_for(end, &|cqe| cqe.opcode.is_receive() && cqe.imm_or_key == 0);
    }
    Vec::from_iter((1..=6).filter(|message| !arrived.contains(message)))
}

#[test]
fn each_selector_picks_its_messages() {
    on_two_nodes("", |fabric| {
        for (selector, expected) in [
            // First, because the order counts all QPs of this process.
            ("qp_order=4,dir=rx", &[5][..]),
            ("node=1", &[1, 2, 3, 4, 5, 6]),
            ("node=1,dir=tx", &[4, 6]),
            ("node=1,dir=rx", &[1, 2, 3, 5]),
            ("label=al*,dir=tx", &[1, 2, 3, 5]),
            ("label=carol,optional", &[]),
            ("qp_type=uc", &[1, 2, 3, 4, 5, 6]),
            ("qp_type=rc|ud,optional", &[]),
            ("qp={qp},node=0", &[5, 6]),
            ("wr_id=2-4", &[2, 3, 4]),
            ("len=9-", &[2]),
            ("op=write", &[3]),
            ("op=uc_send_only_imm", &[1, 2, 4, 5, 6]),
            ("psn=1-2", &[2, 3]),
        ] {
            assert_eq!(lost(fabric, selector), expected, "{selector}");
        }
    });
}

#[test]
fn a_device_is_selected_by_name() {
    on_two_nodes(
        "--devices 2 --fault drop,device=softhca1 --timer-scale 0.02",
        |fabric| {
            for (device, expected) in [(0, WcStatus::Success), (1, WcStatus::RetryExcErr)] {
                let ends =
                    ["0", "1"].map(|node| End::new(&open(fabric, node, node, device), QpType::Rc));
                let [alice, bob] = connect(ends, |_| {});
                alice.write(&bob, 8);
                assert_eq!(alice.next().status, expected);
            }
        },
    );
}

#[test]
fn a_round_is_a_first_transmission_or_a_retry() {
    on_two_nodes("--timer-scale 0.1", |fabric| {
        let [alice, bob] = pair(fabric, QpType::Rc);
        let fault = fabric.fault("drop,op=write,round=0-2");
        alice.write(&bob, 8);
        alice.succeeds();
        assert_eq!(fault.hits(), 3);
        assert!(fabric.counters().retransmits >= 3);
    });
}

#[test]
fn a_cm_port_selects_one_connection_and_its_set_up() {
    let sandbox = Sandbox::new();
    let server = rping_server("-p $port -C 3");
    let script = format!(
        "for port in 7001 7002; do {server}; rping -c -a 127.0.0.1 -p $port -C 3 -v > $port; wait; done"
    );
    let faults = "--fault mark,name=req,op=cm_req,round=0,cm_port=7002 --fault corrupt,silent,op=rc_write,cm_port=7002";
    let outcome = sandbox
        .run(&format!("{faults} --seed 1 -- sh -c '{script}'"))
        .success();
    assert_eq!((hits(&outcome, "req"), hits(&outcome, "corrupt")), (1, 3));
    let [clean, damaged] = ["7001", "7002"].map(|port| std::fs::read(sandbox.path(port)).unwrap());
    assert!(clean.starts_with(b"ping data: rdma-ping-0") && clean != damaged);
}

#[test]
fn twenty_runs_of_one_seed_hit_the_same_first_transmissions() {
    let sandbox = Sandbox::new();
    sandbox.compile("stream", "");
    // The frame numbers, times and QP numbers differ; the program fixes the PSNs.
    let first_hits = |options: &str| {
        sandbox
            .run(&format!(
                "{options} --fault drop,op=request,p=0.05 --timer-scale 0.1 --capture c -- stream"
            ))
            .success();
        let ladder = sandbox
            .execute("softhca trace c --rows 100000")
            .success()
            .stdout;
        let first = ladder
            .lines()
            .filter(|line| line.contains("dropped by") && !line.contains("sent again"));
        let mut arrows = Vec::from_iter(first.map(|line| {
            line.split(['─', '✕'])
                .find(|part| part.contains("rc_"))
                .unwrap()
                .to_owned()
        }));
        arrows.sort();
        arrows
    };
    let expected = first_hits("--seed 7");
    assert!(expected.len() > 5, "{expected:?}");
    for run in 1..20 {
        assert_eq!(
            first_hits(&format!("--seed 7 {}", crate::harness::WIRES[run % 2])),
            expected
        );
    }
    assert_ne!(first_hits("--seed 8"), expected);
}
