//! Gives each incident and refusal its reason, and keeps the last few for each run.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use softhca_check::{Detective, Journal, Process, Refused, Scene};
use softhca_hca::{Device, Incident, QpStatus, Route, lid_of_gid};
use softhca_types::{ClientId, Gid, Qpn, Reason, Refusal, RunId};

use super::Fabric;
use super::clients::Client;

/// Notes on QPs outlive them, and are swept after so many have been destroyed.
const SWEEP_AFTER: usize = 256;

#[derive(Default)]
pub(super) struct Explainer {
    pub(super) detective: Detective,
    /// QPs destroyed since the last sweep.
    destroyed: usize,
    runs: FxHashMap<RunId, Record>,
}

#[derive(Default)]
struct Record {
    journal: Journal,
    /// It has been told that its peer may be on another fabric.
    warned: bool,
}

impl Explainer {
    pub(super) fn start_run(&mut self, run: RunId) {
        self.runs.insert(run, Record::default());
    }

    pub(super) fn forget_run(&mut self, run: RunId) {
        self.runs.remove(&run);
    }
}

/// The parts of a [`Fabric`] that explanations look at.
pub(super) struct View<'a> {
    pub(super) devices: &'a [Device],
    pub(super) clients: &'a BTreeMap<ClientId, Client>,
}

impl View<'_> {
    fn device_at(&self, gid: Gid) -> Option<&Device> {
        let lid = lid_of_gid(gid);
        let has_it = |device: &&Device| {
            device.config().gids.contains(&gid) || lid == Some(device.config().lid)
        };
        self.devices.iter().find(has_it)
    }
}

impl Scene for View<'_> {
    fn process(&self, client: ClientId) -> Process {
        let process = |client: &Client| Process {
            pid: client.pid,
            run: client.hello.run,
        };
        self.clients.get(&client).map(process).unwrap_or_default()
    }

    fn has_address(&self, gid: Gid) -> bool {
        self.device_at(gid).is_some()
    }

    fn qp_at(&self, gid: Gid, qpn: Qpn) -> Option<QpStatus> {
        self.device_at(gid)?.qp_status(qpn)
    }

    fn device_of(&self, qpn: Qpn) -> Option<&str> {
        let mut devices = self.devices.iter();
        let device = devices.find(|device| device.qp_status(qpn).is_some())?;
        Some(&device.config().name)
    }

    fn sender_to(&self, route: &Route, dest_qp: Qpn) -> Option<QpStatus> {
        let device = self.device_at(route.src)?;
        device.qp_status(device.qp_leading_to(route.dst, dest_qp)?)
    }
}

impl Fabric {
    pub(super) fn view(&self) -> View<'_> {
        View {
            devices: &self.devices,
            clients: &self.clients,
        }
    }

    /// Keeps the memory of rules and reasons in proportion to the QPs that exist.
    pub(super) fn count_destroyed_qps(&mut self, count: usize) {
        self.explainer.destroyed += count;
        if self.explainer.destroyed >= SWEEP_AFTER {
            self.explainer.destroyed = 0;
            self.explainer.detective.forget_gone(&View {
                devices: &self.devices,
                clients: &self.clients,
            });
            self.forget_selections();
        }
    }

    #[cold]
    pub(super) fn explain(&mut self, incident: Incident) {
        self.name_culprits();
        let view = View {
            devices: &self.devices,
            clients: &self.clients,
        };
        let Explainer {
            detective, runs, ..
        } = &mut self.explainer;
        let account = detective.explain(self.now, incident, &view);
        self.checker.incident(&account, &view);
        let run = account.runs().next().map(|run| run.0);
        let stray = account.stray_sender().and_then(|end| end.process.run);
        match stray.and_then(|run| Some((run, &mut runs.get_mut(&run)?.warned))) {
            Some((run, warned @ false)) => {
                *warned = true;
                tracing::warn!(run = run.0, "{account}");
            }
            _ => tracing::info!(run, "{account}"),
        }
        for run in account.runs() {
            if let Some(record) = runs.get_mut(&run) {
                record.journal.incident(self.now, &account);
            }
        }
    }

    /// The daemon has refused a client's request, which is a verb if it has a name.
    pub(super) fn refused(&mut self, id: ClientId, verb: Option<&str>, refusal: &Refusal) {
        if let Some(refused) = verb.map(|verb| self.refusal_of(id, verb.into(), refusal.clone())) {
            tracing::info!(run = refused.process.run.map(|run| run.0), "{refused}");
            self.keep(refused);
        }
    }

    /// The provider has refused a verb, and has logged that itself.
    pub(super) fn provider_refused(&mut self, id: ClientId, verb: String, refusal: Refusal) {
        self.keep(self.refusal_of(id, verb, refusal));
    }

    fn refusal_of(&self, id: ClientId, verb: String, refusal: Refusal) -> Refused {
        Refused {
            verb,
            process: self.view().process(id),
            refusal,
        }
    }

    /// Adds a failed call to the reasons of its run.
    pub(crate) fn keep(&mut self, refused: Refused) {
        let runs = &mut self.explainer.runs;
        if let Some(record) = refused.process.run.and_then(|run| runs.get_mut(&run)) {
            record.journal.refused(self.now, refused);
        }
    }

    /// The last few distinct reasons of these runs.
    pub(crate) fn reasons(&self, runs: &[RunId]) -> Vec<Reason> {
        let records = runs.iter().filter_map(|run| self.explainer.runs.get(run));
        Journal::reasons(records.map(|record| &record.journal))
    }
}
