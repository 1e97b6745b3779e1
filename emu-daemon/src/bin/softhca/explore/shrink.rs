//! From a failing run to the fewest behaviours and places that still fail.

use std::collections::BTreeSet;

use anyhow::Result;
use softhca_fault::{Behaviour, Place, Rule};

use super::subject::{Case, Subject};
use crate::trials::labels::selectors;
use crate::trials::runner::{Ending, Runner, Trial};

/// How many single places are tried for a behaviour.
const PLACES: usize = 12;

/// The hold in the command that repeats a failure.
const LONG_HOLD: &str = "100ms";

/// More holds than this may do harm by their sum alone, unless each is short.
const FEW_HOLDS: u64 = 8;
const SHORT_HOLD: &str = "2ms";

pub(super) struct Shrunk {
    pub(super) case: Case,
    pub(super) trial: Trial,
    /// It needs so much delay that the order may not matter.
    pub(super) may_be_time_out: bool,
}

struct Shrinker<'a> {
    subject: &'a Subject,
    runner: &'a mut Runner,
    best: (Case, Trial),
}

/// `None` if the failure does not come again.
pub(super) fn shrink(
    subject: &Subject,
    runner: &mut Runner,
    case: Case,
    trial: Trial,
    confirmations: u32,
) -> Result<Option<Shrunk>> {
    let mut shrinker = Shrinker {
        subject,
        runner,
        best: (case.clone(), trial),
    };
    if !shrinker.adopt(&case.rules, 1, confirmations)? {
        return Ok(None);
    }
    shrinker.drop_behaviours()?;
    for index in 0..shrinker.best.0.rules.len() {
        for narrower in shrinker.narrower_rules(index) {
            let mut rules = shrinker.best.0.rules.clone();
            rules[index] = narrower;
            if shrinker.adopt(&rules, 2, 2)? {
                break;
            }
        }
    }
    let short = shrinker.with_holds_of(SHORT_HOLD);
    let may_be_time_out = shrinker.holds() > FEW_HOLDS && shrinker.failure(&short, 1, 3)?.is_none();
    // A busy machine has delays of its own, which a longer hold outlasts.
    let rules = shrinker.with_holds_of(LONG_HOLD);
    if rules != shrinker.best.0.rules && shrinker.adopt(&rules, 2, 2)? {
        // A failure that came only now and then has made bystanders look needed.
        shrinker.drop_behaviours()?;
    }
    let (case, trial) = shrinker.best;
    Ok(Some(Shrunk {
        case,
        trial,
        may_be_time_out,
    }))
}

fn is_hold(rule: &Rule) -> bool {
    rule.behaviour().is_some_and(Behaviour::holds)
}

impl Shrinker<'_> {
    fn holds(&self) -> u64 {
        let rules = self.best.1.report.iter().flat_map(|report| &report.faults);
        rules.filter(|it| is_hold(&it.rule)).map(|it| it.hits).sum()
    }

    fn with_holds_of(&self, time: &str) -> Vec<Rule> {
        Vec::from_iter(self.best.0.rules.iter().map(|rule| {
            let timed = rule.text().replacen(',', &format!("={time},"), 1);
            (timed.parse().ok().filter(|_| is_hold(rule))).unwrap_or_else(|| rule.clone())
        }))
    }

    fn drop_behaviours(&mut self) -> Result<()> {
        // One is nearly always enough.
        let (all, fired) = (self.best.0.rules.clone(), self.rules_that_fired());
        for rule in &fired {
            if fired.len() == 1 || self.adopt(std::slice::from_ref(rule), 1, 1)? {
                break;
            }
        }
        for rule in &all {
            let kept = &self.best.0.rules;
            let others = Vec::from_iter(kept.iter().filter(|other| *other != rule).cloned());
            if (1..kept.len()).contains(&others.len()) {
                self.adopt(&others, 1, 2)?;
            }
        }
        Ok(())
    }

    /// Takes these rules as the best if they fail `needed` times in `tries`.
    fn adopt(&mut self, rules: &[Rule], needed: u32, tries: u32) -> Result<bool> {
        let failure = self.failure(rules, needed, tries)?;
        Ok(failure.map(|failure| self.best = failure).is_some())
    }

    fn failure(
        &mut self,
        rules: &[Rule],
        needed: u32,
        tries: u32,
    ) -> Result<Option<(Case, Trial)>> {
        let (case, mut failures) = (
            Case {
                seed: self.best.0.seed,
                rules: rules.into(),
            },
            0,
        );
        for done in 1..=tries {
            let trial = self.subject.run(self.runner, &case)?;
            failures += u32::from(trial.ending != Ending::Succeeded);
            if failures == needed {
                return Ok(Some((case, trial)));
            } else if failures + (tries - done) < needed {
                break;
            }
        }
        Ok(None)
    }

    fn places(&self, rule: &Rule) -> Option<&[Place]> {
        let status = self
            .best
            .1
            .report
            .as_ref()?
            .faults
            .iter()
            .find(|status| status.rule == *rule)?;
        Some(&status.places)
    }

    fn rules_that_fired(&self) -> Vec<Rule> {
        self.best
            .0
            .rules
            .iter()
            .filter(|rule| self.places(rule).is_none_or(|places| !places.is_empty()))
            .cloned()
            .collect()
    }

    /// Rules without chance, which repeat better: each single place, and then each whole QP.
    fn narrower_rules(&self, index: usize) -> Vec<Rule> {
        let rule = &self.best.0.rules[index];
        let (name, places) = (rule.keyword(), self.places(rule).unwrap_or_default());
        let selectors = |place: &Place| name.to_owned() + &selectors(place).concat();
        // The last hit before a failure is the likeliest cause.
        let singles = places
            .iter()
            .rev()
            .take(PLACES)
            .map(|place| format!("{},nth={}", selectors(place), place.nth));
        let wholes = BTreeSet::from_iter(places.iter().map(|place| selectors(place) + ",count=20"));
        singles
            .chain(wholes.into_iter().take(4))
            .chain([format!("{name},count=20")])
            // Not every behaviour takes every selector.
            .filter_map(|rule| (rule + ",optional").parse().ok())
            .collect()
    }
}
