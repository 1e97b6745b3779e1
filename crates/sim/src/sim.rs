//! The driver: a clock that jumps, and a wire in place of sockets.

use std::collections::VecDeque;
use std::time::Duration;

use serde::de::DeserializeOwned;
use softhca_control::{ABI, FabricInfo, Hello, NewRule, PROVIDER_ABI, Request, RunSpec, Verb};
use softhca_fabric::{CmCaller, Fabric, Output, Response, Session, Setup, SocketBound, VerbAnswer};
use softhca_fault::RuleStatus;
use softhca_hca::{Grh, Train, Transmit};
use softhca_queue::SharedMemory;
use softhca_types::cm::{Answer, Call, ChannelId};
use softhca_types::{ClientId, FabricConfig, Instant, Refusal, RunId, earliest};
use softhca_wire::{Packet, icrc};

use crate::host::SimHost;
use crate::memory::PlainMemory;

/// How long a packet takes through what would be a socket.
pub const LATENCY: Duration = Duration::from_micros(5);
/// Far more turns than any run has work for at one time.
const MAX_TURNS: usize = 1_000_000;

/// A fabric, with all that its daemon would have.
pub struct Sim {
    /// What is simulated.
    pub fabric: Fabric,
    /// Every client's memory.
    pub memory: PlainMemory,
    /// What the fabric has put out, for the caller to take.
    pub outputs: Vec<Output>,
    /// Whether the packets that cross a socket are lost.
    pub is_cut: bool,
    /// Those, and the packets for other hosts.
    pub lost: Vec<Transmit>,
    now: Instant,
    wire: VecDeque<(Instant, SocketBound)>,
    session: Session,
    /// Numbers processes and channels.
    last_number: i32,
}

impl Sim {
    /// A fabric at time 0. All its choices follow the configuration's seed.
    pub fn new(config: FabricConfig) -> Self {
        let setup = Setup {
            io: "simulated",
            is_private: false,
            remote_window: 8,
            number_seed: config.seed,
            key_secret: config.seed.into(),
            info: FabricInfo {
                abi: ABI,
                pid: 0,
                config,
                shared_with: Vec::new(),
            },
        };
        Self {
            fabric: Fabric::new(setup),
            memory: PlainMemory::default(),
            outputs: Vec::new(),
            is_cut: false,
            lost: Vec::new(),
            now: Instant::default(),
            wire: VecDeque::new(),
            session: Session::default(),
            last_number: 0,
        }
    }

    /// The virtual time.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Works until there is nothing to do, with no time passing.
    pub fn work(&mut self) {
        let rests = (0..MAX_TURNS)
            .any(|_| !self.fabric.work(&mut self.memory, true) && !self.fabric.has_work(true));
        assert!(rests, "the fabric never comes to rest");
        while let Some(bound) = self.fabric.poll_transmit() {
            match bound.is_local && !self.is_cut {
                true => self.wire.push_back((self.now + LATENCY, bound)),
                false => self.lost.extend(bound.train.packets()),
            }
        }
        self.outputs
            .extend(std::iter::from_fn(|| self.fabric.poll_output()));
    }

    /// Works, and jumps to the next arrival or deadline up to `limit`. Returns false if there is none.
    pub fn step(&mut self, limit: Instant) -> bool {
        self.work();
        let arrival = self.wire.front().map(|(time, _)| *time);
        let Some(next) =
            earliest(arrival, self.fabric.poll_timeout()).filter(|next| *next <= limit)
        else {
            return false;
        };
        self.set_time(next);
        while let Some((_, bound)) = self.wire.pop_front_if(|(time, _)| *time <= next) {
            self.deliver(bound);
        }
        self.fabric.handle_timeout();
        true
    }

    /// Lets exactly this much time pass.
    pub fn run_for(&mut self, time: Duration) {
        let limit = self.now + time;
        assert!(
            (0..MAX_TURNS).any(|_| !self.step(limit)),
            "time does not pass"
        );
        self.set_time(limit);
    }

    /// Lets time pass as for a daemon that gets no CPU.
    pub fn oversleep(&mut self, time: Duration) {
        self.set_time(self.now + time);
    }

    fn set_time(&mut self, now: Instant) {
        self.now = self.now.max(now);
        self.fabric.handle_time(self.now);
    }

    /// Encodes and parses each packet, as the way through a socket does.
    fn deliver(&mut self, SocketBound { train, damage, .. }: SocketBound) {
        let route = train.whole.route;
        let datagrams = Vec::from_iter(train.packets().map(|sent| {
            let mut datagram = Vec::new();
            sent.emit(&route.envelope(), &mut datagram);
            damage.inspect(|damage| {
                damage.inflict(&mut datagram[sent.packet.headers.opcode.header_len()..])
            });
            datagram
        }));
        if damage.is_some() {
            return datagrams
                .into_iter()
                .for_each(|datagram| self.receive(route, datagram));
        }
        for send in datagrams.chunk_by(|a, b| a.len() == b.len()) {
            let mut bytes = bytes::BytesMut::from(&send.concat()[..]);
            while !bytes.is_empty() {
                self.fabric.handle_train(
                    Train::join(route, &mut bytes, send[0].len())
                        .expect("a device's packets are well-formed"),
                );
            }
        }
    }

