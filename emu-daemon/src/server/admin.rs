//! The admin protocol: what `softhca` subcommands, test kits and scripts ask of a daemon.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;
use softhca_control::{ABI, FabricInfo, Report, Request, RunSpec};
use softhca_types::{Refusal, RunId, refusal, require};

use super::Server;
use crate::daemon::Spec;
use crate::log;

/// What all admin connections share.
pub(crate) struct Admin {
    info: FabricInfo,
    runs: RefCell<BTreeMap<RunId, Run>>,
    last_run: Cell<u32>,
}

/// A run is remembered until the outermost run around it ends, since that one reports on it.
struct Run {
    parent: Option<RunId>,
    ended: bool,
}

impl Admin {
    pub(crate) fn new(spec: &Spec) -> Self {
        Self {
            info: FabricInfo {
                abi: ABI,
                pid: std::process::id(),
                config: spec.fabric.clone(),
                shared_with: spec.shared_with.clone(),
            },
            runs: RefCell::default(),
            last_run: Cell::default(),
        }
    }

    /// A run and those started below it, oldest first.
    pub(crate) fn family(&self, run: RunId) -> Vec<RunId> {
        let mut family = vec![run];
        for (id, later) in self.runs.borrow().range(run..) {
            if (later.parent).is_some_and(|parent| family.binary_search(&parent).is_ok()) {
                family.push(*id);
            }
        }
        family
    }

    fn start_run(&self, parent: Option<RunId>) -> RunId {
        let id = RunId(self.last_run.get() + 1);
        self.last_run.set(id.0);
        let mut runs = self.runs.borrow_mut();
        let parent = parent.filter(|parent| runs.contains_key(parent));
        runs.insert(
            id,
            Run {
                parent,
                ended: false,
            },
        );
        id
    }

    /// Returns the runs that nobody can ask about any more.
    fn end_run(&self, id: RunId) -> Vec<RunId> {
        let mut family = self.family(id);
        let mut runs = self.runs.borrow_mut();
        let Some(run) = runs.get_mut(&id) else {
            return Vec::new();
        };
        run.ended = true;
        // Parents come first, so forgetting one frees its children.
        family.retain(|id| {
            let reported = (runs[id].parent).is_some_and(|parent| runs.contains_key(&parent));
            runs[id].ended && !reported && runs.remove(id).is_some()
        });
        family
    }
}

/// One connection's part. The run that it starts ends when it is dropped.
pub(crate) struct Session {
    server: Rc<Server>,
    run: Option<RunId>,
    log: Option<log::Subscription>,
}

impl Session {
    pub(crate) fn new(server: Rc<Server>) -> Self {
        Self {
            server,
            run: None,
            log: None,
        }
    }

    pub(crate) async fn answer(
        &mut self,
        request: Request,
        fds: Vec<OwnedFd>,
    ) -> Result<Value, Refusal> {
        match request {
            Request::Fabric => json(&self.server.admin.info),
            Request::Status => json(self.server.plane.call(|fabric| fabric.status()).await),
            Request::StartRun(spec) => json(self.start_run(spec, fds)?),
            Request::Report { run } => json(self.report(run).await?),
            _ => Err(refusal!(EINVAL, "that is not an admin request")),
        }
    }

    fn start_run(&mut self, spec: RunSpec, mut fds: Vec<OwnedFd>) -> Result<RunId, Refusal> {
        require!(
            self.run.is_none(),
            EBUSY,
            "this connection has started a run"
        );
        let level = log::parse_level(spec.log.as_deref().unwrap_or("warn"))
            .map_err(|problem| refusal!(EINVAL, "log: {problem}"))?;
        let id = self.server.admin.start_run(spec.parent);
        self.run = Some(id);
        self.server.plane.post(move |fabric| fabric.start_run(id));
        self.log = (fds.pop()).map(|socket| log::Subscription::new(id, level, socket));
        Ok(id)
    }

    async fn report(&self, run: RunId) -> Result<Report, Refusal> {
        let known = self.server.admin.runs.borrow().contains_key(&run);
        require!(known, ENOENT, "there is no run {run}");
        let family = self.server.admin.family(run);
        let counters = (self.server.plane)
            .call(move |fabric| fabric.counters(&family))
            .await;
        let seed = self.server.admin.info.config.seed;
        Ok(Report {
            seed,
            counters,
            faults: Vec::new(),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(run) = self.run {
            let ended = self.server.admin.end_run(run);
            (self.server.plane)
                .post(|fabric| ended.into_iter().for_each(|run| fabric.forget_run(run)));
        }
    }
}

fn json(answer: impl Serialize) -> Result<Value, Refusal> {
    serde_json::to_value(answer).map_err(|error| Refusal::io("encode the answer", error))
}
