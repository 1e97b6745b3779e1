//! The fabric as its driver sees it. It passes each input to the part that it is for, and what
//! comes out of one part to the next.

use softhca_control::{ABI, DeviceInfo, Hello, Opened, Verb, Welcome};
use softhca_fault::{Facts, Function, Layer, Party, RuleStatus};
use softhca_hca::{Destroyed, Grh, HcaEvent, Owner, QpSnapshot, Train, Transfer, TransferId};
use softhca_queue::ContextPage;
use softhca_types::cm::{Answer, Call, ChannelId, CmId};
use softhca_types::{
    Chaos, ClientId, ContextId, DeviceId, Gid, Instant, Misuse, Qpn, Refusal, RuleId, earliest,
    refusal, require,
};
use softhca_wire::{Packet, ParseError};

use crate::capture::CaptureId;
use crate::clients::{Client, Clients, Context, NewClient};
use crate::connections::{CmCall, Connections};
use crate::data_path::DataPath;
use crate::driver::{ClientMemory, CmCaller, CmHost, Output, VerbHost};
use crate::explain::{Explainer, View};
use crate::history::Attempt;
use crate::injection::breakage::CmNews;
use crate::injection::publication::{Publication, publish};
use crate::network::SocketBound;
use crate::outbox::Outbox;
use crate::runs::Runs;
use crate::setup::Setup;
use crate::verbs;
use crate::verbs::call::{VerbCall, VerbReply};
use crate::waits::Waits;

/// The devices of one daemon, and all that joins them. The [crate's documentation](crate) says how
/// to drive it.
pub struct Fabric {
    pub(crate) setup: Setup,
    pub(crate) data: DataPath,
    pub(crate) cm: Connections,
    pub(crate) clients: Clients,
    pub(crate) runs: Runs,
    pub(crate) waits: Waits,
    explainer: Explainer,
    outbox: Outbox,
    publication: Publication,
}

/// Time, work and output.
impl Fabric {
    /// A fabric with no client, at time 0.
    pub fn new(setup: Setup) -> Self {
        Self {
            data: DataPath::new(&setup),
            cm: Connections::new(&setup),
            clients: Clients::default(),
            runs: Runs::new(setup.is_private),
            waits: Waits::default(),
            explainer: Explainer::default(),
            outbox: Outbox::default(),
            publication: Publication::default(),
            setup,
        }
    }

    /// Moves the clock on.
    #[inline]
    pub fn handle_time(&mut self, now: Instant) {
        self.data.devices.handle_time(now);
        if let Some(links) = &mut self.data.gate.links {
            links.handle_time(now);
        }
    }

    /// Fires the timers that are due. Packets come first: after a pause, the ACK may be waiting.
    #[inline]
    pub fn handle_timeout(&mut self) {
        let now = self.data.devices.now;
        self.data.devices.handle_timeout();
        if self.outbox.holds_events() {
            self.outbox.release_events(|_, due| due <= now);
        }
        if self.cm.deadline.is_some_and(|deadline| deadline <= now) {
            self.cm.manager.handle_timeout(now);
            self.flush_cm();
        }
    }

    /// When there is next something to do, if nothing arrives before.
    pub fn poll_timeout(&mut self) -> Option<Instant> {
        earliest(
            earliest(self.data.poll_timeout(), self.cm.deadline),
            self.outbox.poll_timeout(self.data.devices.now),
        )
    }

    /// Gives one QP of each device a turn, and returns whether there was anything to do. No QP
    /// starts to send unless `may_send`, which says that the driver's sockets have room.
    #[inline]
    pub fn work(&mut self, memory: &mut impl ClientMemory, may_send: bool) -> bool {
        if self.data.has_waiting() {
            self.data.serve_waiting(may_send, memory);
            self.follow_rules();
        }
        let mut worked = false;
        for _ in 0..self.data.devices.awake() {
            let Some(id) = self.data.devices.take_next() else {
                break;
            };
            let is_busy = self.data.serve(id, may_send, memory) | self.pass_on(id);
            let has_more = is_busy && self.data.devices[id].may_have_work();
            self.data.devices.put_back(id, has_more || !may_send);
            worked |= is_busy;
        }
        // The links' time stands still while devices answer what they have brought.
        worked || self.data.gate.links.is_some() && self.data.serve_links(&self.cm, memory)
    }

