//! Questions to the book about one packet, work request or call.

use crate::dice::Dice;
use crate::opcodes::is_response;
use crate::selector::Direction;
use crate::{Action, Book, Facts, Layer, RuleId, Selection, Strike, Time, Verdict};

/// A rule that fired.
#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    /// Which one.
    pub rule: RuleId,
    /// What it asks for.
    pub action: Action,
}

impl Book {
    /// Asks about something other than a packet. Every matching rule counts it, so that `nth`
    /// means the same whatever other rules there are, and the oldest that fires has its way.
    pub fn judge(
        &mut self,
        layer: Layer,
        who: &Selection,
        facts: &Facts,
        now: Time,
    ) -> Option<Hit> {
        let mut winner: Option<Hit> = None;
        for &id in &who.rules {
            let Some(entry) = self.entries.get_mut(&id) else {
                continue;
            };
            if entry.rule.action.layer() != layer || !entry.matches(facts) {
                continue;
            }
            let dice = entry.dice.with(who.dice.0);
            let position = match entry.rule.trigger.p {
                Some(_) => *entry
                    .sequences
                    .entry(who.dice)
                    .and_modify(|n| *n += 1)
                    .or_default(),
                None => 0,
            };
            let action = entry.rule.action.clone();
            let Some(window) = self.count_match(id, dice, position, now) else {
                continue;
            };
            if action == Action::MarkCalls {
                self.count_hit(id, window, now);
                if let (Some(entry), Some(verb)) = (self.entries.get_mut(&id), facts.verb) {
                    entry.census.record(&who.party.label, verb, facts.site);
                }
            } else if winner.is_none() {
                self.count_hit(id, window, now);
                winner = Some(Hit { rule: id, action });
            }
        }
        winner
    }

    /// Asks about a packet. A rule sees it once, even if it selects both ends.
    pub fn judge_packet(
        &mut self,
        from: &Selection,
        to: &Selection,
        facts: &Facts,
        now: Time,
    ) -> Verdict {
        let mut verdict = Verdict::default();
        // Losses go first, so that no other rule claims a hit on a packet that never arrives.
        for losses in [true, false] {
            for (direction, who) in [(Direction::Tx, from), (Direction::Rx, to)] {
                for &id in &who.rules {
                    let Some(entry) = self.entries.get(&id) else {
                        continue;
                    };
                    let action = &entry.rule.action;
                    let seen_from_here = match entry.rule.traffic.direction {
                        Some(wanted) => wanted == direction,
                        None => direction == Direction::Tx || !from.rules.contains(&id),
                    };
                    if seen_from_here
                        && matches!(action.layer(), Layer::Packet | Layer::Device)
                        && action.loses_packets() == losses
                        && entry.matches(facts)
                        && !matches!(action, Action::Partition(cut) if !cut.separates(&from.party, &to.party))
                    {
                        let stream = direction as u64 | u64::from(is_response(facts)) << 1;
                        let dice = entry
                            .dice
                            .with(who.dice.0)
                            .with(stream)
                            .with(facts.round.unwrap_or(0));
                        self.try_on_packet(
                            id,
                            Crossing {
                                who,
                                link: from.link,
                                dice,
                            },
                            facts,
                            now,
                            &mut verdict,
                        );
                    }
                }
            }
            if verdict.dropped {
                break;
            }
        }
        verdict
    }

    fn try_on_packet(
        &mut self,
        id: RuleId,
        crossing: Crossing,
        facts: &Facts,
        now: Time,
        verdict: &mut Verdict,
    ) {
        let psn = facts.psn.unwrap_or(0);
        let Some(window) = self.count_match(id, crossing.dice, psn, now) else {
            return;
        };
        self.count_hit(id, window, now);
        verdict.hits.push(id);

        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        // One more turn, or only small jitters would follow from a small `p`.
        let dice = crossing.dice.with(psn).with(1);
        let ready = verdict.not_before.max(now);
        match &entry.rule.action {
            Action::Drop(_) | Action::Partition(_) => verdict.dropped = true,
            Action::Duplicate => verdict.copies += 1,
            Action::Reorder(reorder) => verdict.overtaken_by = reorder.distance,
            Action::Corrupt(corrupt) => verdict.damage = Some(corrupt.damage(dice)),
            Action::Hold => verdict.held_by = Some(id),
            Action::Delay(delay) => {
                let last = entry.arrivals.entry(crossing.link).or_default();
                *last = delay.arrival(ready, *last, dice);
                verdict.not_before = *last;
            }
            Action::Rate(rate) => {
                let last = entry.arrivals.entry(crossing.link).or_default();
                *last = rate.arrival(ready, *last, facts.length.unwrap_or(0));
                verdict.not_before = *last;
            }
            action @ (Action::PortDown(_) | Action::Event(_)) => {
                let hit = Hit {
                    rule: id,
                    action: action.clone(),
                };
                self.strikes
                    .push_back(Strike::One(hit, crossing.who.party.clone()));
            }
            _ => {}
        }
    }
}

/// A packet as one rule sees it.
struct Crossing<'a> {
    /// The end that the rule selects.
    who: &'a Selection,
    link: Dice,
    dice: Dice,
}
