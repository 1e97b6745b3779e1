//! Which rules each run gets.
//!
//! The first run has every behaviour, and shows which of them find an occasion, and where. Holding
//! everything reorders little, so most runs then have one behaviour, at one of those places. The
//! others have a random set, for the bugs that need several.

use std::collections::{BTreeMap, VecDeque};

use softhca_fault::{Behaviour, Place, Rule};

use super::subject::Case;
use crate::chaos::{self, Behaviours};
use crate::trials::labels::selectors;
use crate::trials::runner::{Ending, Trial};

/// The chance of each of the first occasions, where no seed decides it.
const LIKELY: &str = "0.9";

pub(super) struct Search<'a> {
    seeds: std::slice::Iter<'a, u64>,
    /// Which of how many parts of the aimed rules are this search's.
    shard: (usize, usize),
    behaviours: Behaviours,
    aimed: VecDeque<Rule>,
    pub(super) runs: u64,
    pub(super) hits: BTreeMap<String, u64>,
}

impl<'a> Search<'a> {
    pub(super) fn new(seeds: &'a [u64], shard: (usize, usize), behaviours: Behaviours) -> Self {
        Self {
            seeds: seeds.iter(),
            shard,
            behaviours,
            aimed: VecDeque::new(),
            runs: 0,
            hits: BTreeMap::new(),
        }
    }

    /// The next case, and whether it is the first.
    pub(super) fn next_case(&mut self) -> Option<(Case, bool)> {
        let seed = *self.seeds.next().filter(|_| !self.behaviours.is_empty())?;
        self.runs += 1;
        let rules = if self.runs == 1 {
            Vec::from_iter(
                self.behaviours
                    .iter()
                    .map(|it| chaos::with_chance(it, LIKELY)),
            )
        } else if let Some(rule) = self.aimed.pop_front_if(|_| !self.runs.is_multiple_of(3)) {
            vec![rule]
        } else {
            let chosen = chaos::subset(&self.behaviours, seed);
            Vec::from_iter(chosen.iter().map(|it| chaos::rule(it, seed)))
        };
        Some((Case { seed, rules }, self.runs == 1))
    }

    pub(super) fn count(&mut self, trial: &Trial, is_first: bool) {
        let mut ladders = Vec::new();
        for rule in trial.report.iter().flat_map(|report| &report.faults) {
            let Some(behaviour) = rule.rule.behaviour() else {
                continue;
            };
            *self.hits.entry(behaviour.name.into()).or_default() += rule.hits;
            match rule.matched {
                _ if !is_first => {}
                0 if trial.ending == Ending::Succeeded => self.give_up(behaviour.name),
                _ => ladders.push(aim(behaviour, &rule.places)),
            }
        }
        let longest = ladders.iter().map(Vec::len).max().unwrap_or(0);
        let in_turn =
            (0..longest).flat_map(|rung| ladders.iter().filter_map(move |it| it.get(rung)));
        self.aimed.extend(
            in_turn
                .skip(self.shard.0 - 1)
                .step_by(self.shard.1)
                .cloned(),
        );
    }

    /// Goes on without a behaviour.
    pub(super) fn give_up(&mut self, name: &str) {
        self.behaviours.retain(|behaviour| behaviour.name != name);
        self.aimed.retain(|rule| rule.keyword() != name);
    }
}

/// Rules for one behaviour that select ever less: a verb, then also a process, then also a QP.
fn aim(behaviour: &Behaviour, places: &[Place]) -> Vec<Rule> {
    let (whole, mut rules) = (chaos::with_chance(behaviour, LIKELY), Vec::new());
    let places = Vec::from_iter(
        places
            .iter()
            .filter(|_| behaviour.takes_time())
            .map(selectors),
    );
    let mut wider = 0;
    for depth in 1..=3 {
        let mut level = Vec::new();
        for [label, qp, verb] in &places {
            let selectors = [verb.as_str(), label, qp][..depth].concat();
            if let Ok(rule) = format!("{whole}{selectors}").parse()
                && !level.contains(&rule)
            {
                level.push(rule);
            }
        }
        // As many as before would select the same.
        if level.len() > wider {
            wider = level.len();
            rules.extend(level);
        }
    }
    if rules.is_empty() { vec![whole] } else { rules }
}
