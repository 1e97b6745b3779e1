//! Says what a shrunk failure means.

use std::fmt::Write;

use anyhow::Result;
use softhca_control::Entry;
use softhca_fault::{Behaviour, Place, RuleStatus};

use super::shrink::Shrunk;
use super::subject::{Case, Subject};
use crate::trials::results::{Failure, replay_line, replay_words};
use crate::trials::runner::{Ending, Runner, Trial};
use softhca_daemon::log::printable;

/// It makes providers say where each call comes from.
const SITES: &str = "mark-calls,verb=post_send|post_recv,optional";
const SHOWN_PLACES: usize = 4;
const SHOWN_LINES: usize = 12;
const SHOWN_PROCESSES: usize = 16;

pub(super) fn explain(
    subject: &Subject,
    runner: &mut Runner,
    Shrunk {
        case,
        trial,
        may_be_time_out,
    }: &Shrunk,
) -> Result<Failure> {
    let repeats = if trial.ending == Ending::Hung { 2 } else { 10 };
    let mut failures_of = |case: &Case, runs: u32| -> Result<u32> {
        (0..runs)
            .map(|_| {
                Ok(u32::from(
                    subject.run(runner, case)?.ending != Ending::Succeeded,
                ))
            })
            .sum()
    };
    let (repeated, plainly) = (
        failures_of(case, repeats)?,
        failures_of(&Case::plain(case.seed), 3)?,
    );
    let behaviours = Vec::from_iter(case.behaviours());
    let sites = match behaviours.iter().any(|it| it.is_about_new_objects()) {
        true => SITES.replace("verb=", "verb=create_qp|create_cq|reg_mr|"),
        false => SITES.into(),
    };
    let rules = [&case.rules[..], &[sites.parse()?]].concat();
    let with_sites = subject.run(runner, &Case { rules, ..*case })?.report;
    let rules = with_sites.as_ref().or(trial.report.as_ref());

    let mut text = format!("the command {}.\n", trial.ending);
    if plainly > 0 {
        writeln!(
            text,
            "It also failed in {plainly} of 3 runs without chaos, so what follows may not be the cause."
        )?;
    } else if 2 * repeated < repeats {
        text += "It fails only now and then, perhaps without chaos too, so what follows may not be the cause.\n";
    }
    for behaviour in &behaviours {
        describe(
            &mut text,
            behaviour,
            rules.map_or(&[], |report| &report.faults),
        )?;
    }
    describe_ending(&mut text, trial)?;
    if *may_be_time_out {
        text += "\nIt took many holds, and long ones. If the program has a time-out of its own, that may be all that failed.\n";
    }
    let replay = replay_words(&subject.arguments(case));
    write!(
        text,
        "\nThis repeated it in {repeated} of {repeats} runs:\n    {}",
        replay_line(&replay)?
    )?;
    let names = Vec::from_iter(behaviours.iter().map(|it| it.name.to_owned()));
    let assumptions = Vec::from_iter(behaviours.iter().map(|it| it.assumption));
    Ok(Failure {
        id: names.join("+"),
        result: trial.ending.to_string(),
        summary: format!(
            "{}: it assumes {}",
            names.join(", "),
            assumptions.join(", and ")
        ),
        behaviours: names,
        explanation: text,
        replay,
        ..Failure::default()
    })
}

fn describe(text: &mut String, behaviour: &Behaviour, rules: &[RuleStatus]) -> std::fmt::Result {
    let Behaviour {
        name,
        deed,
        authority,
        assumption,
        fix,
        ..
    } = behaviour;
    writeln!(text, "\nThe device {deed} ({name}):")?;
    let own = rules.iter().filter(|rule| rule.rule.keyword() == *name);
    let mut lines = Vec::new();
    for Place {
        label,
        qp_order,
        what,
        site,
        ..
    } in own.flat_map(|rule| &rule.places)
    {
        let qp = qp_order.map(|order| format!(", QP {order}"));
        let site = site
            .as_ref()
            .map(|site| format!(", from {}", crate::source::describe(site, 2)));
        let (qp, site) = (qp.unwrap_or_default(), site.unwrap_or_default());
        let line = format!("{what}{site}, in \"{label:.60}\"{qp}");
        if !lines.contains(&line) {
            writeln!(text, "    {}", printable(&line))?;
            lines.push(line);
        }
        if lines.len() == SHOWN_PLACES {
            break;
        }
    }
    writeln!(
        text,
        "An adapter may do that: see {authority}.\nThe program assumes {assumption}.\n{fix}"
    )
}

/// Where its processes crashed or waited, what the device says, and what they said themselves.
fn describe_ending(text: &mut String, trial: &Trial) -> std::fmt::Result {
    let waits = trial
        .report
        .as_ref()
        .map_or(&[][..], |report| &report.waits);
    let mut processes = Vec::new();
    for stop in trial.stops.iter().take(SHOWN_PROCESSES) {
        processes.push(stop.to_string());
        let own = waits
            .iter()
            .filter(|wait| wait.process.pid == Some(stop.pid));
        processes.extend(own.map(|wait| format!("    {}", printable(&wait.text))));
    }
    let others = waits.iter().filter(|wait| {
        trial
            .stops
            .iter()
            .all(|stop| Some(stop.pid) != wait.process.pid)
    });
    let others = others.map(|wait| {
        format!(
            "{}: {}",
            crate::status::who(&wait.process),
            printable(&wait.text)
        )
    });
    processes.extend(others.take(SHOWN_PROCESSES));

    let mut reasons = Vec::new();
    if let Some(report) = &trial.report {
        for (index, reason) in report.reasons.iter().enumerate() {
            reasons.push(printable(&reason.text).to_string());
            let source = crate::launcher::source_of(report, Entry::Reason(index));
            reasons.extend(source.map(|line| format!("    {line}")));
        }
        let findings = report
            .findings
            .iter()
            .filter(|it| it.severity == softhca_types::Severity::Error);
        reasons.extend(findings.map(|it| {
            format!(
                "{}: {}",
                it.misuse.kind.name(),
                printable(&it.misuse.message)
            )
        }));
    }
    let mut output = Vec::from_iter(trial.own_lines().rev().take(SHOWN_LINES));
    output.reverse();
    let output = Vec::from_iter(
        output
            .iter()
            .map(|line| format!("{:.300}", printable(line).to_string())),
    );

    for (heading, lines) in [
        ("This is where its processes were", processes),
        ("This is what last went wrong on the device", reasons),
        ("Its last output was", output),
    ] {
        if !lines.is_empty() {
            writeln!(text, "\n{heading}:\n    {}", lines.join("\n    "))?;
        }
    }
    Ok(())
}
