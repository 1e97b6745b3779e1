//! One seeded run: a random step at a time, each followed by the checks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use softhca_control::{PortChange, Request, Verb};
use softhca_fabric::Output;
use softhca_fault::RuleStatus;
use softhca_sim::{LATENCY, Shape, Sim, address, config};
use softhca_types::cm::{Answer, Call, ChannelId, Event, Param};
use softhca_types::{
    DeviceId, EventType, Handle, Placement, QpState, QpType, SeedHash, WcStatus, Wire,
};

use crate::connection::Connection;
use crate::faults::{Harm, RULES};
use crate::flow::DEPTH;
use crate::process::Process;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Summary {
    /// A hash of every completion and event, with its time.
    pub(crate) history: SeedHash,
    /// The actions that have had a hit.
    pub(crate) fired: BTreeSet<&'static str>,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) established: u64,
}

pub(crate) struct Run {
    sim: Sim,
    rng: Rng,
    nodes: u16,
    /// By the port that each listens on.
    processes: BTreeMap<u16, Process>,
    connections: BTreeMap<u64, Connection>,
    /// Numbers processes and connections.
    last: u64,
    /// What is being done to each node: by a rule of this name, or else to its port.
    harms: Vec<(u16, Harm, Option<String>)>,
    dead: BTreeSet<u16>,
    failed_cqs: BTreeSet<(u32, Handle)>,
    slowness: f64,
    is_lossy: bool,
    summary: Summary,
}

impl Run {
    pub(crate) fn new(seed: u64, nodes: u16) -> Self {
        let (mut rng, mut config) = (Rng::with_seed(seed), config(nodes, seed));
        config.wire = [Wire::Auto, Wire::Udp][rng.usize(..2)];
        config.placement = [
            Placement::TailLast,
            Placement::TailLast,
            Placement::Scrambled,
        ][rng.usize(..3)];
        let networks = [
            "rate=10gbit,latency=2us,buffer=16KiB",
            "rate=2gbit,ecn=on,kmax=8KiB",
            "rate=10gbit,buffer=48KiB,flow=lossy",
        ];
        config.network = networks
            .get(rng.usize(..7))
            .map(|text| text.parse().unwrap());
        let mut run = Self {
            is_lossy: config.network.is_some_and(|network| network.flow.is_some()),
            sim: Sim::new(config),
            slowness: [0.0, 0.0, 0.3][rng.usize(..3)],
            rng,
            nodes,
            processes: BTreeMap::new(),
            connections: BTreeMap::new(),
            last: 0,
            harms: Vec::new(),
            dead: BTreeSet::new(),
            failed_cqs: BTreeSet::new(),
            summary: Summary::default(),
        };
        (0..nodes).for_each(|node| run.start_process(node));
        run
    }

    pub(crate) fn play(mut self, steps: u32) -> Summary {
        for _ in 0..steps {
            self.step();
            self.check();
        }
        while !self.harms.is_empty() {
            self.heal(0);
        }
        for name in Vec::from_iter(self.connections.keys().copied()) {
            self.close(name);
        }
        self.processes
            .values()
            .for_each(|process| process.kill(&mut self.sim));
        self.sim.assert_nothing_lingers();
        self.summary
    }

    fn step(&mut self) {
        let (node, side) = (self.rng.u16(..self.nodes), self.rng.usize(..2));
        let name = self.rng.choice(self.connections.keys()).copied();
        let (sim, rng, room) = (
            &mut self.sim,
            &mut self.rng,
            2 * usize::from(self.nodes) - self.connections.len(),
        );
        match (
            rng.u16(..1000),
            name.and_then(|name| Some((name, self.connections.get_mut(&name)?))),
        ) {
            (..400, Some((_, connection))) => {
                (0..rng.u8(1..4)).for_each(|_| connection.post(sim, rng, side))
            }
            (..600, Some((_, connection))) => {
                (0..rng.u8(1..4)).for_each(|_| connection.post_receive(sim, rng, side))
            }
            (600..620, Some((_, connection))) => {
                if let Some(end) = &mut connection.ends[side] {
                    let result = match rng.bool() {
                        true => end.qp.resize_cq(sim, rng.u32(2 * DEPTH..8 * DEPTH)),
                        false => end
                            .qp
                            .client
                            .call(
                                sim,
                                Verb::QueryQp {
                                    qp: end.qp.qps[0].handle,
                                },
                            )
                            .map(drop),
                    };
                    connection.excuse(result);
                }
            }
            (620..635, Some((name, _))) => self.close(name),
            (635..660, _) if room > 0 => self.connect(),
            (660..672, _) if self.harms.len() < 3 => self.add_rule(node),
            (672..682, _) if !self.harms.is_empty() => {
                let index = rng.usize(..self.harms.len());
                self.heal(index);
            }
            (682, _) => {
                self.harms.push((node, Harm::Failure, None));
                self.change_port(node, false);
            }
            (683..685, _) => self.replace_process(node),
            (685, _) if self.dead.contains(&node) => {
                let _without_power = self.sim.request::<()>(Request::Reset {
                    device: "softhca0".into(),
                    node: Some(node.to_string()),
                });
                self.replace_process(node);
            }
            _ => self.pass_time(),
        }
    }