    /// Whether [`Self::work`] must be called again before the driver sleeps.
    pub fn has_work(&self, may_send: bool) -> bool {
        may_send && self.data.devices.awake() > 0
    }

    /// The next packets to send through a socket.
    #[inline]
    pub fn poll_transmit(&mut self) -> Option<SocketBound> {
        self.data.network.poll_transmit()
    }

    /// The next thing to pass on or to free.
    #[inline]
    pub fn poll_output(&mut self) -> Option<Output> {
        self.outbox.ready.pop_front().or_else(|| {
            self.data
                .captures
                .poll()
                .map(|(id, captured)| Output::Captured(id, captured))
        })
    }

    /// Chooses whether [`Self::poll_news`] gives anything.
    pub fn keep_news(&mut self, keeps: bool) {
        let devices = &mut self.data.devices;
        devices
            .ids()
            .for_each(|id| devices.wake(id).keep_news(keeps));
    }

    /// A context that has got a completion or data, for a driver whose clients sleep until then.
    #[inline]
    pub fn poll_news(&mut self) -> Option<ContextId> {
        self.outbox.news.pop()
    }

    /// Passes on a device's packets and events, and returns whether it had any.
    #[inline]
    fn pass_on(&mut self, id: DeviceId) -> bool {
        let has_sent = self.data.forward_from(id, &self.cm);
        (self.data.devices[id].may_have_events() && self.pass_on_events(id)) | has_sent
    }

    fn pass_on_events(&mut self, id: DeviceId) -> bool {
        let mut any = false;
        while let Some(event) = self.data.devices.wake(id).poll_event() {
            self.handle_event(id, event);
            any = true;
        }
        while let Some(context) = self.data.devices.wake(id).poll_news() {
            self.outbox.add_news(context);
        }
        any
    }

    /// Gives the driver an event for a context, unless chaos holds it.
    fn deliver(&mut self, device: DeviceId, Owner { context, client }: Owner, event: Output) {
        let (now, rules) = (self.data.devices.now, &mut self.data.rules);
        let chaos = rules.chaos(now, (device, client), Layer::Event, &Facts::default());
        (self.outbox).add_event(context, event, now, chaos.and_then(Chaos::hold));
    }

    fn handle_event(&mut self, device: DeviceId, event: HcaEvent) {
        match event {
            HcaEvent::Async { context, event } => {
                let first = self
                    .clients
                    .contexts
                    .get(&context)
                    .and_then(|it| it.clients.first());
                let client = first.copied().unwrap_or_default();
                self.deliver(
                    device,
                    Owner { context, client },
                    Output::Async(context, event),
                );
            }
            HcaEvent::Completion { owner, channel, cq } => {
                self.deliver(
                    device,
                    owner,
                    Output::Completion {
                        device,
                        channel,
                        cq,
                    },
                );
            }
            HcaEvent::GidsChanged if self.data.breakage.has_removed(device) => {}
            HcaEvent::GidsChanged => {
                self.follow_rules();
                self.cm
                    .manager
                    .handle_gid_change(device, &self.data.devices[device].port().gids);
            }
            HcaEvent::Mad { route, mad } => {
                self.cm.handle_mad(device, route, &mad, &self.data.devices);
                self.flush_cm();
            }
            HcaEvent::Incident(incident) => {
                self.follow_rules();
                let view = View {
                    devices: &self.data.devices,
                    clients: &self.clients,
                };
                self.explainer
                    .explain(device, incident, view, &mut self.runs);
                self.follow_rules();
            }
        }
    }

