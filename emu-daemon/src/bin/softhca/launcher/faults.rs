//! A run's `--fault` and `--capture`.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use softhca_control::{NewRule, Report, Request};
use softhca_fault::RuleStatus;

use super::{Launch, target};
use crate::config::Settings;
use softhca_daemon::log::say;

impl Launch {
    /// Both end with the run's connection.
    pub(super) fn arm(&mut self, settings: &Settings) -> Result<()> {
        for rule in settings.faults.iter().cloned() {
            rule.warning().inspect(|warning| say(warning));
            if rule.records_sites() {
                self.environment.set("SOFTHCA_SITES", "1");
            }
            let rule = NewRule {
                rule,
                run: Some(self.run),
                seed: settings.seed,
            };
            self.call::<RuleStatus>(&Request::FaultAdd(Box::new(rule)))?;
        }
        if let Some(path) = &settings.capture {
            let file = File::create(path)
                .with_context(|| format!("cannot create the capture {}", path.display()))?;
            self.connection
                .call_with::<()>(&Request::StartCapture, &[file.as_fd()])
                .map_err(target::explain)?;
            self.capture = Some(path.clone());
        }
        Ok(())
    }

    /// Returns once the capture is complete. A failure here is not the command's.
    pub(super) fn end_capture(&mut self) {
        if let Some(path) = self.capture.take()
            && let Err(error) = self.call::<()>(&Request::EndCapture)
        {
            say(format_args!(
                "the capture {} is incomplete: {error}",
                path.display()
            ));
        }
    }
}

/// Names the rules that should have fired and did not, and returns whether there are any.
pub(crate) fn announce_unfired(report: &Report) -> bool {
    let unfired = Vec::from_iter(
        report
            .faults
            .iter()
            .filter(|rule| rule.hits == 0 && !rule.optional),
    );
    for RuleStatus { rule, matched, .. } in &unfired {
        let why = match matched {
            0 => "its selectors matched nothing".to_owned(),
            _ => format!("its selectors matched {matched} times, but its triggers never agreed"),
        };
        say(format_args!(
            "the command succeeded, but the rule `{rule}` never fired: {why}. Add `optional` if that is fine."
        ));
    }
    !unfired.is_empty()
}