    /// Copies finish in any order, and memory turns slow or quick.
    fn pass_time(&mut self) {
        while self.sim.memory.unfinished() > 0 && self.rng.u8(..4) > 0 {
            self.sim
                .finish_copy(self.rng.usize(..self.sim.memory.unfinished()));
        }
        self.sim.memory.is_slow = self.rng.f64() < self.slowness;
        if self.rng.u8(..40) == 0 {
            let time = Duration::from_millis(self.rng.u64(..80));
            self.wait_long(time);
        }
        self.sim.run_for(LATENCY * (1 << self.rng.u32(..7)));
    }

    /// Nothing stalls meanwhile for want of a copy or a receive.
    fn wait_long(&mut self, time: Duration) {
        self.sim.finish_copies();
        for connection in self.connections.values_mut() {
            (0..2 * DEPTH as usize)
                .for_each(|side| connection.post_receive(&mut self.sim, &mut self.rng, side % 2));
        }
        self.sim.run_for(time);
        self.check();
    }

    fn check(&mut self) {
        for connection in self.connections.values_mut() {
            connection.may_lose |= self.is_lossy;
            for (_, harm, _) in self
                .harms
                .iter()
                .filter(|(node, harm, _)| connection.nodes.contains(node) || *harm == Harm::Stall)
            {
                connection.may_lose = true;
                connection.may_fail |= matches!(harm, Harm::Failure | Harm::Stall | Harm::Death);
                connection
                    .flows
                    .iter_mut()
                    .for_each(|flow| flow.is_garbled |= *harm == Harm::Garbling);
            }
            connection.poll(&mut self.sim, |cqe| {
                let Summary {
                    history,
                    succeeded,
                    failed,
                    ..
                } = &mut self.summary;
                *history = history
                    .with(cqe.timestamp)
                    .with(cqe.wr_id)
                    .with(cqe.qp_num.0.into())
                    .with(cqe.vendor_err.into());
                *(if cqe.status == WcStatus::Success {
                    succeeded
                } else {
                    failed
                }) += 1;
            });
        }
        for output in std::mem::take(&mut self.sim.outputs) {
            match output {
                Output::CmEvent(channel) => self.take_cm_events(channel),
                Output::Async(context, event) if event.event_type == EventType::CqErr => self
                    .failed_cqs
                    .extend(event.object.map(|cq| (context.0, cq))),
                _ => {}
            }
        }
        self.rng
            .choice(self.processes.values())
            .inspect(|process| process.check_objects(&self.sim));
        self.sim.lost.clear();
    }

    fn take_cm_events(&mut self, channel: ChannelId) {
        while let Ok(Answer::Event(event)) = self.sim.cm_call(channel, &Call::GetCmEvent) {
            self.summary.history = self
                .summary
                .history
                .with(self.sim.now().0)
                .with(event.kind as u64);
            let (name, side) = match &event {
                Event {
                    context: u64::MAX,
                    param: Param::Conn(param),
                    ..
                } => (
                    u64::from_le_bytes(*param.private_data.first_chunk().unwrap()),
                    1,
                ),
                Event { context, .. } => (context / 2, (context % 2) as usize),
            };
            match self.connections.get_mut(&name) {
                Some(connection) if connection.ids[side].is_none_or(|id| id == event.id) => {
                    let result =
                        connection.handle_event(&mut self.sim, name, side, channel, &event);
                    self.summary.established +=
                        u64::from(side == 1 && connection.is_ready[1] && result.is_ok());
                    connection.excuse(result);
                }
                // A request may come again once the first has been given up.
                known => {
                    assert!(
                        known.is_none_or(|connection| connection.may_fail),
                        "{event:?}"
                    );
                    self.sim
                        .cm_call(channel, &Call::DestroyId { id: event.id })
                        .unwrap();
                }
            }
        }
    }

    fn is_hurt(&self, node: u16) -> bool {
        self.dead.contains(&node)
            || self
                .harms
                .iter()
                .any(|(hurt, harm, _)| *hurt == node && *harm == Harm::Failure)
    }

    fn start_process(&mut self, node: u16) {
        self.last += 1;
        let port = 1024 + self.last as u16;
        match Process::start(&mut self.sim, node, port) {
            Ok(process) => drop(self.processes.insert(port, process)),
            Err(refusal) => assert!(self.is_hurt(node), "{refusal}"),
        }
    }

    fn replace_process(&mut self, node: u16) {
        for (port, process) in self
            .processes
            .extract_if(.., |_, process| process.client.device == DeviceId(node))
        {
            process.kill(&mut self.sim);
            for connection in self.connections.values_mut() {
                for side in (0..2).filter(|side| connection.ports[*side] == port) {
                    (
                        connection.ends[side],
                        connection.ids[side],
                        connection.may_fail,
                    ) = (None, None, true);
                }
            }
        }
        self.start_process(node);
    }