    /// Tells the reasons, the connection manager and the providers what the rules have done.
    pub(crate) fn follow_rules(&mut self) {
        while let Some((qp, rule)) = self.data.rules.poll_blame() {
            if qp.1 == Qpn::GSI {
                self.cm.blame(self.data.devices.now, qp.0, rule.clone());
            }
            self.explainer.blame(qp, rule);
        }
        while let Some(news) = self.data.breakage.poll_news() {
            match news {
                CmNews::Removal(device) => self.cm.manager.handle_device_removal(device),
                CmNews::Upset(qp, upset) => self.cm.upsets.push((qp, upset)),
            }
            self.flush_cm();
        }
        let data = &mut self.data;
        while let Some((run, kind, count)) = self.runs.poll_finding() {
            data.mark_finding(&self.runs.lineage(Some(run)), kind, count);
        }
        if !data.timelines.is_empty() {
            data.timelines.mark_hits(data.devices.now, &data.rules.set);
        }
        (self.publication).follow(
            &data.rules,
            &mut data.devices,
            &mut data.gate,
            &self.clients,
        );
    }
}

/// Doorbells, packets and finished copies.
impl Fabric {
    /// Collects the doorbells that have been rung in a context's page.
    #[inline]
    pub fn handle_doorbells(&mut self, id: ContextId) {
        if let Some(Context { device, page, .. }) = self.clients.contexts.get(&id) {
            let device = self.data.devices.wake(*device);
            page.collect(device.doorbells(id), |bell| {
                device.handle_doorbell(id, bell)
            });
        }
    }

    /// Takes back packets that this fabric has sent through a socket on which nothing can change them.
    #[inline]
    pub fn handle_train(&mut self, train: Train) {
        self.data.deliver(train);
    }

    /// Takes any other datagram, once its ICRC has been checked and it has been parsed.
    pub fn handle_datagram(&mut self, route: Grh, packet: Result<Packet, ParseError>) {
        self.data.handle_datagram(route, packet, &self.cm);
    }

    /// Takes back a copy that the driver has finished later.
    pub fn handle_transfer(&mut self, device: DeviceId, id: TransferId, transfer: Transfer) {
        self.data.handle_transfer(device, id, transfer);
    }

    /// Takes misuse that the driver has found.
    pub fn handle_misuse(&mut self, client: ClientId, misuse: Misuse) {
        if let Some(client) = self.clients.find(client) {
            self.runs.add_misuse(client, misuse, 1);
        }
        self.follow_rules();
    }
}

/// Clients and their verbs.
impl Fabric {
    /// The devices of the caller's node.
    pub(crate) fn welcome(&self, hello: &Hello) -> Result<Welcome, Refusal> {
        let (abi, config) = (ABI.negotiate(hello.abi)?, &self.setup.info.config);
        let node = hello.node.as_ref().unwrap_or(&config.devices[0].node);
        let on_node = self
            .data
            .devices
            .ids()
            .zip(&config.devices)
            .filter(|(_, spec)| spec.node == *node);
        let mut devices = Vec::from_iter(on_node.map(|(id, spec)| DeviceInfo {
            id,
            config: spec.config.clone(),
            placement: config.placement,
        }));
        require!(
            !devices.is_empty(),
            ENODEV,
            "the fabric has no node {node:?}"
        );
        devices.retain(|device| !self.data.breakage.has_removed(device.id));
        Ok(Welcome { abi, devices })
    }

    /// Who a process is to the rules, unless one of them fails its call.
    pub(crate) fn admit(&mut self, hello: &Hello, function: Function) -> Result<Party, Refusal> {
        let process = self.data.rules.process(hello, self.runs.lineage(hello.run));
        self.data
            .rules
            .admit(
                self.data.devices.now,
                &process,
                function,
                hello.site.as_ref(),
            )
            .map(|()| process)
    }

