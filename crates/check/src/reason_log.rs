//! The last few distinct things that went wrong in a run.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use softhca_hca::Subject;
use softhca_types::{Instant, Reason, Topic};

use crate::{Diagnosis, Process, Refused};

/// How many reasons of each weight are kept.
const KEPT: usize = 8;
/// For how many processes one refusal is remembered apart.
const PROCESSES: usize = 64;

/// Reasons that differ only in their numbers count as one, of which the latest is kept. Packets
/// that were dropped or must be repeated are kept apart, so that no flood of them hides a failure.
#[derive(Clone, Debug, Default)]
pub struct ReasonLog {
    /// Oldest first.
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    likeness: Likeness,
    count: u64,
    time: Instant,
    failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Likeness {
    Refusal(u64),
    Completion { code: u16, root: u16 },
    Packet { root: u16, is_passing: bool },
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a flood must not allocate")]
enum Failure {
    /// The latest case of each process with its count, the latest of all last.
    Refused(Vec<(Refused, u64)>),
    Incident(Diagnosis),
}

impl Entry {
    fn is_passing(&self) -> bool {
        matches!(self.likeness, Likeness::Packet { is_passing, .. } if is_passing)
    }
}

impl ReasonLog {
    /// Notes an incident.
    pub fn incident(&mut self, now: Instant, diagnosis: &Diagnosis) {
        let root = diagnosis.root().code();
        let likeness = match diagnosis.incident.subject {
            Subject::Completion { .. } => {
                // The completion's sentence says what became of the packets.
                self.entries.retain(
                    |entry| !matches!(entry.likeness, Likeness::Packet { root: own, .. } if own == root),
                );
                let code = diagnosis.incident.cause.code();
                Likeness::Completion { code, root }
            }
            _ => Likeness::Packet {
                root,
                is_passing: diagnosis.is_passing(),
            },
        };
        self.add(Entry {
            likeness,
            count: 1,
            time: now,
            failure: Failure::Incident(diagnosis.clone()),
        });
    }

    /// Notes a refusal.
    pub fn refused(&mut self, now: Instant, mut refused: Refused) {
        let mut shape = FxHasher::default();
        for text in [&mut refused.name, &mut refused.refusal.message] {
            *text = crate::bounded(std::mem::take(text));
            text.split(' ')
                .filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()))
                .for_each(|word| word.hash(&mut shape));
        }
        self.add(Entry {
            likeness: Likeness::Refusal(shape.finish()),
            count: 1,
            time: now,
            failure: Failure::Refused(vec![(refused, 1)]),
        });
    }

    /// Forgets the refusals that their processes have got over. A program may only seem to get
    /// over a fault, so that stays a reason.
    pub fn forget(&mut self, is_overcome: impl Fn(&Refused) -> bool) {
        self.entries.retain_mut(|entry| {
            let Failure::Refused(cases) = &mut entry.failure else {
                return true;
            };
            let gone = cases.extract_if(.., |(it, _)| !it.is_injected && is_overcome(it));
            entry.count -= gone.map(|(_, count)| count).sum::<u64>();
            !cases.is_empty()
        });
    }

    fn add(&mut self, mut new: Entry) {
        let same = (self.entries.iter()).rposition(|entry| entry.likeness == new.likeness);
        if let Some(at) = same {
            let old = self.entries.remove(at);
            new.count += old.count;
            if let (Failure::Refused(mut cases), Failure::Refused(later)) =
                (old.failure, &mut new.failure)
            {
                for (refused, count) in &mut *later {
                    let own = cases.extract_if(.., |(other, _)| other.process == refused.process);
                    *count += own.map(|(_, count)| count).sum::<u64>();
                }
                cases.append(later);
                *later = cases.split_off(cases.len().saturating_sub(PROCESSES));
            }
        } else {
            let rivals = self.entries.iter().enumerate().rev();
            let mut rivals = rivals.filter(|(_, entry)| entry.is_passing() == new.is_passing());
            if let Some((oldest, _)) = rivals.nth(KEPT - 1) {
                self.entries.remove(oldest);
            }
        }
        self.entries.push(new);
    }

    /// The last reasons of several logs, oldest first. Failures crowd out the rest.
    pub fn reasons<'a>(
        logs: impl IntoIterator<Item = &'a Self>,
    ) -> Vec<(Reason, Option<(Process, Topic)>)> {
        let mut all: Vec<_> = logs.into_iter().flat_map(|it| &it.entries).collect();
        all.sort_by_key(|entry| entry.time);
        let mut merged = Self::default();
        all.into_iter().for_each(|entry| merged.add(entry.clone()));
        let mut excess = merged.entries.len().saturating_sub(KEPT);
        merged.entries.retain(|entry| {
            let goes = excess > 0 && entry.is_passing();
            excess -= usize::from(goes);
            !goes
        });
        let reason = |Entry { count, failure, .. }| {
            let (text, code, topic) = match failure {
                Failure::Refused(mut cases) => {
                    let (latest, _) = cases.pop()?;
                    let topic = Topic::Refusal(latest.refusal.message.clone());
                    (latest.to_string(), None, Some((latest.process, topic)))
                }
                Failure::Incident(it) => (it.to_string(), Some(it.root().code()), it.topic()),
            };
            Some((Reason { text, count, code }, topic))
        };
        merged.entries.into_iter().filter_map(reason).collect()
    }
}

