//! A rule that lasts as long as a value.

use std::time::Duration;

use softhca_control::{HitWait, NewRule, Request};
use softhca_fault::RuleStatus;

use crate::Fabric;
use crate::fabric::granted;

/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

/// A rule in force. Dropping it removes the rule, and panics if that never fired and is not
/// `optional`: a test must not pass for want of its fault.
#[derive(Debug)]
#[must_use = "the fault ends when this is dropped"]
pub struct Fault<'a> {
    fabric: &'a Fabric,
    name: String,
}

impl<'a> Fault<'a> {
    #[track_caller]
    pub(crate) fn add(fabric: &'a Fabric, rule: &str) -> Self {
        let rule = NewRule {
            rule: granted(rule.parse()),
            run: fabric.endpoint().run,
            seed: None,
        };
        let RuleStatus { name, .. } = granted(fabric.call(&Request::FaultAdd(Box::new(rule))));
        Self { fabric, name }
    }

    /// What another rule's `after` calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How often it has fired.
    #[track_caller]
    pub fn hits(&self) -> u64 {
        self.wait_for(0)
    }

    /// Blocks until it has fired, and panics after a minute.
    #[track_caller]
    pub fn wait(&self) {
        self.wait_for(1);
    }

    /// Blocks until it has fired so often, and returns how often it has.
    #[track_caller]
    pub fn wait_for(&self, hits: u64) -> u64 {
        let wait = HitWait {
            name: self.name.clone(),
            hits: Some(hits),
            timeout_ms: Some(PATIENCE.as_millis() as u64),
        };
        granted(self.fabric.call::<RuleStatus>(&Request::FaultWait(wait))).hits
    }

    /// Ends it, and lets go of the packets, completions or ports that it holds.
    #[track_caller]
    pub fn release(&self) {
        granted(self.fabric.call::<RuleStatus>(&Request::FaultRelease {
            name: self.name.clone(),
        }));
    }
}

impl Drop for Fault<'_> {
    fn drop(&mut self) {
        let removed = self.fabric.call(&Request::FaultRemove {
            name: self.name.clone(),
        });
        if let Ok(RuleStatus {
            rule,
            hits: 0,
            optional: false,
            matched,
            ..
        }) = removed
            && !std::thread::panicking()
        {
            panic!("the rule `{rule}` never fired; its selectors matched {matched} times");
        }
    }
}
