//! The files of `--report` and `--html`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use softhca_control::Report;

pub(crate) struct ReportFile {
    path: PathBuf,
    file: File,
}

impl ReportFile {
    /// Creates the file before the command runs: a bad path costs no time, and no stale report
    /// can pass for this run's.
    pub(crate) fn create(path: PathBuf) -> Result<Self> {
        let file = File::create(&path);
        let file = file.with_context(|| format!("cannot create the report {}", path.display()))?;
        Ok(Self { path, file })
    }

    pub(crate) fn write(self, report: &Report) -> Result<()> {
        self.write_text(&(serde_json::to_string_pretty(report)? + "\n"))
    }

    pub(crate) fn write_page(self, title: &str, report: &Report) -> Result<()> {
        let counters = &report.counters;
        let mut summary = vec![format!(
            "{} packets with {} payload bytes were sent: {} dropped, {} sent again. The seed was {}.",
            counters.packets_sent,
            counters.bytes_sent,
            counters.packets_dropped,
            counters.retransmits,
            report.seed
        )];
        summary.extend(report.network.map(|network| {
            let links = network.counters;
            format!("Ports were paused for {} µs in all. The switch dropped {} packets and marked {}, which {} CNPs answered.", links.port_xmit_wait, links.port_xmit_discards, links.np_ecn_marked_roce_packets, links.np_cnp_sent)
        }));
        summary.extend(
            super::verdict::host_limit(report).map(|sentence| format!("Note: {sentence}.")),
        );
        summary.extend(
            report
                .findings
                .iter()
                .map(|it| format!("{}: {}", it.misuse.kind.name(), it.misuse.message)),
        );
        self.write_text(&softhca_capture::page(
            title,
            &summary,
            &report.timeline.clone().unwrap_or_default(),
            serde_json::Value::Null,
        ))
    }

    /// A reader such as `head` may have seen enough, which is no failure.
    pub(crate) fn write_text(mut self, text: &str) -> Result<()> {
        match self.file.write_all(text.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => {
                written.with_context(|| format!("cannot write the report {}", self.path.display()))
            }
        }
    }
}
