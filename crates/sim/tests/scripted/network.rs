//! Links, the switch and congestion control.

use std::time::Duration;

use softhca_control::{Report, Request};
use softhca_fault::RuleStatus;
use softhca_sim::{Sim, Stream, Work, config};
use softhca_types::{Instant, WcStatus};

use crate::pair::{BUFFER, open, pair};
use crate::streams::{PAYLOAD, assert_even, links, network, streams};

const MS: Duration = Duration::from_millis(1);

#[test]
fn any_number_of_qps_fill_a_link_evenly_and_repeat_nothing() {
    for (rate, time) in [(100_000_000_u64, 1500 * MS), (1_000_000_000, 400 * MS)] {
        for (work, qps, ways, by_rule) in [Work::Write, Work::Read, Work::Send]
            .into_iter()
            .flat_map(|work| {
                [
                    (1, 1, false),
                    (16, 2, false),
                    (256, 1, false),
                    (256, 2, false),
                    (1, 2, true),
                    (16, 1, true),
                    (256, 2, true),
                ]
                .map(|(qps, ways, by_rule)| (work, qps, ways, by_rule))
            })
        {
            let setting = format!("rate={}kbit", rate / 1000);
            let mut sim = if by_rule {
                Sim::new(config(2, 1))
            } else {
                network(2, &setting)
            };
            by_rule.then(|| sim.add_rule(&setting));
            // A READ's responses wait for their QP's turn, which 256 QPs at 100 Mb/s get every 86 ms.
            let timeout = if work == Work::Read && qps == 256 {
                17
            } else {
                14
            };
            let mut all = streams(
                &mut sim,
                [[0, 1], [1, 0]][..ways]
                    .iter()
                    .flat_map(|nodes| vec![*nodes; qps]),
                work,
                timeout,
            );
            Stream::measure(&mut sim, &mut all, time / 4, 50);
            let rates = Stream::measure(&mut sim, &mut all, time, 200);
            let case = format!("{work:?} on {qps} QPs, {ways} ways, {setting}, by rule: {by_rule}");
            for way in rates.chunks(qps) {
                let share = way.iter().sum::<f64>() / (rate as f64 * PAYLOAD);
                assert!((0.95..=1.01).contains(&share), "{case}: {share}");
                if qps <= 16 {
                    assert_even(way, way.iter().sum());
                }
            }
            assert_eq!(
                all.iter()
                    .map(|stream| stream.counters(&sim).retransmits)
                    .sum::<u64>(),
                0,
                "{case}"
            );
        }
    }
}

#[test]
fn seven_senders_share_one_receivers_link() {
    for settings in ["flow=pfc", "ecn=on", ""] {
        let mut sim = if settings.is_empty() {
            Sim::new(config(8, 1))
        } else {
            network(8, &format!("rate=1gbit,{settings}"))
        };
        settings.is_empty().then(|| sim.add_rule("rate=1gbit"));
        let mut all = streams(&mut sim, (1..8).map(|node| [node, 0]), Work::Write, 14);
        Stream::measure(&mut sim, &mut all, 2000 * MS, 1000);
        assert_even(
            &Stream::measure(&mut sim, &mut all, 4000 * MS, 2000),
            1e9 * PAYLOAD,
        );
        assert_eq!(
            all.iter()
                .map(|stream| stream.counters(&sim).retransmits)
                .sum::<u64>(),
            0,
            "{settings}"
        );
    }
}

#[test]
fn a_lossy_switch_drops_and_data_stays_exact() {
    let mut sim = network(8, "rate=1gbit,buffer=64KiB,flow=lossy");
    let sink = open(&mut sim, 0, None);
    let mut pairs = Vec::from_iter((1..8).map(|node| {
        let source = open(&mut sim, node, None);
        pair(&mut sim, [&source, &sink], |_| {})
    }));
    for (seed, [from, to]) in (0..).zip(&pairs) {
        fastrand::Rng::with_seed(seed).fill(sim.memory.at(from.buffer, BUFFER));
        from.write(&mut sim, to, BUFFER);
    }
    sim.run_for(20_000 * MS);
    for [from, to] in &mut pairs {
        assert_eq!(from.status(), Some(WcStatus::Success));
        assert!(sim.memory.at(from.buffer, BUFFER).to_vec() == sim.memory.at(to.buffer, BUFFER));
    }
    assert!(
        links(&mut sim)[1..]
            .iter()
            .all(|link| link.counters.port_xmit_discards > 0 && link.counters.port_xmit_wait == 0)
    );
}

#[test]
fn a_message_takes_two_latencies_and_two_serialisations_each_way() {
    let mut sim = network(2, "rate=8mbit,latency=1ms");
    let clients = [0, 1].map(|node| open(&mut sim, node, None));
    let [mut from, to] = pair(&mut sim, clients.each_ref(), |_| {});
    from.write(&mut sim, &to, 1000);
    sim.run_for(100 * MS);
    let (write, ack) = (1000 + 16 + 82, 4 + 82);
    assert_eq!(
        from.qp.poll().unwrap().timestamp,
        1000 * (4000 + 2 * write + 2 * ack)
    );
}

