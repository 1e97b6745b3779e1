//! `softhca trace`

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use softhca_capture::{Options, Trace};
use softhca_types::{Qpn, words};

/// Draw a capture as a ladder diagram, in which drops, NAKs and retransmissions stand out
///
/// It reads pcap and pcapng, from --capture or from tcpdump: Ethernet, VLAN or Linux cooked.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca run --capture app.pcapng -- ./app
  softhca trace app.pcapng
  softhca trace app.pcapng --qp 0x12 --rows 1000
  softhca trace app.pcapng --html app.html")]
pub(super) struct Args {
    /// The capture
    file: PathBuf,

    /// Write one self-contained page instead
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,

    /// Only the traffic to and from this QP number
    #[arg(long, value_name = "N", value_parser = qp_number)]
    qp: Option<Qpn>,

    /// Only the traffic to and from this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// Only the traffic to and from processes with this label; * and ? are wildcards
    #[arg(long, value_name = "LABEL")]
    label: Option<String>,

    /// Draw the first N rows, then N more of only trouble [default: 200, or 2000 with --html]
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let unreadable = || format!("cannot read {}", self.file.display());
        let file = File::open(&self.file).with_context(unreadable)?;
        let rows = self
            .rows
            .unwrap_or(if self.html.is_some() { 2000 } else { 200 });
        let trace = Trace::read(
            &file,
            Options {
                qp: self.qp,
                rows,
                node: self.node,
                label: self.label,
            },
        )
        .with_context(unreadable)?;
        let Some(page) = &self.html else {
            anstream::stdout().write_all(trace.to_string().as_bytes())?;
            return Ok(ExitCode::SUCCESS);
        };
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let same = fs::metadata(page).map(identity).ok() == Some(identity(file.metadata()?));
        ensure!(!same, "--html names the capture itself");
        let title = self.file.file_name().unwrap_or_default().to_string_lossy();
        fs::write(page, trace.html(&title))
            .with_context(|| format!("cannot write {}", page.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn qp_number(text: &str) -> Result<Qpn, String> {
    let number = u32::try_from(words::size(text)?).ok().map(Qpn);
    number
        .filter(|&qpn| qpn <= Qpn::MULTICAST)
        .ok_or_else(|| "a QP number has 24 bits".into())
}
