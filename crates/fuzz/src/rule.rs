//! Fault rules: through the parser, and in force on a little traffic.

use std::time::Duration;

use softhca_fault::*;
use softhca_types::{QpType, Qpn, WcOpcode};
use softhca_wire::Opcode;

use crate::Target;
use crate::control::assert_survives_the_socket;

/// An error points into its rule, and a rule prints as itself and does the same each time.
pub const RULE: Target = Target { check, seeds };

fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let rule: Rule = match text.parse() {
        Ok(rule) => rule,
        Err(error) => {
            assert!((1..=text.chars().count() + 1).contains(&error.column()));
            assert!(error.to_string().ends_with('^'), "{error}");
            return false;
        }
    };
    let again: Rule = rule.to_string().parse().unwrap();
    // Equality looks only at the text.
    assert_eq!(format!("{again:?}"), format!("{rule:?}"));
    assert_survives_the_socket(&rule);
    assert_eq!(apply(rule), apply(again));
    true
}

fn party(node: &str, order: u32) -> Party {
    Party {
        node: node.into(),
        device: "softhca0".into(),
        label: "server".into(),
        qp: Some(QpIdentity {
            qpn: Qpn(0x10 + order),
            qp_type: QpType::Rc,
            order,
        }),
        cm_port: Some(7471),
        ..Party::default()
    }
}

/// What the rule does to some packets, requests and calls over a few seconds.
fn apply(rule: Rule) -> Vec<(Verdict, Option<Hit>)> {
    let (mut book, mut stage, layer) = (Book::default(), Stage::default(), rule.action().layer());
    let Ok(id) = book.add(rule, Scope::default(), 1, Time::ZERO) else {
        return Vec::new();
    };
    let [from, to] = [party("a", 1), party("b", 2)].map(|party| book.select(party));
    let mut outcomes = Vec::new();
    for (step, &opcode) in (0..24).zip(Opcode::ALL) {
        let now = Duration::from_micros(1 << step);
        let facts = Facts {
            opcode: Some(opcode),
            psn: Some(step),
            round: Some(0),
            wr_id: Some(step),
            length: Some(step << 8),
            work: Some(WcOpcode::Send),
            verb: Some(Verb::RegMr),
            locked: Some(1 << step),
            ..Facts::default()
        };
        let verdict = book.judge_packet(&from, &to, &facts, now);
        assert!(verdict.hits.len() <= 1, "one rule saw a packet twice");
        assert!(!verdict.hits.is_empty() || verdict == Verdict::default());
        assert!(stage.submit(step, 1024, 0, &verdict, now));
        let is_packet = matches!(layer, Layer::Packet | Layer::Device);
        let hit = (!is_packet).then(|| book.judge(layer, &from, &facts, now));
        outcomes.push((verdict, hit.flatten()));
        for strike in (0..4)
            .map_while(|_| book.poll_strike(now))
            .collect::<Vec<_>>()
        {
            if matches!(strike, Strike::All(_)) {
                book.struck(id, true, now);
            }
        }
    }

    book.release(id);
    stage.release(id, Time::ZERO);
    let arrived = std::iter::from_fn(|| stage.poll(Time::MAX)).count();
    let due = outcomes.iter().filter(|(verdict, _)| !verdict.dropped);
    assert_eq!(
        arrived as u32,
        due.map(|(verdict, _)| 1 + verdict.copies).sum::<u32>()
    );
    while book.poll_strike(Time::ZERO).is_some() {}
    assert_eq!(book.deadline(), None, "a released rule keeps a timer");
    outcomes
}

fn seeds() -> Vec<Vec<u8>> {
    include_str!("../../fault/tests/rules.txt")
        .lines()
        .map(Vec::from)
        .collect()
}
