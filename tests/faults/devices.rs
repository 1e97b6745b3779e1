//! Ports, QPs, CQs and devices that break.

use EventType::*;

use super::*;

fn port_state(end: &End) -> PortState {
    end.context.query_port(PORT).unwrap().state
}

#[test]
fn traffic_waits_while_the_port_is_down() {
    on_two_nodes("", |fabric| {
        let [alice, bob] = pair(fabric, QpType::Rc);
        let down = fabric.fault("port-down,node=1");
        assert_eq!(
            (bob.event(), port_state(&bob), port_state(&alice)),
            (PortErr, PortState::Down, PortState::Active)
        );
        alice.write(&bob, 8);
        assert!(alice.is_quiet());
        drop(down);
        assert_eq!(bob.event(), PortActive);
        alice.succeeds();
    });
}

#[test]
fn a_flap_can_move_the_gids() {
    once("", |fabric| {
        let [alice, bob] = pair(fabric, QpType::Rc);
        let gid = |index| alice.context.query_gid(PORT, index).unwrap();
        let first = gid(0);
        let _flap =
            fabric.fault("port-down,node=0,device=softhca0,after=5ms,for=5ms,renumber-gids");
        assert_eq!(
            port_state(&alice),
            PortState::Active,
            "`after` counts from the first packet"
        );
        alice.write(&bob, 8);
        assert_eq!(
            [(); 3].map(|()| alice.event()),
            [PortErr, GidChange, PortActive]
        );
        assert_eq!((gid(0), gid(1)), (None, first));
    });
}

#[test]
fn a_port_flaps_as_often_as_it_is_told_and_two_rules_both_hold_it() {
    once("", |fabric| {
        let [alice, _bob] = pair(fabric, QpType::Rc);
        let flaps = fabric.fault("port-down,node=0,every=10ms,for=2ms,count=2");
        assert_eq!(
            [(); 4].map(|()| alice.event()),
            [PortErr, PortActive, PortErr, PortActive]
        );
        assert_eq!(flaps.hits(), 2);

        let [first, second] = [(); 2].map(|()| fabric.fault("port-down,node=0"));
        drop(first);
        assert_eq!(port_state(&alice), PortState::Down);
        drop(second);
        assert_eq!(port_state(&alice), PortState::Active);
    });
}

#[test]
fn a_qp_or_its_cq_fails_and_the_others_go_on() {
    once("", |fabric| {
        for (rule, events) in [
            ("event=qp_fatal", &[QpFatal][..]),
            ("event=cq_err", &[CqErr, QpFatal]),
        ] {
            let [alice, bob] = pair(fabric, QpType::Rc);
            let [alice2, bob2] = connect(
                [&alice, &bob].map(|end| End::new(&end.context, QpType::Rc)),
                |_| {},
            );
            let _fault = fabric.fault(&format!("{rule},label=alice,qp={}", alice2.qp.qp_num()));
            events
                .iter()
                .for_each(|&event| assert_eq!(alice.event(), event, "{rule}"));
            assert_eq!((alice2.state(), bob2.state()), (QpState::Err, QpState::Rts));
            alice.write(&bob, 8);
            alice.succeeds();
        }
    });
}

#[test]
fn a_qp_fails_on_meeting_a_chosen_packet() {
    on_two_nodes("--timer-scale 0.02", |fabric| {
        let [alice, bob] = pair(fabric, QpType::Rc);
        bob.expect(4);
        let _fault = fabric.fault("event=qp_fatal,label=bob,dir=rx,psn=2");
        for wr_id in 0..2 {
            alice.send(wr_id, 8);
            alice.succeeds();
        }
        assert_eq!(bob.state(), QpState::Rts);
        alice.send(2, 8);
        assert_eq!(
            (bob.event(), alice.next().status),
            (QpFatal, WcStatus::RetryExcErr)
        );
        assert_eq!(
            bob.statuses(4)[1..],
            [
                WcStatus::Success,
                WcStatus::WrFlushErr,
                WcStatus::WrFlushErr
            ]
        );
    });
}

#[test]
fn a_dead_device_flushes_and_can_only_be_cleaned_up() {
    once("", |fabric| {
        let ends = pair(fabric, QpType::Rc);
        for (end, (node, event, listed)) in ends
            .iter()
            .zip([("0", "device_fatal", 1), ("1", "device_removal", 0)])
        {
            end.expect(1);
            let _fault = fabric.fault(&format!("event={event},node={node}"));
            assert_eq!(
                (end.event(), end.next().status),
                (DeviceFatal, WcStatus::WrFlushErr)
            );
            assert_eq!(end.context.alloc_pd().unwrap_err().errno, Errno::EIO);
            end.qp.destroy().unwrap();
            end.region.destroy().unwrap();
            let endpoint = Endpoint {
                node: Some(node.into()),
                ..fabric.endpoint()
            };
            assert_eq!(endpoint.devices().unwrap().len(), listed);
        }
    });
}

#[test]
fn the_failover_scenario_leaves_the_second_device_working() {
    in_fabric("", || {
        std::fs::write(
            "failover.toml",
            include_str!("../../fixtures/scenarios/failover.toml"),
        )
        .unwrap();
        let fabric = Fabric::start(&["--config", "failover.toml", "--timer-scale", "0.02"]);
        let writes_until_error = |device| {
            let [a, b] = connect(
                ["a", "b"].map(|node| End::new(&open(&fabric, node, node, device), QpType::Rc)),
                |_| {},
            );
            let works = |_: &u32| {
                a.write(&b, 8);
                a.next().status == WcStatus::Success
            };
            (0..200).take_while(works).count()
        };
        assert!((1..100).contains(&writes_until_error(0)));
        assert_eq!(writes_until_error(1), 200);
    });
}
