//! `softhca bench`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use crate::bench::{self, Bound, MEASURES, Spread, TARGETS};

/// Measure the device beside TCP and this machine's limits
///
/// All measures run in turn, several times over. Compare them only within one run, and on a
/// machine that has nothing else to do.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca bench
  softhca bench --runs 9 lat          only the latencies
  softhca bench --json limit tcp      only what the device is compared with")]
pub(super) struct Args {
    /// Run only the measures whose name contains one of these
    #[arg(value_name = "WORD")]
    words: Vec<String>,

    /// How often to run each measure
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    runs: u32,

    /// Print JSON: for each measure its median, min, max and targets
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Target {
    #[serde(flatten)]
    bound: Bound,
    /// The measure that it is a multiple of.
    of: Option<&'static str>,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let names: Vec<_> = MEASURES.iter().map(|measure| measure.name).collect();
        for word in &self.words {
            ensure!(
                names.iter().any(|name| name.contains(word)),
                "no measure has {word:?} in its name; they are {}",
                names.join(", ")
            );
        }
        let is_chosen =
            |name: &str| self.words.is_empty() || self.words.iter().any(|word| name.contains(word));
        let chosen: Vec<_> = MEASURES
            .iter()
            .filter(|measure| is_chosen(measure.name))
            .collect();
        if cfg!(debug_assertions) {
            softhca_daemon::log::say(format_args!(
                "this is a debug build; measure one made with --release"
            ));
        }
        let progress = ProgressBar::new(chosen.len() as u64 * u64::from(self.runs));
        let results = bench::run(&chosen, self.runs, || progress.inc(1));
        progress.finish_and_clear();
        let (results, mut out) = (results?, io::stdout().lock());
        if self.json {
            let mut json = serde_json::to_value(&results)?;
            for name in results.keys() {
                let own = TARGETS.iter().filter(|target| target.0 == *name);
                let targets = Vec::from_iter(own.map(|&(_, bound, of)| Target { bound, of }));
                if !targets.is_empty() {
                    json[name]["targets"] = serde_json::to_value(targets)?;
                }
            }
            writeln!(out, "{json:#}")?;
            return Ok(ExitCode::SUCCESS);
        }

        writeln!(
            out,
            "{:<26} {:>8}  {:<19} against its targets",
            "measure", "median", "range"
        )?;
        for name in chosen.iter().map(|measure| measure.name) {
            let Spread { median, min, max } = results[name];
            let verdicts =
                TARGETS
                    .iter()
                    .filter(|target| target.0 == name)
                    .filter_map(|&(_, bound, base)| {
                        let (value, shown) = match base {
                            Some(base) => results
                                .get(base)
                                .map(|of| median / of.median)
                                .map(|ratio| (ratio, format!("{ratio:.2} × {base} ")))?,
                            None => (median, String::new()),
                        };
                        let (met, words, limit) = match bound {
                            Bound::AtMost(limit) => (value <= limit, "at most", limit),
                            Bound::AtLeast(limit) => (value >= limit, "at least", limit),
                        };
                        Some(format!(
                            "{shown}({words} {limit}: {})",
                            if met { "met" } else { "MISSED" }
                        ))
                    });
            let line = format!(
                "{name:<26} {median:>8.2}  {:<19} {}",
                format!("{min:.2} to {max:.2}"),
                Vec::from_iter(verdicts).join(", ")
            );
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