    /// Takes a datagram from the network.
    pub fn receive(&mut self, route: Grh, datagram: Vec<u8>) {
        let checked = icrc::verify_exact(&route.envelope(), &datagram);
        self.fabric
            .handle_datagram(route, checked.and_then(|()| Packet::parse(datagram.into())));
    }

    /// Carries out one of the copies that were put off.
    pub fn finish_copy(&mut self, index: usize) {
        let (device, id, mut transfer) = self
            .memory
            .away
            .remove(index)
            .expect("there is such a copy");
        self.memory.carry_out(&mut transfer);
        self.fabric.handle_transfer(device, id, transfer);
    }

    /// Carries out all of them, and puts off no more.
    pub fn finish_copies(&mut self) {
        self.memory.is_slow = false;
        while self.memory.unfinished() > 0 {
            self.finish_copy(0);
        }
    }

    /// Carries out a verb, and waits for its answer. It comes with the ring that it has made.
    pub fn verb(
        &mut self,
        client: ClientId,
        verb: Verb,
    ) -> Result<(VerbAnswer, Option<SharedMemory>), Refusal> {
        let mut host = SimHost {
            memory: &mut self.memory,
            ring: None,
        };
        let (reply, ring) = (self.fabric.handle_verb(client, verb, &mut host), host.ring);
        while !self.fabric.may_send(&reply) {
            match self.memory.unfinished() {
                0 => assert!(self.step(Instant(u64::MAX)), "the verb is never answered"),
                _ => self.finish_copy(0),
            }
        }
        Ok((reply.answer?, ring))
    }

    /// What a process on a node says about itself.
    pub fn hello(node: u16, label: &str) -> Hello {
        Hello {
            abi: PROVIDER_ABI,
            run: None,
            node: Some(node.to_string()),
            label: Some(label.into()),
            command: String::new(),
            guard: None,
            site: None,
        }
    }

    /// `rdma_create_event_channel`
    pub fn open_channel(&mut self, hello: Hello) -> Result<ChannelId, Refusal> {
        let id = ChannelId(self.next_pid().cast_unsigned().into());
        self.fabric.open_cm_channel(id, hello).map(|()| id)
    }

    pub(crate) fn next_pid(&mut self) -> i32 {
        self.last_number += 1;
        self.last_number
    }

    /// An `rdma_` call.
    pub fn cm_call(&mut self, channel: ChannelId, call: &Call) -> Result<Answer, Refusal> {
        self.fabric.handle_cm_call(
            channel,
            call,
            &CmCaller::default(),
            &mut SimHost {
                memory: &mut self.memory,
                ring: None,
            },
        )
    }

    /// A control request that has a plain answer.
    pub fn request<T: DeserializeOwned>(&mut self, request: Request) -> Result<T, Refusal> {
        match self.session.answer(&mut self.fabric, request)? {
            Response::Json(answer) => {
                Ok(serde_json::from_value(answer).expect("it is of the type asked for"))
            }
            other => panic!("{other:?} is no plain answer"),
        }
    }

    /// Starts a run, which processes join through their [`Hello`].
    pub fn start_run(&mut self) -> RunId {
        let started = self
            .session
            .answer(&mut self.fabric, Request::StartRun(RunSpec::default()));
        let Ok(Response::RunStarted(run)) = started else {
            panic!("{started:?}")
        };
        run
    }

    /// Starts to put out every packet.
    pub fn start_capture(&mut self) {
        self.session
            .answer(&mut self.fabric, Request::StartCapture)
            .unwrap();
    }

    /// Puts a rule in force.
    pub fn add_rule(&mut self, rule: &str) -> RuleStatus {
        let rule = rule.parse().unwrap_or_else(|error| panic!("{error}"));
        self.request(Request::FaultAdd(
            NewRule {
                rule,
                run: None,
                seed: None,
            }
            .into(),
        ))
        .unwrap()
    }

    /// Once every client has left: lets time end everything, and checks that nothing remains.
    pub fn assert_nothing_lingers(mut self) {
        self.request::<()>(Request::FaultClear { run: None })
            .unwrap();
        std::mem::take(&mut self.session).end(&mut self.fabric);
        self.finish_copies();
        assert!(
            (0..MAX_TURNS).any(|_| !self.step(Instant(u64::MAX))),
            "the timers never end"
        );
        assert_eq!(self.fabric.leftovers(), None);
    }
}
