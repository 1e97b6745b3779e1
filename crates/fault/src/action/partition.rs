//! `partition,between=A:B[,one-way]`

use std::net::IpAddr;

use crate::Party;
use crate::syntax::{Parsed, Terms, Word};

/// No packet passes between two nodes, devices or hosts. Their ports stay up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    sides: [String; 2],
    /// Packets from the second side still reach the first.
    one_way: bool,
}

impl Partition {
    pub(super) fn parse(terms: &mut Terms) -> Parsed<Self> {
        terms.action.bare()?;
        let sides = terms.value("between", parse_sides)?;
        let one_way = terms.flag("one-way")?;
        match sides {
            Some(sides) => Ok(Self { sides, one_way }),
            None => Err(terms.missing("between", "A:B")),
        }
    }

    /// The sides that are not addresses, and so must be in the fabric.
    pub(crate) fn local_sides(&self) -> impl Iterator<Item = &str> {
        self.sides
            .iter()
            .map(String::as_str)
            .filter(|side| side.parse::<IpAddr>().is_err())
    }

    /// Whether the party is on either side.
    pub(crate) fn involves(&self, party: &Party) -> bool {
        self.sides.iter().any(|side| is_on(side, party))
    }

    pub(crate) fn separates(&self, from: &Party, to: &Party) -> bool {
        let [a, b] = &self.sides;
        (is_on(a, from) && is_on(b, to)) || (!self.one_way && is_on(b, from) && is_on(a, to))
    }
}

fn is_on(side: &str, party: &Party) -> bool {
    side == party.node || side == party.device
}

/// An IPv6 address has colons of its own, so it stands in brackets.
fn parse_sides(word: Word) -> Parsed<[String; 2]> {
    let text = word.as_str();
    let sides = match text.starts_with('[') {
        true => text.split_once("]:"),
        false => text.split_once(':'),
    };
    let side = |side: &str| {
        let side = side.trim().trim_matches(['[', ']']);
        side.parse::<IpAddr>()
            .map_or_else(|_| side.to_owned(), |ip| ip.to_string())
    };
    match sides.map(|(a, b)| [side(a), side(b)]) {
        Some(sides) if sides.iter().all(|side| !side.is_empty()) => Ok(sides),
        _ => Err(word.error("expected two nodes, devices or addresses, as in between=a:b")),
    }
}