#[cfg(test)]
mod tests {
    use softhca_fault::Function;
    use softhca_hca::{Grh, Incident};
    use softhca_types::{Cause, Qpn, refusal};

    use super::*;

    fn refuse(log: &mut ReasonLog, time: u64, message: &str) {
        let refusal = refusal!(EINVAL, "{message}");
        let refused = Refused::new(Function::CreateQp, Process::default(), refusal);
        log.refused(Instant(time), refused);
    }

    fn drop_packet(log: &mut ReasonLog, time: u64, cause: Cause) {
        let subject = Subject::Dropped {
            opcode: Default::default(),
            route: Grh::default(),
            dest_qp: Qpn(7),
            src_qp: None,
        };
        let diagnosis = Diagnosis {
            incident: Incident {
                qp: None,
                peer: None,
                subject,
                cause,
            },
            end: None,
            process: Process::default(),
            sender: None,
            is_silent: false,
            evidence: None,
        };
        log.incident(Instant(time), &diagnosis);
    }

    #[test]
    fn reasons_that_differ_in_numbers_count_as_one() {
        let mut log = ReasonLog::default();
        for size in [1024, 512, 256] {
            refuse(&mut log, 0, &format!("max_inline_data is {size}"));
        }
        let [(reason, _)] = ReasonLog::reasons([&log]).try_into().unwrap();
        assert_eq!(
            (reason.text.as_str(), reason.count),
            (
                "ibv_create_qp failed with EINVAL: max_inline_data is 256",
                3
            )
        );
    }

    #[test]
    fn only_a_rule_makes_a_refusal_stay_whatever_its_words() {
        let mut log = ReasonLog::default();
        for (message, is_injected) in [("no device \"fault rule\"", false), ("no", true)] {
            let refusal = refusal!(EINVAL, "{message}");
            let refused = Refused {
                is_injected,
                ..Refused::named("ibv_create_qp_ex".into(), Process::default(), refusal)
            };
            log.refused(Instant(0), refused);
        }
        log.forget(|refused| refused.function == Some(Function::CreateQp));
        let [(reason, _)] = ReasonLog::reasons([&log]).try_into().unwrap();
        assert_eq!(reason.text, "ibv_create_qp_ex failed with EINVAL: no");
    }

    #[test]
    fn one_process_getting_over_a_refusal_leaves_that_of_another() {
        let mut log = ReasonLog::default();
        for pid in [1, 2, 2] {
            let process = Process {
                pid: Some(pid),
                run: None,
            };
            let refused = Refused::new(Function::AllocPd, process, refusal!(ENOMEM, "full"));
            log.refused(Instant(0), refused);
        }
        log.forget(|refused| refused.process.pid == Some(2));
        let [(reason, _)] = ReasonLog::reasons([&log]).try_into().unwrap();
        assert!(
            reason.text.contains("(pid 1)") && reason.count == 1,
            "{reason:?}"
        );
    }

    #[test]
    fn dropped_packets_do_not_hide_failures() {
        let mut log = ReasonLog::default();
        for letter in 'a'..='z' {
            refuse(&mut log, 0, &letter.to_string());
        }
        for time in 1..1000 {
            drop_packet(&mut log, time, Cause::NoReceive);
            drop_packet(&mut log, time, Cause::PortDown);
        }
        assert_eq!(log.entries.len(), KEPT + 2);
        let reasons = ReasonLog::reasons([&log]);
        let letters = reasons.iter().map(|(reason, _)| reason.text.chars().last());
        assert_eq!(letters.flatten().collect::<String>(), "stuvwxyz");
    }

    #[test]
    fn logs_merge_in_order_of_time() {
        let (mut outer, mut inner) = <(ReasonLog, ReasonLog)>::default();
        drop_packet(&mut outer, 3, Cause::NoReceive);
        drop_packet(&mut inner, 1, Cause::NoReceive);
        drop_packet(&mut inner, 2, Cause::PortDown);
        let reasons = ReasonLog::reasons([&outer, &inner]);
        let seen = Vec::from_iter(
            reasons
                .iter()
                .map(|(reason, _)| (reason.code, reason.count)),
        );
        assert_eq!(seen, [(Some(0x50b), 1), (Some(0x401), 2)]);
    }
}
