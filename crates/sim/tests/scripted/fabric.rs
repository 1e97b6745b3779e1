//! What holds between the parts of a fabric.

use std::time::Duration;

use softhca_control::{Report, Request};
use softhca_fabric::Output;
use softhca_queue::Operation;
use softhca_sim::{Sim, config};
use softhca_types::{FabricConfig, Placement, QpState, WcStatus};

use crate::pair::{BUFFER, open, pair};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_rescued_ack_is_captured_and_counted() {
    let mut sim = Sim::new(config(2, 1));
    let run = sim.start_run();
    let clients = [0, 1].map(|node| open(&mut sim, node, Some(run)));
    let [mut alice, bob] = pair(&mut sim, clients.each_ref(), |_| {});
    sim.start_capture();
    sim.add_rule("drop,op=ack,p=0.999999");
    alice.write(&mut sim, &bob, 8);
    sim.work();
    assert_eq!(alice.status(), None);
    bob.qp.destroy(&mut sim).unwrap();
    sim.work();
    assert_eq!(alice.status(), Some(WcStatus::Success));

    let comments = Vec::from_iter(sim.outputs.iter().filter_map(|output| match output {
        Output::Captured(_, captured) => match &**captured {
            softhca_fabric::Captured::Packet { comment, .. } => {
                Some(comment.clone().unwrap_or_default())
            }
            softhca_fabric::Captured::Note(_) => None,
        },
        _ => None,
    }));
    assert_eq!(
        comments,
        [
            "",
            "dropped by drop,op=ack,p=0.999999",
            "sent again, as the last ACK of a destroyed QP"
        ]
    );
    let report: Report = sim.request(Request::Report { run }).unwrap();
    let rules: Vec<softhca_fault::RuleStatus> = sim.request(Request::FaultList).unwrap();
    assert_eq!(
        (
            report.counters.packets_sent,
            rules[0].hits,
            rules[0].rescued_acks
        ),
        (3, 1, 1)
    );
}

#[test]
fn a_verb_lets_its_qp_go_before_sixty_four_busy_ones() {
    let mut sim = Sim::new(config(2, 1));
    let clients = [0, 1].map(|node| open(&mut sim, node, None));
    let mut pairs = Vec::from_iter((0..65).map(|_| pair(&mut sim, clients.each_ref(), |_| {})));
    let [last, peer] = pairs.pop().unwrap();
    pairs
        .iter()
        .for_each(|[from, to]| from.write(&mut sim, to, BUFFER));
    sim.memory.at(last.buffer, 5).copy_from_slice(b"first");
    last.write(&mut sim, &peer, 5);
    last.qp.move_to(&mut sim, QpState::Err).unwrap();
    sim.work();
    assert_eq!(sim.memory.at(peer.buffer, 5), b"first");
}

#[test]
fn a_rule_is_not_blamed_for_a_qp_of_the_same_number_on_another_device() {
    let mut config = config(2, 1);
    config.devices[1].config.guid = config.devices[0].guid;
    let mut sim = Sim::new(config);
    let run = sim.start_run();
    let clients = [open(&mut sim, 0, None), open(&mut sim, 1, Some(run))];
    let [[mut hit, its_peer], [mut other, gone]] = clients
        .each_ref()
        .map(|client| pair(&mut sim, [client; 2], |_| {}));
    assert_eq!(hit.qp.qpn(), other.qp.qpn());
    sim.add_rule("drop,node=0");
    gone.qp.move_to(&mut sim, QpState::Reset).unwrap();
    other.write(&mut sim, &gone, 8);
    hit.write(&mut sim, &its_peer, 8);
    sim.run_for(10 * SECOND);
    assert_eq!(
        [hit.status(), other.status()],
        [Some(WcStatus::RetryExcErr); 2]
    );
    let reasons = sim
        .request::<Report>(Request::Report { run })
        .unwrap()
        .reasons;
    assert!(
        !reasons.is_empty()
            && reasons
                .iter()
                .all(|reason| !reason.text.contains("injected")),
        "{reasons:?}"
    );
}

#[test]
fn a_scrambled_message_pauses_only_itself() {
    let mut sim = Sim::new(FabricConfig {
        placement: Placement::Scrambled,
        ..config(2, 1)
    });
    let clients = [0, 1].map(|node| open(&mut sim, node, None));
    let [[mut long, target], [mut other, word]] =
        [(); 2].map(|()| pair(&mut sim, clients.each_ref(), |_| {}));
    sim.memory.at(long.buffer, 100).fill(1);
    long.write(&mut sim, &target, 100);
    other.post(
        &mut sim,
        Operation::Write {
            remote: word.remote(),
            imm: None,
        },
        1,
    );
    sim.run_for(Duration::ZERO);
    assert_eq!(
        [long.status(), other.status()],
        [None, Some(WcStatus::Success)]
    );
    assert_eq!(sim.memory.at(target.buffer + 98, 2), [0, 1]);
    sim.run_for(SECOND);
    assert_eq!(
        (long.status(), &*sim.memory.at(target.buffer, 100)),
        (Some(WcStatus::Success), &[1; 100][..])
    );
}