    /// Opens a device, with the page that the client will share.
    pub fn open(
        &mut self,
        who: NewClient,
        name: &str,
        page: ContextPage,
    ) -> Result<(Owner, Opened), Refusal> {
        let Welcome { abi, devices } = self.welcome(&who.hello)?;
        let device = devices
            .into_iter()
            .find(|device| device.config.name == name);
        let device = device.ok_or_else(|| refusal!(ENODEV, "this node has no device {name:?}"))?;
        let context = ContextId(self.clients.next_id()?);
        self.clients.contexts.insert(
            context,
            Context {
                device: device.id,
                page,
                clients: Vec::new(),
            },
        );
        let owner = self
            .join(who, context)
            .inspect_err(|_| self.close_context(context))?;
        let attributes = self.data.devices[device.id]
            .config()
            .details
            .attributes
            .clone();
        Ok((
            owner,
            Opened {
                abi,
                device,
                attributes,
            },
        ))
    }

    /// Adds a process to a context, as after `fork`.
    pub fn join(&mut self, who: NewClient, context: ContextId) -> Result<Owner, Refusal> {
        ABI.negotiate(who.hello.abi)?;
        let device = self
            .device_of(context)
            .ok_or_else(|| refusal!(EBADF, "the context has been closed"))?;
        let owner = Owner {
            context,
            client: ClientId(self.clients.next_id()?),
        };
        self.data.devices.wake(device).add_client(owner)?;
        let NewClient { hello, dma, .. } = &self.clients.add(owner, device, who).who;
        let (name, io) = (&self.data.devices[device].config().name, self.setup.io);
        tracing::debug!(
            run = hello.run.map(|run| run.0),
            "{:?} opened {name}: copies by {dma}, I/O by {io}",
            hello.command
        );
        let process = self.data.rules.process(hello, self.runs.lineage(hello.run));
        self.data.rules.add_client(device, owner, &process);
        self.data.network.add_client(owner.client);
        let is_strict = self.runs.is_strict(hello.run);
        let context = &self.clients.contexts[&context];
        context
            .page
            .set_strict(is_strict || context.page.is_strict());
        context.page.set_pins(self.setup.info.config.pin);
        publish(&self.data.rules, context);
        Ok(owner)
    }

    /// The device that a context has open.
    pub fn device_of(&self, context: ContextId) -> Option<DeviceId> {
        Some(self.clients.contexts.get(&context)?.device)
    }

    /// Whether any process uses a context.
    pub fn is_in_use(&self, context: ContextId) -> bool {
        self.clients
            .contexts
            .get(&context)
            .is_some_and(|context| !context.clients.is_empty())
    }

    /// Carries out a verb. A QP that it names first has a turn for what has been posted to it.
    pub fn handle_verb(&mut self, id: ClientId, verb: Verb, host: &mut impl VerbHost) -> VerbReply {
        let (owner, device, process) = match self.clients.get(id) {
            Ok(client) => (client.owner, client.device, client.who.process()),
            Err(refusal) => return refusal.into(),
        };
        if matches!(
            verb,
            Verb::Destroy { .. } | Verb::ModifyQp { .. } | Verb::ReregMr { .. } | Verb::Close
        ) && !self.data.rules.set.is_empty()
        {
            self.outbox
                .release_events(|context, _| context == owner.context);
            self.data.devices.wake(device).end_holds(owner.context);
            while self.data.serve(device, false, host) {}
        }
        self.data.turns.note_waiter(self.data.devices.now);
        self.serve_qps_of(&verb, owner, device, host);
        // A READ's response may be a view of memory that the verb gives back to the program.
        self.data.digest_all(host);
        let is_quiet = self.data.is_quiet();
        let mut due = Instant::default();
        let attempt = Attempt::of(&verb, &self.data.devices[device], owner, process);
        let (function, closes, mut destroyed) =
            (verb.function(), verb == Verb::Close, Destroyed::default());
        let answer = verbs::execute(
            &mut VerbCall {
                owner,
                device,
                devices: &mut self.data.devices,
                clients: &mut self.clients,
                rules: &mut self.data.rules,
                runs: &mut self.runs,
                host,
                destroyed: &mut destroyed,
                due: &mut due,
                is_quiet,
                breakage: &self.data.breakage,
            },
            verb,
        );
        if let Some((attempt, history)) = attempt.zip(self.clients.history(id)) {
            let log = self.runs.get_mut(process.run).map(|run| &mut run.reasons);
            match &answer {
                Ok(_) => history.succeeded(attempt, log),
                Err(why) => history.failed(self.data.devices.now, attempt, why.clone(), log),
            }
        }
        let drain = (device, std::mem::take(&mut destroyed.drain));
        if !self.data.devices[device].is_drained(&drain.1) {
            self.data.resume_copies(Instant(u64::MAX), host);
        }
        self.release(device, destroyed);
        // What a new state flushes is in the CQ by the time that the verb returns.
        while function == Some(Function::ModifyQp) && self.data.serve(device, false, host) {}
        self.pass_on(device);
        self.follow_rules();
        if closes {
            self.remove_client(id);
        }
        if due > self.data.devices.now {
            self.outbox.hold_call(due);
        }
        VerbReply { answer, drain, due }
    }

