//! The admin requests about faults, ports and captures.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use softhca_control::{HitWait, NewRule};
use softhca_fault::{Rule, RuleStatus, Scope};
use softhca_types::{Refusal, RunId, refusal};

use super::Server;
use crate::plane::{CaptureId, Plane};

impl Server {
    /// Applies the `--fault` and `--capture` of `softhca daemon`.
    pub(crate) async fn arm(
        &self,
        rules: Vec<Rule>,
        capture: Option<&Path>,
    ) -> anyhow::Result<Option<Capture>> {
        for rule in rules {
            self.add_rule(NewRule {
                rule,
                run: None,
                seed: None,
            })
            .await?;
        }
        let Some(path) = capture else { return Ok(None) };
        let file = File::create(path)
            .with_context(|| format!("cannot create the capture {}", path.display()))?;
        Ok(Some(self.start_capture(None, Some(file.into())).await?))
    }

    pub(super) async fn add_rule(
        &self,
        NewRule { rule, run, seed }: NewRule,
    ) -> Result<RuleStatus, Refusal> {
        let scope = self.admin.scope(run)?;
        self.plane
            .call(move |fabric| fabric.add_rule(rule, scope, seed))
            .await
    }

    pub(super) async fn await_rule(
        &self,
        HitWait {
            name,
            hits,
            timeout_ms,
        }: HitWait,
    ) -> Result<RuleStatus, Refusal> {
        let (hits, limit) = (
            hits.unwrap_or(1),
            timeout_ms.map_or(Duration::MAX, Duration::from_millis),
        );
        let late = refusal!(
            ETIMEDOUT,
            "rule `{name}` has not had {hits} hits within {limit:?}"
        );
        let answer = self
            .plane
            .call(move |fabric| fabric.await_rule(&name, hits))
            .await?;
        match tokio::time::timeout(limit, answer).await {
            Ok(answer) => answer.unwrap_or_else(|_| Err(refusal!(EIO, "the daemon is ending"))),
            Err(_) => Err(late),
        }
    }

    pub(super) async fn clear_rules(&self, run: Option<RunId>) -> Result<(), Refusal> {
        let run = confinement(self.admin.scope(run)?);
        self.plane.call(move |fabric| fabric.clear_rules(run)).await;
        Ok(())
    }

    pub(super) async fn start_capture(
        &self,
        run: Option<RunId>,
        file: Option<OwnedFd>,
    ) -> Result<Capture, Refusal> {
        let file =
            File::from(file.ok_or_else(|| refusal!(EBADF, "the request does not carry a file"))?);
        let run = confinement(self.admin.scope(run)?);
        let id = self
            .plane
            .call(move |fabric| fabric.start_capture(file, run))
            .await?;
        Ok(Capture {
            id,
            plane: self.plane.clone(),
        })
    }
}

fn confinement(scope: Scope) -> Option<RunId> {
    scope.run.filter(|_| scope.confined)
}

/// A running capture. It ends when this is dropped.
pub(crate) struct Capture {
    id: CaptureId,
    plane: Plane,
}

impl Capture {
    /// Returns when the file is complete.
    pub(crate) async fn finish(self) -> Result<(), Refusal> {
        let id = self.id;
        let recorder = self.plane.call(move |fabric| fabric.end_capture(id)).await;
        let written =
            tokio::task::spawn_blocking(|| recorder.map_or(Ok(()), |recorder| recorder.finish()))
                .await;
        written
            .unwrap_or_else(|panic| Err(panic.into()))
            .map_err(|error| Refusal::io("write it", error))
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let id = self.id;
        self.plane.post(move |fabric| drop(fabric.end_capture(id)));
    }
}
