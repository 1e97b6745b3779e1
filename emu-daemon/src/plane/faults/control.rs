//! Adding, listing, awaiting and removing rules. Each change is in force when it returns.

use softhca_fault::{Book, Rule, RuleId, RuleStatus, Scope};
use softhca_types::{Refusal, RunId, refusal};
use tokio::sync::oneshot;

use super::time;
use crate::plane::{Fabric, clock};

/// Someone who waits for a rule to fire.
pub(super) struct Waiter {
    rule: RuleId,
    hits: u64,
    answer: oneshot::Sender<Result<RuleStatus, Refusal>>,
}

impl Fabric {
    fn with_book<T>(&mut self, change: impl FnOnce(&mut Book) -> T) -> T {
        let result = change(&mut self.faults.rules.borrow_mut().book);
        self.apply_rules();
        result
    }

    fn rule_status(&self, id: RuleId) -> Result<RuleStatus, Refusal> {
        let status = self.faults.rules.borrow().book.status(id);
        status.ok_or_else(|| refusal!(ENOENT, "the rule has been removed"))
    }

    pub(crate) fn add_rule(
        &mut self,
        rule: Rule,
        scope: Scope,
        seed: Option<u64>,
    ) -> Result<RuleStatus, Refusal> {
        rule.check_names(&self.config)
            .map_err(|problem| refusal!(ENODEV, "{problem}"))?;
        let seed = seed.unwrap_or(self.config.seed);
        let id = self.with_book(|book| book.add(rule, scope, seed, time(clock::now())))?;
        self.rule_status(id)
    }

    pub(crate) fn list_rules(&self) -> Vec<RuleStatus> {
        let book = &self.faults.rules.borrow().book;
        book.ids().filter_map(|id| book.status(id)).collect()
    }

    /// The rules of these runs, removed ones first.
    pub(crate) fn rules_of(&self, runs: &[RunId]) -> Vec<RuleStatus> {
        let book = &self.faults.rules.borrow().book;
        let all = book.removed().cloned().chain(self.list_rules());
        all.filter(|rule| rule.run.is_some_and(|run| runs.contains(&run)))
            .collect()
    }

    pub(crate) fn release_rule(&mut self, name: &str) -> Result<RuleStatus, Refusal> {
        let id = self.with_book(|book| book.find(name).inspect(|&id| book.release(id)))?;
        self.rule_status(id)
    }

    pub(crate) fn remove_rule(&mut self, name: &str) -> Result<RuleStatus, Refusal> {
        let status = self.release_rule(name)?;
        self.with_book(|book| book.find(name).map(|id| book.remove(id)))?;
        Ok(status)
    }

    /// Removes a run's rules, or all.
    pub(crate) fn clear_rules(&mut self, run: Option<RunId>) {
        self.with_book(|book| {
            for id in Vec::from_iter(book.ids()) {
                if run.is_none() || book.status(id).is_some_and(|rule| rule.run == run) {
                    book.remove(id);
                }
            }
        });
    }

    /// Answers once the rule has had `hits` hits, or can have no more.
    pub(crate) fn await_rule(
        &mut self,
        name: &str,
        hits: u64,
    ) -> Result<oneshot::Receiver<Result<RuleStatus, Refusal>>, Refusal> {
        let rule = self.faults.rules.borrow().book.find(name)?;
        let (answer, receiver) = oneshot::channel();
        self.faults.waiters.push(Waiter { rule, hits, answer });
        self.wake_waiters();
        Ok(receiver)
    }

    pub(super) fn wake_waiters(&mut self) {
        for waiter in std::mem::take(&mut self.faults.waiters) {
            let answer = match self.rule_status(waiter.rule) {
                Ok(rule) if rule.hits < waiter.hits && rule.ended => Err(refusal!(
                    ENOENT,
                    "rule `{}` ended after {} hits",
                    rule.name,
                    rule.hits
                )),
                Ok(rule) if rule.hits < waiter.hits => {
                    self.faults
                        .waiters
                        .extend(Some(waiter).filter(|waiter| !waiter.answer.is_closed()));
                    continue;
                }
                answer => answer,
            };
            _ = waiter.answer.send(answer);
        }
    }
}