    fn serve_qps_of(
        &mut self,
        verb: &Verb,
        owner: Owner,
        id: DeviceId,
        memory: &mut impl ClientMemory,
    ) {
        let device = &self.data.devices[id];
        let qpns = match verb.qp() {
            Some(qp) => Vec::from_iter(device.qp_named(owner.context, qp).map(|qp| qp.info.qpn)),
            None if *verb == Verb::Close => device.qpns(owner).collect(),
            None => return,
        };
        self.handle_doorbells(owner.context);
        for qpn in qpns {
            self.data.serve_first((id, qpn), memory);
        }
        // What has arrived for them is acknowledged too.
        while self.pass_on(id) | self.data.serve(id, false, memory) {}
    }

    /// Whether no copy touches any more what a verb has destroyed, and no rule delays it.
    pub fn may_send(&self, reply: &VerbReply) -> bool {
        self.data.devices[reply.drain.0].is_drained(&reply.drain.1)
            && reply.due <= self.data.devices.now
    }

    /// Destroys what cannot outlive a client, whether or not it has said that it leaves.
    pub fn handle_exit(&mut self, id: ClientId) {
        if let Some(client) = self.clients.find(id) {
            self.waits.end_client(client, &self.data.devices);
        }
        self.remove_client(id);
    }

    fn remove_client(&mut self, id: ClientId) {
        let Some(&Client { owner, device, .. }) = self.clients.find(id) else {
            return;
        };
        let destroyed = self.data.devices.wake(device).destroy_objects_of(owner);
        self.release(device, destroyed);
        let mut counters = self.data.devices.wake(device).remove_client(id);
        counters.udp_packets_sent = self.data.network.forget_client(id);
        self.data.rules.remove_client(id);
        if let Some(run) = self.runs.get_mut(
            self.clients
                .remove(id)
                .and_then(|client| client.who.hello.run),
        ) {
            run.departed += counters;
        }
    }

    /// Destroys the rest of a context that no process uses or can still join.
    pub fn close_context(&mut self, id: ContextId) {
        if let Some(Context { device, .. }) = self.clients.contexts.remove(&id) {
            let destroyed = self.data.devices.wake(device).remove_context(id);
            self.release(device, destroyed);
        }
    }

    fn release(&mut self, device: DeviceId, destroyed: Destroyed) {
        if !destroyed.qpns.is_empty() {
            self.data.forget_qps(device, &destroyed.qpns, &self.cm);
            let view = View {
                devices: &self.data.devices,
                clients: &self.clients,
            };
            self.explainer.count_destroyed(destroyed.qpns.len(), view);
        }
        self.outbox.add_destroyed(device, destroyed);
    }
}

