//! Requests about faults, ports and captures.

use serde::{Deserialize, Serialize};
use softhca_fault::Rule;
use softhca_types::RunId;

/// A rule to put in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRule {
    /// The rule.
    pub rule: Rule,
    /// The run that reports on it and with which it ends. On a shared fabric it then touches only
    /// that run's processes.
    #[serde(default)]
    pub run: Option<RunId>,
    /// Its seed, instead of the fabric's.
    #[serde(default)]
    pub seed: Option<u64>,
}

/// What to wait for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HitWait {
    /// The rule.
    pub name: String,
    /// How many hits it must have in all. The default is 1.
    #[serde(default)]
    pub hits: Option<u64>,
    /// When to give up with `ETIMEDOUT`. The default is never.
    #[serde(default)]
    pub timeout_ms: Option<u64>,
}

/// A port to take down or bring up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortChange {
    /// The device's name.
    pub device: String,
    /// Its node, which is needed if several have a device of that name.
    #[serde(default)]
    pub node: Option<String>,
    /// The new state.
    pub up: bool,
    /// Whether the GIDs move to other indexes.
    #[serde(default)]
    pub renumber_gids: bool,
}
