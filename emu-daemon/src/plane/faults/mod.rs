//! Fault rules and captures, joined to the fabric.
//!
//! While there are none, the data path pays for one flag. While there are, each QP is matched
//! against the rules once, and those that no rule selects go their usual way.

mod calls;
mod capture;
mod connections;
mod control;
mod hook;
mod last_ack;
mod rules;
mod strikes;
mod tap;

use std::cell::RefCell;
use std::rc::Rc;

use softhca_fault::{Layer, Stage, Time, VerbSet};
use softhca_hca::{Faults, Instant};
use softhca_types::{ClientId, DeviceId, FabricConfig, RunId};

pub(crate) use self::capture::CaptureId;
use self::capture::Captures;
use self::control::Waiter;
use self::hook::Hook;
use self::last_ack::LostAcks;
use self::rules::Rules;
use self::strikes::Outage;
use self::tap::{Crossing, Path, Repeats};
use super::{Fabric, clock};

pub(super) struct Injector {
    /// Whether there is any rule, capture or waiting packet.
    pub(super) is_active: bool,
    /// Shared with the hooks in the devices.
    rules: Rc<RefCell<Rules>>,
    stage: Stage<Crossing>,
    has_overflowed: bool,
    /// The ends of the last packet. Packets come in runs.
    recent: Option<Path>,
    repeats: Repeats,
    lost_acks: LostAcks,
    captures: Captures,
    waiters: Vec<Waiter>,
    outages: Vec<Outage>,
    removed: Vec<DeviceId>,
    /// The book's generation and hits, as far as they have been acted on.
    seen: (u64, u64),
}

impl Injector {
    pub(super) fn new(config: &FabricConfig) -> Self {
        Self {
            is_active: false,
            rules: Rc::new(RefCell::new(Rules::new(config))),
            stage: Stage::default(),
            has_overflowed: false,
            recent: None,
            repeats: Repeats::default(),
            lost_acks: LostAcks::default(),
            captures: Captures::default(),
            waiters: Vec::new(),
            outages: Vec::new(),
            removed: Vec::new(),
            seen: (0, 0),
        }
    }

    pub(super) fn start_run(&mut self, run: RunId, parent: Option<RunId>) {
        self.rules.borrow_mut().start_run(run, parent);
    }

    pub(super) fn forget_run(&mut self, run: RunId) {
        self.rules.borrow_mut().forget_run(run);
    }

    pub(super) fn remove_client(&mut self, client: ClientId) {
        self.rules.borrow_mut().remove_client(client);
    }

    /// Whether a rule has taken the device out of the device list.
    pub(super) fn has_removed(&self, device: DeviceId) -> bool {
        self.removed.contains(&device)
    }

    /// Called before the data plane sleeps. Returns when it must wake.
    pub(super) fn pause(&mut self) -> Option<Instant> {
        self.captures.flush();
        let deadlines = [self.stage.deadline(), self.rules.borrow().book.deadline()];
        deadlines
            .into_iter()
            .flatten()
            .min()
            .map(|deadline| Instant::default() + deadline)
    }
}

fn time(instant: Instant) -> Time {
    instant - Instant::default()
}

impl Fabric {
    /// Makes a new client known to the rules, and the rules to it.
    pub(super) fn introduce_to_rules(&mut self, id: ClientId) {
        let client = &self.clients[&id];
        let mut rules = self.faults.rules.borrow_mut();
        rules.add_client(id, &client.hello, client.device);
        let context = self
            .contexts
            .iter()
            .find(|context| context.id == client.owner.context);
        if let Some(context) = context.filter(|_| !rules.book.is_empty()) {
            let watched = context.page.watched_verbs() | rules.watched_verbs(id).0;
            context.page.set_rules(rules.book.generation(), watched);
        }
    }

    /// Drops what the rules have noted about QPs that are gone.
    pub(super) fn forget_selections(&mut self) {
        let exists = |device, qpn| self.device(device).qp_status(qpn).is_some();
        self.faults.rules.borrow_mut().forget_gone(exists);
    }

    /// Does what is due, and returns whether there was anything.
    #[inline]
    pub(super) fn serve_faults(&mut self) -> bool {
        self.faults.is_active && self.apply_rules()
    }

    /// Tells the reasons which rules have hit which QPs.
    pub(super) fn name_culprits(&mut self) {
        for (qpn, rule) in self.faults.rules.borrow_mut().victims.drain(..) {
            self.explainer.detective.blame(qpn, rule);
        }
    }

    /// Brings the fabric in line with the book.
    fn apply_rules(&mut self) -> bool {
        let now = time(clock::now());
        let worked = self.receive_tapped() | self.strike(now) | self.pass_on(now);
        self.name_culprits();

        let rules = self.faults.rules.borrow();
        let (state, has_rules) = (
            (rules.book.generation(), rules.book.total_hits()),
            !rules.book.is_empty(),
        );
        drop(rules);
        let seen = std::mem::replace(&mut self.faults.seen, state);
        if seen.0 != state.0 {
            self.publish_rules();
        }
        if seen != state {
            self.wake_waiters();
        }
        self.faults.is_active =
            has_rules || !self.faults.stage.is_empty() || !self.faults.captures.is_empty();
        self.link.divert(self.faults.is_active);
        worked
    }

    /// Tells providers which verbs to ask about, and gives devices a hook only if one is needed.
    fn publish_rules(&mut self) {
        self.faults.recent = None;
        let rules = self.faults.rules.borrow();
        let mut watched = rustc_hash::FxHashMap::<_, VerbSet>::default();
        for (&id, client) in &self.clients {
            watched.entry(client.owner.context).or_default().0 |= rules.watched_verbs(id).0;
        }
        for context in &self.contexts {
            context.page.set_rules(
                rules.book.generation(),
                watched.get(&context.id).map_or(0, |verbs| verbs.0),
            );
        }

        let mut layers = rules
            .book
            .ids()
            .filter_map(|id| Some(rules.book.rule(id)?.action().layer()));
        let needs_hook =
            layers.any(|layer| matches!(layer, Layer::Responder | Layer::Work | Layer::Completion));
        for (id, device) in (0..).map(DeviceId).zip(&mut self.devices) {
            let hook = || {
                Box::new(Hook {
                    device: id,
                    rules: self.faults.rules.clone(),
                }) as Box<dyn Faults>
            };
            device.set_faults(needs_hook.then(hook));
        }
    }
}