/// The connection manager's channels.
impl Fabric {
    /// `rdma_create_event_channel`
    pub fn open_cm_channel(&mut self, id: ChannelId, hello: Hello) -> Result<(), Refusal> {
        let devices = self.welcome(&hello)?.devices;
        let process = self.admit(&hello, Function::CreateEventChannel)?;
        let first = devices
            .first()
            .ok_or_else(|| refusal!(ENODEV, "the node has no device left"))?;
        self.cm.open(id, first.id, hello, process);
        Ok(())
    }

    /// Says which process has opened a channel, as the driver's PID namespace knows it.
    pub fn set_cm_opener(&mut self, id: ChannelId, pid: Option<i32>) {
        self.cm.set_opener(id, pid);
    }

    /// The last descriptor of a channel has been closed.
    pub fn close_cm_channel(&mut self, id: ChannelId) {
        self.cm.close(self.data.devices.now, id);
        self.flush_cm();
    }

    /// Carries out an `rdma_` call. For a migration, the driver checks that the caller holds the
    /// other channel.
    pub fn handle_cm_call(
        &mut self,
        id: ChannelId,
        call: &Call,
        caller: &CmCaller,
        host: &mut dyn CmHost,
    ) -> Result<Answer, Refusal> {
        let (devices, rules, runs) = (&self.data.devices, &mut self.data.rules, &mut self.runs);
        let answer = self.cm.call(
            id,
            call,
            caller,
            CmCall {
                devices,
                rules,
                runs,
                host,
            },
        );
        self.flush_cm();
        self.follow_rules();
        answer
    }

    /// The channel that an id is on.
    pub fn channel_of(&self, id: CmId) -> Option<ChannelId> {
        self.cm.manager.channel_of(id)
    }

    /// Whether a channel has events to fetch.
    pub fn has_cm_events(&self, id: ChannelId) -> bool {
        self.cm.manager.has_events(id)
    }

    fn flush_cm(&mut self) {
        self.cm.send_mads(&mut self.data.devices);
        self.outbox
            .ready
            .extend(std::iter::from_fn(|| self.cm.manager.poll_ready()).map(Output::CmEvent));
    }
}

/// What a driver may want to know.
impl Fabric {
    /// Changes whenever what [`Self::rule`] says might have.
    pub fn rule_progress(&self) -> u64 {
        self.data.rules.set.generation() + self.data.rules.set.total_hits()
    }

    /// What a rule has done.
    pub fn rule(&self, id: RuleId) -> Result<RuleStatus, Refusal> {
        self.data
            .rules
            .set
            .status(id)
            .ok_or_else(|| refusal!(ENOENT, "the rule has been removed"))
    }

    /// Stops a capture whose file takes no more, and returns whether it was running.
    pub fn end_capture(&mut self, id: CaptureId) -> bool {
        self.data.captures.end(id)
    }

    /// Whether a QP is attached to a multicast group.
    pub fn has_members(&self, group: Gid) -> bool {
        self.data.devices.members(group).next().is_some()
    }

    /// How many objects a client has made that still exist.
    pub fn objects_of(&self, id: ClientId) -> u32 {
        let counts = self
            .clients
            .find(id)
            .map(|client| self.data.devices[client.device].object_counts(client.owner));
        counts.into_iter().flatten().map(|(_, count)| count).sum()
    }

    /// A QP's state and sequence numbers.
    pub fn qp(&self, device: DeviceId, qpn: Qpn) -> Option<QpSnapshot> {
        self.data.devices[device].qp_snapshot(qpn)
    }

    /// The first part in which something is left of a client, a channel or a run.
    pub fn leftovers(&self) -> Option<&'static str> {
        let parts = [
            ("clients", self.clients.is_empty()),
            ("runs", self.runs.is_empty()),
            ("connection manager", self.cm.manager.is_idle()),
            ("data path", self.data.is_unused()),
        ];
        parts
            .into_iter()
            .find_map(|(part, is_empty)| (!is_empty).then_some(part))
    }
}
