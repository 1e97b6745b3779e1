//! Which chaos behaviours a seed turns on, as rules.

use softhca_fault::{BEHAVIOURS, Behaviour, Rule};
use softhca_types::{SeedHash, words};

pub(crate) type Behaviours = Vec<&'static Behaviour>;

pub(crate) fn parse(name: &str) -> Result<&'static Behaviour, String> {
    words::choose(name, &Vec::from_iter(BEHAVIOURS), |behaviour| {
        behaviour.name
    })
}

/// About half of them, and never none: a behaviour often hides what another would show.
pub(crate) fn subset(behaviours: &[&'static Behaviour], seed: u64) -> Behaviours {
    let draw = |behaviour: &&Behaviour| SeedHash(seed).with_text(behaviour.name).with(0).fraction();
    let least = behaviours.iter().map(draw).fold(1.0, f64::min);
    behaviours
        .iter()
        .copied()
        .filter(|behaviour| draw(behaviour) <= least.max(0.45))
        .collect()
}

/// A seed also decides how busy each behaviour is.
pub(crate) fn rule(behaviour: &Behaviour, seed: u64) -> Rule {
    let p = ["0.9", "0.5", "0.5", "0.15"]
        [(SeedHash(seed).with_text(behaviour.name).with(1).0 % 4) as usize];
    with_chance(behaviour, p)
}

/// One that costs no time acts on every occasion, since it matters most where a run ends.
pub(crate) fn with_chance(behaviour: &Behaviour, p: &str) -> Rule {
    let p = if behaviour.takes_time() { p } else { "1" };
    let text = format!("{},p={p},optional", behaviour.name);
    text.parse().expect("every behaviour takes a chance")
}
