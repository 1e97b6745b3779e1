//! A stale registration needs no chaos: the checker sees it in one run.

use anyhow::Result;
use softhca_types::FindingKind;

use super::subject::{Case, Subject};
use crate::trials::results::{Failure, replay_line, replay_words};
use crate::trials::runner::Runner;
use softhca_daemon::log::printable;

const KIND: FindingKind = FindingKind::RegionRemapped;

pub(super) fn check(subject: &Subject, runner: &mut Runner, seed: u64) -> Result<Option<Failure>> {
    let arguments = [
        vec!["--strict".into()],
        subject.arguments(&Case::plain(seed)),
    ]
    .concat();
    let Some(report) = runner.run(&arguments)?.report else {
        return Ok(None);
    };
    let Some((index, finding)) = (0..)
        .zip(&report.findings)
        .find(|(_, it)| it.misuse.kind == KIND)
    else {
        return Ok(None);
    };
    let source = crate::launcher::source_of(&report, softhca_control::Entry::Finding(index));
    let source = source
        .map(|line| format!("\n    {line}"))
        .unwrap_or_default();
    let replay = replay_words(&arguments);
    let explanation = format!(
        "the command uses a stale registration ({}):\n    {}{source}\n{}\n\nThis shows it:\n    {}",
        KIND.name(),
        printable(&finding.misuse.message),
        finding.hint,
        replay_line(&replay)?
    );
    Ok(Some(Failure {
        id: KIND.name().into(),
        result: "used a stale registration".into(),
        summary: printable(&finding.misuse.message).to_string(),
        behaviours: vec![KIND.name().into()],
        explanation,
        replay,
        ..Failure::default()
    }))
}
