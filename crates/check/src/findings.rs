//! A run's findings.

use rustc_hash::FxHashMap;
use softhca_types::{Culprit, Finding, FindingKind, Misuse};

/// Further processes share one finding of each kind.
const MAX_FINDINGS: usize = 1024;

/// Later cases of a finding are only counted.
const DESCRIBED: u64 = 64;
const MAX_OBJECTS: usize = 8;

/// One finding for each kind and process, in bounded memory.
#[derive(Debug, Default)]
pub struct Findings {
    found: Vec<Finding>,
    places: FxHashMap<(FindingKind, Option<i32>), usize>,
}

impl Findings {
    /// Counts cases of a kind. A flood of them is not asked to `describe` itself.
    pub fn add(
        &mut self,
        kind: FindingKind,
        process: &Culprit,
        count: u64,
        describe: impl FnOnce() -> Misuse,
    ) {
        let is_new = !self.places.contains_key(&(kind, process.pid));
        let nobody = Culprit::default();
        let is_crowded = is_new && self.found.len() >= MAX_FINDINGS;
        let process = if is_crowded { &nobody } else { process };
        let place = *self.places.entry((kind, process.pid)).or_insert_with(|| {
            self.found.push(Finding {
                misuse: Misuse {
                    kind,
                    objects: Vec::new(),
                    message: String::new(),
                },
                severity: kind.severity(),
                allowed: false,
                process: process.clone(),
                count: 0,
                hint: kind.hint().into(),
            });
            self.found.len() - 1
        });
        let Finding {
            misuse,
            count: total,
            ..
        } = &mut self.found[place];
        if *total < DESCRIBED {
            let case = describe();
            if misuse.message.is_empty() {
                misuse.message = crate::bounded(case.message);
            }
            for object in case.objects.into_iter().map(crate::bounded) {
                if misuse.objects.len() < MAX_OBJECTS && !misuse.objects.contains(&object) {
                    misuse.objects.push(object);
                }
            }
        }
        *total = total.saturating_add(count);
    }

    /// In the order in which they were first seen.
    pub fn all(&self) -> &[Finding] {
        &self.found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_processes_and_objects_are_counted_in_bounded_memory() {
        let (mut findings, kind) = (Findings::default(), FindingKind::CqOverrun);
        for pid in 0..2000 {
            let process = Culprit {
                pid: Some(pid),
                ..Culprit::default()
            };
            for cq in 0..20 {
                findings.add(kind, &process, 1, || Misuse {
                    kind,
                    objects: vec![format!("CQ {cq}")],
                    message: format!("case {cq}"),
                });
            }
        }
        let all = findings.all();
        assert_eq!(all.len(), MAX_FINDINGS + 1);
        assert_eq!(all.iter().map(|it| it.count).sum::<u64>(), 40_000);
        assert_eq!(all[0].misuse.message, "case 0");
        assert_eq!(all[0].misuse.objects.len(), MAX_OBJECTS);
    }
}
