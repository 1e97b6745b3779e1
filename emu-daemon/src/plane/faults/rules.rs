//! The book, and who is who in it.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use softhca_control::Hello;
use softhca_fault::{Book, Party, QpIdentity, RuleId, Selection, VerbSet};
use softhca_hca::QpInfo;
use softhca_types::{ClientId, DeviceId, EventType, FabricConfig, Qpn, RunId};

pub(super) struct Rules {
    pub(super) book: Book,
    /// Each device with no process.
    devices: Vec<Party>,
    /// Each run, followed by those around it.
    lineages: FxHashMap<RunId, Vec<RunId>>,
    clients: FxHashMap<ClientId, Party>,
    cm_ports: FxHashMap<(DeviceId, Qpn), u16>,
    selections: FxHashMap<(DeviceId, Qpn), Rc<Selection>>,
    /// The book's generation when `selections` were made.
    selected_in: u64,
    /// QPs whose peers must fail, because a rule has had them report a remote error.
    pub(super) accusers: Vec<(DeviceId, Qpn, EventType)>,
    /// QPs that rules have hurt, until the reasons know of it.
    pub(super) victims: Vec<(Qpn, Arc<str>)>,
    /// The text of the rule that hit last.
    wording: Option<(RuleId, Arc<str>)>,
}

impl Rules {
    pub(super) fn new(config: &FabricConfig) -> Self {
        let devices = config.devices.iter().map(|device| Party {
            node: device.node.clone(),
            device: device.name.clone(),
            ..Party::default()
        });
        Self {
            book: Book::default(),
            devices: devices.collect(),
            lineages: FxHashMap::default(),
            clients: FxHashMap::default(),
            cm_ports: FxHashMap::default(),
            selections: FxHashMap::default(),
            selected_in: 0,
            accusers: Vec::new(),
            victims: Vec::new(),
            wording: None,
        }
    }

    /// Lets the reason for whatever follows on these QPs name the rule.
    pub(super) fn blame(&mut self, rule: RuleId, qps: impl IntoIterator<Item = Qpn>) {
        self.wording.take_if(|(known, _)| *known != rule);
        let text = || {
            self.book
                .rule(rule)
                .map(ToString::to_string)
                .unwrap_or_default()
        };
        let (_, text) = self.wording.get_or_insert_with(|| (rule, text().into()));
        self.victims
            .extend(qps.into_iter().map(|qpn| (qpn, text.clone())));
    }

    pub(super) fn start_run(&mut self, run: RunId, parent: Option<RunId>) {
        self.lineages
            .insert(run, [&[run], self.lineage(parent)].concat());
    }

    pub(super) fn forget_run(&mut self, run: RunId) {
        self.lineages.remove(&run);
    }

    fn lineage(&self, run: Option<RunId>) -> &[RunId] {
        run.and_then(|run| self.lineages.get(&run))
            .map_or(&[], Vec::as_slice)
    }

    pub(super) fn add_client(&mut self, client: ClientId, hello: &Hello, device: DeviceId) {
        self.clients.insert(client, self.process(hello, device));
    }

    pub(super) fn remove_client(&mut self, client: ClientId) {
        self.clients.remove(&client);
    }

    pub(super) fn forget_gone(&mut self, exists: impl Fn(DeviceId, Qpn) -> bool) {
        self.selections
            .retain(|&(device, qpn), _| exists(device, qpn));
    }

    pub(super) fn set_cm_port(
        &mut self,
        device: DeviceId,
        qpn: Qpn,
        port: u16,
        exists: impl Fn(DeviceId, Qpn) -> bool,
    ) {
        // Those of destroyed QPs go whenever the table would have to grow.
        if self.cm_ports.len() == self.cm_ports.capacity() {
            self.cm_ports
                .retain(|&(device, qpn), _| exists(device, qpn));
            self.cm_ports.reserve(self.cm_ports.len());
        }
        self.cm_ports.insert((device, qpn), port);
        self.selections.remove(&(device, qpn));
    }

    pub(super) fn watched_verbs(&self, client: ClientId) -> VerbSet {
        self.clients
            .get(&client)
            .map(|party| self.book.watched_verbs(party))
            .unwrap_or_default()
    }

    pub(super) fn device(&self, device: DeviceId) -> Party {
        self.devices[usize::from(device.0)].clone()
    }

    /// The device that a party is on, unless that is another host.
    pub(super) fn device_of(&self, party: &Party) -> Option<DeviceId> {
        let at = self
            .devices
            .iter()
            .position(|device| (&device.node, &device.device) == (&party.node, &party.device));
        at.map(|at| DeviceId(at as u16))
    }

    pub(super) fn process(&self, hello: &Hello, device: DeviceId) -> Party {
        let device = self.device(device);
        let label = hello
            .label
            .clone()
            .unwrap_or_else(|| format!("{} {}", device.node, hello.command));
        Party {
            runs: self.lineage(hello.run).to_vec(),
            label,
            ..device
        }
    }

    pub(super) fn client(&self, client: ClientId, device: DeviceId) -> Party {
        self.clients
            .get(&client)
            .cloned()
            .unwrap_or_else(|| self.device(device))
    }

    pub(super) fn qp(&self, device: DeviceId, qp: &QpInfo) -> Party {
        Party {
            qp: Some(QpIdentity {
                qpn: qp.qpn,
                qp_type: qp.qp_type,
                order: qp.order,
            }),
            cm_port: self.cm_ports.get(&(device, qp.qpn)).copied(),
            ..self.client(qp.client, device)
        }
    }

    /// The rules that select a QP. `info` is asked only if they are not known yet.
    pub(super) fn select_qp(
        &mut self,
        device: DeviceId,
        qpn: Qpn,
        info: impl FnOnce() -> Option<QpInfo>,
    ) -> Rc<Selection> {
        if self.selected_in != self.book.generation() {
            self.selected_in = self.book.generation();
            self.selections.clear();
        }
        if let Some(selection) = self.selections.get(&(device, qpn)) {
            return selection.clone();
        }
        let party = info().map_or_else(|| self.device(device), |info| self.qp(device, &info));
        let selection = Rc::new(self.book.select(party));
        if is_settled(&selection) {
            self.selections.insert((device, qpn), selection.clone());
        }
        selection
    }
}

/// Whether a selection is of a QP that has reached RTR, after which its identity stays.
pub(super) fn is_settled(selection: &Selection) -> bool {
    selection.party().qp.is_some_and(|qp| qp.order != 0)
}