#[test]
fn a_timer_starts_when_its_packet_leaves_a_paused_port() {
    let mut sim = network(3, "rate=1gbit,buffer=16KiB");
    let clients = [0, 1, 2].map(|node| open(&mut sim, node, None));
    let [flood, stalled] = pair(&mut sim, [&clients[0], &clients[1]], |attr| {
        attr.timeout = 0
    });
    let [mut victim, idle] = pair(&mut sim, [&clients[0], &clients[2]], |attr| {
        attr.retry_cnt = 0
    });
    sim.add_rule("pause,node=1,for=3s");
    flood.write(&mut sim, &stalled, BUFFER);
    sim.run_for(10 * MS);
    victim.write(&mut sim, &idle, 8);
    sim.run_for(2900 * MS);
    assert_eq!((victim.status(), links(&mut sim)[0].paused), (None, true));
    sim.run_for(200 * MS);
    assert_eq!(victim.status(), Some(WcStatus::Success));
    assert!((2_990_000..3_020_000).contains(&links(&mut sim)[0].counters.port_xmit_wait));
}

#[test]
fn a_victim_suffers_under_pfc_and_recovers_with_dcqcn() {
    let victim = |settings: &str| {
        let mut sim = network(6, &format!("rate=40gbit,latency=1us,{settings}"));
        let mut all = streams(
            &mut sim,
            [[1, 5], [1, 0], [2, 0], [3, 0], [4, 0]],
            Work::Write,
            14,
        );
        Stream::measure(&mut sim, &mut all, 40 * MS, 2000);
        Stream::measure(&mut sim, &mut all, 10 * MS, 500)[0] / 1e9
    };
    let (alone, with_dcqcn) = (victim("flow=pfc"), victim("ecn=on"));
    assert!(
        alone < 11.0 && with_dcqcn > 26.0,
        "{alone} and {with_dcqcn} Gb/s"
    );
}

#[test]
fn dcqcn_keeps_the_queue_short_in_an_incast_of_sixteen() {
    let incast = |settings: &str| {
        let mut sim = network(
            17,
            &format!("rate=40gbit,latency=1us,buffer=4MiB,{settings}"),
        );
        let mut all = streams(&mut sim, (1..=16).map(|node| [node, 0]), Work::Write, 14);
        Stream::measure(&mut sim, &mut all, 50 * MS, 1000);
        let (mut queues, mut total) = (Vec::new(), 0.0);
        for _ in 0..100 {
            total += Stream::measure(&mut sim, &mut all, MS / 5, 4)
                .iter()
                .sum::<f64>()
                / 100.0;
            queues.push(links(&mut sim)[0].queue_bytes);
        }
        queues.sort_unstable();
        (queues[90], total / 1e9, links(&mut sim))
    };
    let ((long, ..), (short, total, links)) = (incast("flow=pfc"), incast("ecn=on"));
    assert!(
        long > 4_000_000 && short < 300_000 && total > 36.0,
        "{long} and {short} bytes at {total} Gb/s"
    );
    let handled: u64 = links.iter().map(|link| link.counters.rp_cnp_handled).sum();
    assert!(handled > 0 && links[0].counters.np_cnp_sent.abs_diff(handled) <= 16);
}

#[test]
fn a_slow_driver_is_reported_and_fills_no_queue() {
    let mut sim = network(2, "rate=1gbit,ecn=on");
    let run = sim.start_run();
    let mut all = streams(&mut sim, [[0, 1]], Work::Write, 0);
    let mut network = |sim: &mut Sim, nap: Duration| {
        for _ in 0..20 {
            all[0].refill(sim);
            sim.step(Instant(u64::MAX));
            sim.oversleep(nap);
        }
        sim.request::<Report>(Request::Report { run })
            .unwrap()
            .network
            .unwrap()
    };
    assert!(!network(&mut sim, 2 * MS).host_limited);
    let late = network(&mut sim, 50 * MS);
    assert!(
        late.host_limited && late.counters == Default::default(),
        "{late:?}"
    );
}

#[test]
fn a_seed_hits_the_same_first_transmissions_whatever_the_timing() {
    for work in [Work::Write, Work::Read] {
        let hits = ["latency=1us", "rate=1gbit,latency=50us", "rate=100mbit"].map(|settings| {
            let mut sim = network(2, settings);
            sim.add_rule("drop,p=0.05,psn=0-2999");
            let mut all = streams(&mut sim, [[0, 1]], work, 14);
            while sim
                .fabric
                .qp(all[0].ends[0].client.device, all[0].ends[0].qpn())
                .unwrap()
                .unacknowledged_psn
                .value()
                < 3000
            {
                Stream::measure(&mut sim, &mut all, MS, 1);
            }
            sim.request::<Vec<RuleStatus>>(Request::FaultList)
                .unwrap()
                .remove(0)
        });
        assert!(
            hits.iter()
                .all(|rule| rule.first_hits == hits[0].first_hits && rule.first_hits > 100),
            "{work:?}: {hits:#?}"
        );
        assert!(hits.iter().any(|rule| rule.hits != hits[0].hits));
    }
}
