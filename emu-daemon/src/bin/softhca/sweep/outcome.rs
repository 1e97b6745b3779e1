//! What it means that a run did not report the failure, and how such runs are listed.

use std::io::{self, Write};

use softhca_fault::{Calls, Function};
use softhca_types::ObjectKind;
use softhca_types::words::counted;

use super::plan::Victim;
use crate::trials::results::{Excuse, Failure, replay_line};
use crate::trials::runner::{Ending, Trial};

/// What the runs that are set apart have done, in the order in which they are listed.
const HEADINGS: [(Excuse, &str); 3] = [
    (Excuse::IgnoredDestroy, "ignored an error while tidying up"),
    (Excuse::Retry, "made the call again, and succeeded"),
    (
        Excuse::LibraryProbe,
        "had a library go on without what it had asked for",
    ),
];

/// `census` has the calls of a run in which none failed.
pub(super) fn excuse(victim: &Victim, trial: &Trial, census: &[Calls]) -> Option<Excuse> {
    let count = |calls: &mut dyn Iterator<Item = &Calls>| -> u64 {
        calls
            .filter(|it| it.verb == victim.verb)
            .map(|it| it.count)
            .sum()
    };
    let rules = trial.report.iter().flat_map(|report| &report.faults);
    let made = count(&mut rules.flat_map(|rule| &rule.calls));
    let gives_up = [
        Function::DestroyId,
        Function::Disconnect,
        Function::DetachMcast,
        Function::LeaveMulticast,
    ];
    let destroys = ObjectKind::ALL
        .iter()
        .map(|kind| Function::destroying(*kind));
    if trial.ending != Ending::Succeeded || trial.stops.iter().any(|it| it.is_crash()) {
        None
    } else if destroys.chain(gives_up).any(|verb| verb == victim.verb) {
        Some(Excuse::IgnoredDestroy)
    } else if made > count(&mut census.iter()) || victim.verb == Function::PollCq {
        Some(Excuse::Retry)
    } else {
        victim.is_in_library.then_some(Excuse::LibraryProbe)
    }
}

/// How a run ended, in the same words as all that ended alike.
pub(super) fn summary(victim: &Victim, trial: &Trial) -> String {
    let crashes = trial.stops.iter().filter(|stop| stop.is_crash());
    let crash = crashes.min_by_key(|stop| stop.is_deliberate);
    let mut stops = Vec::from_iter(trial.stops.iter().map(ToString::to_string));
    stops.sort();
    stops.dedup();
    match crash {
        Some(crash) => crash.to_string(),
        None if stops.is_empty() => {
            format!("the command {} after {} failed", trial.ending, victim.id())
        }
        None => stops.join("; "),
    }
}

/// Lists runs that end alike together, and those with an excuse last. Each has its failing call
/// beside it.
pub(super) fn print(out: &mut impl Write, runs: &[(&Failure, &Victim)]) -> io::Result<()> {
    let mut bugs = Vec::from_iter(runs.iter().filter(|(run, _)| run.set_apart.is_none()));
    bugs.sort_by_key(|(run, _)| (&run.result, &run.summary));
    if !bugs.is_empty() {
        writeln!(out, "{:<19} FAILING CALL", "RESULT")?;
    }
    for alike in bugs.chunk_by(|(a, _), (b, _)| (&a.result, &a.summary) == (&b.result, &b.summary))
    {
        writeln!(out, "{}", alike[0].0.explanation)?;
        if alike.len() > 1 {
            writeln!(out, "    The same happened when each of these failed:")?;
        }
        (alike[1..].iter()).try_for_each(|(_, victim)| writeln!(out, "        {victim}"))?;
    }
    for (excuse, heading) in HEADINGS {
        let own = runs.iter().filter(|(run, _)| run.set_apart == Some(excuse));
        let mut verbs = Vec::from_iter(own.map(|(_, victim)| victim.verb.c_name()));
        let count = verbs.len();
        verbs.sort_unstable();
        verbs.dedup();
        if count > 0 {
            writeln!(
                out,
                "Set apart: {} {heading} ({}).",
                counted(count, "run"),
                verbs.join(", ")
            )?;
        }
    }
    if bugs.len() < runs.len() {
        writeln!(
            out,
            "--report lists them. They count for the exit status until --baseline accepts them."
        )?;
    }
    Ok(())
}

/// A run's row, the command that repeats it, and where its processes ended if that is known.
pub(super) fn explanation(
    victim: &Victim,
    trial: &Trial,
    replay: &[String],
) -> anyhow::Result<String> {
    let mut text = format!(
        "{:<19} {victim}\n    {}",
        trial.ending.to_string(),
        replay_line(replay)?
    );
    if !trial.stops.is_empty() {
        text += &format!("\n    {}", summary(victim, trial));
    }
    Ok(text)
}
