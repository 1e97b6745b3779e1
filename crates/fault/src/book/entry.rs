//! One rule in force, with its counts.

use rustc_hash::FxHashMap;

use super::census::Census;
use crate::dice::Dice;
use crate::trigger::Window;
use crate::{Action, Facts, Layer, Party, Rule, RuleId, RuleStatus, Scope, Time, VerbSet};

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) rule: Rule,
    pub(super) scope: Scope,
    /// The rule that `after` names.
    pub(super) leader: Option<RuleId>,
    /// What `after` and `for` count from.
    pub(super) started: Option<Time>,
    pub(super) first_hit: Option<Time>,
    pub(super) ended: bool,
    pub(super) matched: u64,
    pub(super) hits: u64,
    /// The matches inside the rule's windows, which is what `nth` and `every` count.
    counted: u64,
    pub(super) dice: Dice,
    pub(super) census: Census,
    /// Each party's matches so far. They stand in for PSNs where there are no packets.
    pub(super) sequences: FxHashMap<Dice, u64>,
    /// When the last packet that this rule slowed arrives, for each link.
    pub(super) arrivals: FxHashMap<Dice, Time>,
}

impl Entry {
    pub(super) fn new(
        name: String,
        rule: Rule,
        scope: Scope,
        seed: u64,
        leader: Option<RuleId>,
    ) -> Self {
        Self {
            dice: rule.dice.with(seed),
            name,
            rule,
            scope,
            census: Census::default(),
            leader,
            started: None,
            first_hit: None,
            ended: false,
            matched: 0,
            hits: 0,
            counted: 0,
            sequences: FxHashMap::default(),
            arrivals: FxHashMap::default(),
        }
    }

    pub(super) fn status(&self) -> RuleStatus {
        RuleStatus {
            name: self.name.clone(),
            rule: self.rule.clone(),
            matched: self.matched,
            hits: self.hits,
            optional: self.rule.optional,
            ended: self.ended,
            run: self.scope.run,
            calls: self.census.calls.clone(),
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.ended
            || self
                .rule
                .trigger
                .count
                .is_some_and(|count| self.hits >= count)
    }

    /// Whether the rule is in force for the party's run.
    pub(super) fn covers(&self, party: &Party) -> bool {
        !self.is_spent()
            && (!self.scope.confined || self.scope.run.is_some_and(|run| party.runs.contains(&run)))
    }

    pub(super) fn watched_verbs(&self) -> Option<VerbSet> {
        match self.rule.action {
            Action::Memlock(_) => Some(VerbSet::LOCKING),
            Action::MarkCalls => Some(self.rule.traffic.verbs?.union(VerbSet::SITES)),
            _ => self.rule.traffic.verbs,
        }
    }

    pub(super) fn matches(&self, facts: &Facts) -> bool {
        !self.is_spent() && self.rule.traffic.matches(facts) && self.rule.action.applies(facts)
    }

    /// Decides whether a match fires. `position` is its PSN, or what stands in for that.
    pub(super) fn fires(&mut self, dice: Dice, position: u64, now: Time) -> Option<Window> {
        let trigger = &self.rule.trigger;
        let window = match self.rule.action.layer() {
            // Here `for` is how long the fault lasts, counted from the hit.
            Layer::Device => {
                let closes = trigger.length.map(|length| now + length);
                (now >= self.started? + trigger.delay).then_some(Window { closes })?
            }
            _ => trigger.window(self.started?, now)?,
        };
        self.counted += 1;
        // A packet is in a burst if one shortly before it was chosen. That needs no state, and so
        // does not depend on the order in which packets come.
        let burst = self.rule.action.burst();
        let chosen =
            |p| (0..burst).any(|back| dice.with(position.wrapping_sub(back)).fraction() < p);
        (trigger.accepts(self.counted, burst) && trigger.p.is_none_or(chosen)).then_some(window)
    }
}
