//! A whole rule.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use softhca_types::FabricConfig;

use crate::dice::Dice;
use crate::selector::{PartySelector, TrafficSelector};
use crate::syntax::{Parsed, Terms, Word, unknown};
use crate::trigger::Trigger;
use crate::{Action, Layer, ParseError};

/// `ACTION[=VALUE][,KEY[=VALUE]]...`. It displays and serializes as it was written.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    text: String,
    pub(crate) keyword: String,
    pub(crate) name: Option<String>,
    pub(crate) optional: bool,
    pub(crate) action: Action,
    pub(crate) party: PartySelector,
    pub(crate) traffic: TrafficSelector,
    pub(crate) trigger: Trigger,
    /// Tells this rule's random choices from another's. Renaming or respelling keeps it.
    pub(crate) dice: Dice,
}

impl Rule {
    /// What the rule does.
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// Whether the seed matters to it.
    pub fn is_random(&self) -> bool {
        self.is_by_chance() || self.action.is_random()
    }

    /// Whether chance decides if it fires.
    pub fn is_by_chance(&self) -> bool {
        self.trigger.p.is_some_and(|p| 0.0 < p && p < 1.0)
    }

    /// Whether this strikes a device by the clock, rather than on meeting a certain packet.
    pub(crate) fn is_timed(&self) -> bool {
        self.action.layer() == Layer::Device
            && !self.trigger.picks()
            && !self.traffic.narrows_packets()
    }

    /// Refuses names of nodes and devices that `fabric` does not have.
    pub fn check_names(&self, fabric: &FabricConfig) -> Result<(), String> {
        let nodes = || fabric.devices.iter().map(|device| device.node.as_str());
        let devices = || fabric.devices.iter().map(|device| device.name.as_str());
        let check = |what, name: Option<&str>, mut known: Vec<&str>| match name {
            Some(name) if !known.contains(&name) => {
                known.sort_unstable();
                known.dedup();
                Err(format!(
                    "in rule `{self}`: {}",
                    unknown(what, name, known.into_iter())
                ))
            }
            _ => Ok(()),
        };
        check("node", self.party.node.as_deref(), nodes().collect())?;
        check("device", self.party.device.as_deref(), devices().collect())?;
        if let Action::Partition(partition) = &self.action {
            for side in partition.local_sides() {
                check(
                    "node or device",
                    Some(side),
                    nodes().chain(devices()).collect(),
                )?;
            }
        }
        Ok(())
    }
}

impl FromStr for Rule {
    type Err = ParseError;

    fn from_str(text: &str) -> Parsed<Self> {
        let text = text.trim();
        let mut terms = Terms::split(text)?;
        let name = terms.value("name", parse_name)?;
        let optional = terms.flag("optional")?;
        let dice = Dice::default().with_text(&terms.canonical());
        let (keyword, action) = Action::parse(&mut terms)?;
        let party = PartySelector::parse(&mut terms, action.layer())?;
        let mut traffic = TrafficSelector::parse(&mut terms, action.layer())?;
        let mut trigger = Trigger::parse(&mut terms)?;
        terms.finish()?;
        action
            .settle(&mut traffic, &mut trigger)
            .map_err(|problem| terms.action.key.error(problem))?;
        Ok(Self {
            text: text.to_owned(),
            keyword: keyword.to_owned(),
            name,
            optional,
            action,
            party,
            traffic,
            trigger,
            dice,
        })
    }
}

/// A name starts with a letter, which tells `after=NAME` from `after=2s`.
fn parse_name(word: Word) -> Parsed<String> {
    let name = word.as_str();
    let allowed = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    match name.starts_with(char::is_alphabetic) && name.chars().all(allowed) {
        true => Ok(name.to_owned()),
        false => Err(word.error("a name is a letter followed by letters, digits, `-`, `_` or `.`")),
    }
}

impl TryFrom<String> for Rule {
    type Error = ParseError;

    fn try_from(text: String) -> Parsed<Self> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.text
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Rule {}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