    fn connect(&mut self) {
        let Some(ports) = self
            .rng
            .choice(self.processes.keys())
            .zip(self.rng.choice(self.processes.keys()))
            .map(|(a, b)| [*a, *b])
        else {
            return;
        };
        let nodes = ports.map(|port| self.processes[&port].node);
        let qp_type = [
            QpType::Rc,
            QpType::Rc,
            QpType::Rc,
            QpType::Rc,
            QpType::XrcSend,
            QpType::Uc,
            QpType::Ud,
        ][self.rng.usize(..7)];
        let shape = Shape {
            qp_type,
            has_srq: self.rng.u8(..4) == 0,
            depth: DEPTH,
        };
        let may_fail = nodes.iter().any(|node| self.is_hurt(*node));
        let ends = match ports.map(|port| {
            self.processes
                .get_mut(&port)
                .unwrap()
                .create_end(&mut self.sim, shape)
        }) {
            [Ok(active), Ok(passive)] => [active, passive],
            [Err(refusal), _] | [_, Err(refusal)] => return assert!(may_fail, "{refusal}"),
        };
        self.last += 1;
        let (mut connection, active) = (
            Connection::new(ends, nodes, ports),
            &self.processes[&ports[0]],
        );
        connection.may_fail = may_fail;
        let result = if qp_type == QpType::Rc && self.rng.bool() {
            active
                .create_id(&mut self.sim, 2 * self.last)
                .and_then(|id| {
                    connection.ids[0] = Some(id);
                    let (src, dst) = (
                        Some((address(nodes[0]), 0).into()),
                        (address(nodes[1]), ports[1]).into(),
                    );
                    self.sim
                        .cm_call(active.channel, &Call::ResolveAddr { id, src, dst })
                        .map(drop)
                })
        } else {
            connection.connect_by_hand(&mut self.sim, &mut self.rng)
        };
        connection.excuse(result);
        self.connections.insert(self.last, connection);
    }

    /// Lets a connection finish its work, checks it, flushes it and destroys it.
    fn close(&mut self, name: u64) {
        let mut pause = LATENCY;
        while self
            .connections
            .get(&name)
            .is_some_and(|it| !it.may_fail && it.is_busy())
        {
            assert!(pause < Duration::from_secs(100), "it hangs");
            self.wait_long(pause);
            pause *= 2;
        }
        self.sim.finish_copies();
        if self.rng.u8(..4) == 0 && !self.connections[&name].may_fail {
            // Unsignaled requests finish too, and late duplicates must change nothing.
            self.wait_long(Duration::from_secs(2));
            Some(&self.connections[&name])
                .filter(|it| !it.may_fail)
                .inspect(|it| it.check_targets(&mut self.sim));
        }
        self.connections.get_mut(&name).unwrap().may_fail = true;
        for side in 0..2 {
            let Some(end) = &self.connections[&name].ends[side] else {
                continue;
            };
            let cq = (end.qp.client.owner.context.0, end.qp.cq.0);
            let is_flushing = end.qp.move_to(&mut self.sim, QpState::Err).is_ok();
            self.sim.run_for(Duration::from_millis(3));
            self.check();
            if is_flushing && !self.failed_cqs.contains(&cq) {
                self.connections[&name].check_flushed(side);
            }
        }
        let connection = self.connections.remove(&name).unwrap();
        for ((end, port), id) in connection
            .ends
            .into_iter()
            .zip(connection.ports)
            .zip(connection.ids)
        {
            if let Some((end, process)) = end.zip(self.processes.get_mut(&port)) {
                if let Some(id) = id {
                    let _ = self
                        .rng
                        .bool()
                        .then(|| self.sim.cm_call(process.channel, &Call::Disconnect { id }));
                    self.sim
                        .cm_call(process.channel, &Call::DestroyId { id })
                        .unwrap();
                }
                process.destroy_end(&mut self.sim, end);
            }
        }
    }

    fn add_rule(&mut self, node: u16) {
        // Half of the choices are among the harmless rules at the start.
        let among = if self.rng.bool() {
            RULES
                .iter()
                .take_while(|(_, harm)| *harm == Harm::Loss)
                .count()
        } else {
            RULES.len()
        };
        let (text, harm) = RULES[self.rng.usize(..among)];
        let rule = text
            .replace('@', &node.to_string())
            .replace('#', &((node + 1) % self.nodes).to_string());
        self.harms
            .push((node, harm, Some(self.sim.add_rule(&rule).name)));
        self.dead.extend((harm == Harm::Death).then_some(node));
    }

    fn heal(&mut self, index: usize) {
        match self.harms.remove(index) {
            (node, _, None) => self.change_port(node, true),
            (.., Some(name)) => {
                let status: RuleStatus = self.sim.request(Request::FaultRemove { name }).unwrap();
                self.summary
                    .fired
                    .extend((status.hits > 0).then(|| status.rule.keyword()));
            }
        }
    }

    fn change_port(&mut self, node: u16, up: bool) {
        let change = PortChange {
            device: "softhca0".into(),
            node: Some(node.to_string()),
            up,
            renumber_gids: false,
        };
        self.sim.request::<()>(Request::Port(change)).unwrap();
    }
}
