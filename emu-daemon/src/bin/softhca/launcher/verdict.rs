//! What `run` says when its command has ended.

use softhca_control::{Entry, Report};
use softhca_types::{Reason, Severity};

use crate::status::who;
use softhca_daemon::log::{printable, say};

const MAX_WAITS: usize = 16;

/// Says what went wrong on the device, for a command that has failed.
pub(crate) fn announce_reasons(report: &Report) {
    if !report.reasons.is_empty() {
        say("the command failed. This is what last went wrong on the device, oldest first:");
    }
    for (index, Reason { text, count, .. }) in report.reasons.iter().enumerate() {
        say(format_args!("  {}{}", printable(text), repeats(*count)));
        source_of(report, Entry::Reason(index)).inspect(|line| say(format_args!("    {line}")));
    }
    if !report.waits.is_empty() {
        say("the command was stopped. This is what its processes were waiting for:");
    }
    for wait in report.waits.iter().take(MAX_WAITS) {
        say(format_args!(
            "  {}: {}",
            who(&wait.process),
            printable(&wait.text)
        ));
    }
    if let rest @ 1.. = report.waits.len().saturating_sub(MAX_WAITS) {
        say(format_args!("  and {rest} more, which --report lists"));
    }
    if report.reasons.is_empty() && report.waits.is_empty() && report.counters.bytes_received > 0 {
        (report.notes.iter()).for_each(|note| say(format_args!("note: {}", printable(note))));
    }
}

/// Prints the findings that are not allowed, errors last, and returns whether there is an error.
pub(crate) fn announce_findings(report: &Report) -> bool {
    let mut findings = Vec::from_iter(
        report
            .findings
            .iter()
            .zip(0..)
            .filter(|(it, _)| !it.allowed),
    );
    findings.sort_by_key(|(finding, _)| finding.severity);
    for &(finding, index) in &findings {
        let severity = match finding.severity {
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        say(format_args!(
            "{severity}: {} in {}: {}{}",
            finding.misuse.kind.name(),
            who(&finding.process),
            printable(&finding.misuse.message),
            repeats(finding.count)
        ));
        source_of(report, Entry::Finding(index)).inspect(|line| say(format_args!("  {line}")));
        say(format_args!("  {}", printable(&finding.hint)));
    }
    (findings.last()).is_some_and(|(worst, _)| worst.severity == Severity::Error)
}

/// A sentence that says where in the program a reason or finding comes from.
pub(crate) fn source_of(report: &Report, entry: Entry) -> Option<String> {
    let reported = report.sources.iter().find(|it| it.of == entry)?;
    let sentence = format!("{} {}.", reported.source.deed, reported.line.as_ref()?);
    Some(printable(&sentence).to_string())
}

/// Says so if the modelled network was slower than it was asked to be.
pub(crate) fn announce_host_limit(report: &Report) {
    host_limit(report).inspect(|sentence| say(sentence));
}

pub(super) fn host_limit(report: &Report) -> Option<String> {
    let network = report.network.filter(|network| network.host_limited)?;
    let share = 100 * network.busy_us / (network.busy_us + network.host_delay_us);
    Some(format!(
        "this host could not keep up with the network, which ran at {share}% of the speed asked for; that is not congestion"
    ))
}

fn repeats(count: u64) -> String {
    match count {
        0 | 1 => String::new(),
        _ => format!(" [and {} more like it]", count - 1),
    }
}
