//! The clocks of rules, and the faults that strike when no packet is passing.

use crate::dice::Dice;
use crate::trigger::Window;
use crate::{Book, Hit, Party, RuleId, Time};

/// Something that the fabric must do now.
#[derive(Clone, Debug, PartialEq)]
pub enum Strike {
    /// Break the port, QP, CQ or device of the party whose packet set the rule off.
    One(Hit, Party),
    /// Break everything that the rule [selects](Book::selects), and tell [`Book::struck`].
    All(Hit),
    /// Let go of the packets, completions and ports that the rule holds.
    Lift(RuleId),
}

impl Strike {
    pub(super) fn rule(&self) -> RuleId {
        match self {
            Self::One(hit, _) | Self::All(hit) => hit.rule,
            Self::Lift(rule) => *rule,
        }
    }
}

#[derive(Debug)]
pub(super) enum Timer {
    Strike,
    Lift,
}

impl Book {
    /// When [`Self::poll_strike`] next has something.
    pub fn deadline(&self) -> Option<Time> {
        match self.strikes.is_empty() {
            true => self.timers.first_key_value().map(|(&(time, _), _)| time),
            false => Some(Time::ZERO),
        }
    }

    /// The next thing that is due.
    pub fn poll_strike(&mut self, now: Time) -> Option<Strike> {
        if let Some(strike) = self.strikes.pop_front() {
            return Some(strike);
        }
        let ((_, rule), timer) = self
            .timers
            .first_entry()
            .filter(|timer| timer.key().0 <= now)?
            .remove_entry();
        Some(match timer {
            Timer::Strike => Strike::All(Hit {
                rule,
                action: self.rule(rule)?.action.clone(),
            }),
            Timer::Lift => Strike::Lift(rule),
        })
    }

    /// Reports whether a [`Strike::All`] found anything to break. If not, the rule waits for
    /// traffic as if it were new.
    pub fn struck(&mut self, id: RuleId, found: bool, now: Time) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        if !found {
            (entry.started, entry.leader) = (None, None);
            return;
        }
        let (length, period) = (entry.rule.trigger.length, entry.rule.trigger.period());
        self.count_hit(
            id,
            Window {
                closes: length.map(|length| now + length),
            },
            now,
        );
        if let Some(period) = period.filter(|_| !self.entries[&id].is_spent()) {
            self.timers.insert((now + period, id), Timer::Strike);
        }
    }

    pub(super) fn start_clock(&mut self, id: RuleId, started: Time) {
        let Some(entry) = self.entries.get_mut(&id).filter(|entry| !entry.ended) else {
            return;
        };
        entry.started = Some(started);
        if entry.rule.is_timed() {
            self.timers
                .insert((started + entry.rule.trigger.delay, id), Timer::Strike);
        }
    }

    /// Counts a match, and gives the window in which it fires, if it does.
    pub(super) fn count_match(
        &mut self,
        id: RuleId,
        dice: Dice,
        position: u64,
        now: Time,
    ) -> Option<Window> {
        let entry = self.entries.get_mut(&id)?;
        entry.matched += 1;
        if entry.started.is_none() && entry.leader.is_none() {
            self.start_clock(id, now);
        }
        self.entries
            .get_mut(&id)
            .filter(|entry| !entry.rule.is_timed())?
            .fires(dice, position, now)
    }

    pub(super) fn count_hit(&mut self, id: RuleId, window: Window, now: Time) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        self.hits += 1;
        entry.hits += 1;
        if entry.is_spent() {
            self.generation += 1;
        }
        if let Some(closes) = window.closes.filter(|_| entry.rule.action.lasts()) {
            self.timers.insert((closes, id), Timer::Lift);
        }
        if entry.first_hit.is_none() {
            entry.first_hit = Some(now);
            let followers = self
                .entries
                .iter()
                .filter(|(_, entry)| entry.leader == Some(id));
            for follower in followers.map(|(&follower, _)| follower).collect::<Vec<_>>() {
                self.start_clock(follower, now);
            }
        }
    }
}
