//! Which calls to fail, and the rules that single them out.

use std::collections::BTreeSet;
use std::fmt;

use rustc_hash::FxHashMap;
use softhca_fault::{CallSite, Calls, Function, quote};

use crate::trials::labels::shortest_pattern;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Each {
    #[default]
    Site,
    Call,
}

/// One call that is made to fail.
#[derive(Debug)]
pub(super) struct Victim {
    /// Selects the process, unless it is the only one.
    label: Option<String>,
    pub(super) verb: Function,
    nth: u64,
    place: Option<String>,
    /// An installed library has made the call.
    pub(super) is_in_library: bool,
}

impl Victim {
    /// Names the call in a way that adding other calls does not change.
    pub(super) fn id(&self) -> String {
        let place = self
            .place
            .clone()
            .unwrap_or_else(|| format!("#{}", self.nth));
        format!("{} at {place}", self.verb)
    }

    pub(super) fn rule(&self, errno: &str) -> String {
        let label = self
            .label
            .as_ref()
            .map(|label| format!(",label={}", quote(label)));
        format!(
            "fail={errno},verb={},nth={}{}",
            self.verb.name(),
            self.nth,
            label.unwrap_or_default()
        )
    }
}

impl fmt::Display for Victim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} #{}", self.verb, self.nth)?;
        if let Some(place) = &self.place {
            write!(f, " at {}", place.escape_debug())?;
        }
        match &self.label {
            Some(label) => write!(f, " in {label:?}"),
            None => Ok(()),
        }
    }
}

pub(super) fn victims(calls: &[Calls], each: Each) -> Vec<Victim> {
    let labels = BTreeSet::from_iter(calls.iter().map(|calls| calls.label.as_str()));
    let places = FxHashMap::from_iter(calls.iter().map(|calls| {
        (
            (&calls.label, calls.verb, calls.first),
            calls
                .site
                .as_ref()
                .map(|site| crate::source::describe(site, 1)),
        )
    }));
    let mut planned = FxHashMap::default();
    let mut victims = Vec::new();
    for calls in calls {
        let before: &mut u64 = planned.entry((&calls.label, calls.verb)).or_default();
        let numbers = match each {
            // Calls from unknown places may all come from different ones.
            Each::Site if calls.place.is_none() => {
                calls.first..calls.first + calls.count.min(MAX_UNPLACED)
            }
            Each::Site => calls.first..calls.first + 1,
            Each::Call => *before + 1..*before + 1 + calls.count,
        };
        *before += calls.count;
        let label = (labels.len() > 1).then(|| shortest_pattern(&calls.label, &labels));
        victims.extend(numbers.map(|nth| {
            Victim {
                label: label.clone(),
                verb: calls.verb,
                is_in_library: calls.site.as_ref().is_some_and(is_in_library),
                nth,
                place: places
                    .get(&(&calls.label, calls.verb, nth))
                    .and_then(|place| place.clone()),
            }
        }));
    }
    victims
}

fn is_in_library(site: &CallSite) -> bool {
    let caller = site.frames.first().map_or("", |(path, _)| path);
    let is_installed = ["/usr/", "/lib"]
        .iter()
        .any(|root| caller.starts_with(root));
    is_installed && caller.contains(".so") || site.is_by_rdmacm
}

/// How many calls of one verb are tried when their sites are not known.
const MAX_UNPLACED: u64 = 8;

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(each: Each) -> Vec<String> {
        let calls = |label: &str, first, count| Calls {
            label: label.into(),
            verb: Function::RegMr,
            place: Some("app+0x10".into()),
            first,
            count,
            site: None,
        };
        let calls = [
            calls("0 app -s /tmp/a,b", 1, 2),
            calls("0 app", 1, 1),
            calls("0 app -s /tmp/a,b", 2, 1),
        ];
        victims(&calls, each)
            .iter()
            .map(|victim| victim.rule("EIO").replace("fail=EIO,verb=reg_mr,", ""))
            .collect()
    }

    #[test]
    fn each_site_or_call_gets_a_rule_for_its_process_alone() {
        assert_eq!(
            rules(Each::Site),
            [
                "nth=1,label=0 app -s*",
                "nth=1,label=0 app",
                "nth=2,label=0 app -s*"
            ]
        );
        assert_eq!(
            rules(Each::Call),
            [
                "nth=1,label=0 app -s*",
                "nth=2,label=0 app -s*",
                "nth=1,label=0 app",
                "nth=3,label=0 app -s*"
            ]
        );
    }
}
