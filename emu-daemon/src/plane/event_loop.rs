//! The loop that gives the fabric its time and input, and passes on its output.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use softhca_control::{ABI, FabricInfo, Hello, Opened, Verb};
use softhca_fabric::{Fabric, NewClient, Output, Setup};
use softhca_hca::{Owner, Progress};
use softhca_queue::{ContextPage, EventRecord, SharedMemory};
use softhca_types::{ClientId, ContextId, Instant, ObjectKind, Refusal, refusal};
use tokio::sync::oneshot;

use super::callers::{Callers, VerbRequest};
use super::channels::Channels;
use super::contexts::Contexts;
use super::idle::Idle;
use super::inbox::Inbox;
use super::load::Load;
use super::memory::CheckedMemory;
use super::pipes::{PipeId, Pipes};
use super::recorders::Recorders;
use super::remaps::{ClientSpace, Remaps};
use super::rings::Rings;
use super::verb_host::{Machine, Resident};
use super::waiters::Waiters;
use crate::clock;
use crate::dma::{Process, Spaces};
use crate::io::{Backend, Token};
use crate::link::Link;
use crate::spec::{Lifetime, Spec};

/// How many times each device works before doorbells, timers and the control plane are heard again,
/// unless one makes a long copy.
const ROUNDS: usize = 6;
/// How often a data plane that stays awake looks for verbs.
const HEAR_CALLS: Duration = Duration::from_micros(40);
/// How often a full event pipe is tried again.
const PIPE_RETRY: Duration = Duration::from_millis(5);

/// The process at the other end of a control connection.
pub(crate) struct Peer {
    /// As this PID namespace knows it, if it does.
    pub(crate) pid: Option<i32>,
    pub(crate) uid: Option<u32>,
    pub(crate) hello: Hello,
    /// Its `/proc/self/mem`.
    pub(crate) memory: OwnedFd,
}

pub(crate) struct EventLoop {
    pub(crate) fabric: Fabric,
    pub(crate) callers: Callers,
    pub(crate) channels: Channels,
    pub(crate) recorders: Recorders,
    pub(crate) waiters: Waiters,
    link: Link,
    pub(crate) backend: Box<dyn Backend>,
    memory: CheckedMemory,
    contexts: Contexts,
    residents: FxHashMap<ClientId, Resident>,
    pipes: Pipes,
    idle: Idle,
    load: Load,
    /// The time of this turn.
    now: Instant,
    /// When the backend was last asked for news, and room for that.
    heard: Instant,
    ready: Vec<Token>,
    /// Dropped when anything next happens.
    observer: Option<oneshot::Sender<()>>,
    is_stopping: bool,
}

impl EventLoop {
    pub(super) fn new(spec: Spec, inbox: &Arc<Inbox<Self>>) -> anyhow::Result<Self> {
        let mut backend = crate::io::probe()?;
        backend.watch(inbox.bell.clone(), Token::Bell(0))?;
        let link = Link::new(&spec.fabric, spec.allow, &mut *backend)?;
        let inbox = inbox.clone();
        let spaces = Spaces::new(
            &spec.fabric,
            Arc::new(move |device, id, mut transfer| {
                inbox.post_result(move |this| {
                    if this.memory.spaces.handle_return(device, id, &mut transfer) == Progress::Done
                    {
                        this.fabric.handle_transfer(device, id, transfer);
                    }
                });
            }),
        );
        let random = || RandomState::new().hash_one(());
        // Whoever can send to a public address must not be able to work out a key.
        let has_seeded_keys = spec.is_seeded && !link.expects_arrivals();
        let setup = Setup {
            io: backend.name(),
            is_private: spec.lifetime == Lifetime::WithStarter,
            remote_window: link.remote_window(),
            number_seed: if spec.is_seeded {
                spec.fabric.seed
            } else {
                random()
            },
            key_secret: if has_seeded_keys {
                spec.fabric.seed.into()
            } else {
                u128::from(random()) << 64 | u128::from(random())
            },
            info: FabricInfo {
                abi: ABI,
                pid: std::process::id(),
                config: spec.fabric,
                shared_with: spec.shared_with,
            },
        };
        Ok(Self {
            fabric: Fabric::new(setup),
            callers: Callers::default(),
            channels: Channels::default(),
            recorders: Recorders::default(),
            waiters: Waiters::default(),
            link,
            backend,
            memory: CheckedMemory {
                spaces,
                remaps: Remaps::default(),
                misuses: Vec::new(),
            },
            contexts: Contexts::default(),
            residents: FxHashMap::default(),
            pipes: Pipes::default(),
            idle: Idle::new()?,
            load: Load::new(),
            now: clock::now(),
            heard: Instant::default(),
            ready: Vec::new(),
            observer: None,
            is_stopping: false,
        })
    }

    pub(super) fn run(&mut self, inbox: &Inbox<Self>) -> io::Result<()> {
        let mut worked = false;
        while !self.is_stopping {
            while let Some(result) = inbox.pop_result() {
                result(self);
            }
            let (job, mut request) = (inbox.pop(), None);
            if self.callers.has_work() {
                request = self.callers.next_request(
                    self.now,
                    !worked && !self.link.has_work(),
                    &mut *self.backend,
                );
            }
            worked = self.turn()?;
            if (job.is_some() || request.is_some()) && self.link.release_ack() {
                self.turn()?;
            }
            if worked || job.is_some() || request.is_some() {
                self.observer = None;
            }
            let should_sleep = self
                .idle
                .should_sleep(self.now, worked, self.contexts.presences());
            if let Some(request) = request {
                self.answer(request);
            }
            // A job is no reason to poll: the threads that wait for its result may need this core.
            if let Some(job) = job {
                job(self);
            } else if should_sleep && !self.callers.has_work() {
                inbox.sleep(|| self.sleep())?;
            }
        }
        Ok(())
    }

    /// Ends when the data plane next has anything to do.
    pub(crate) fn next_activity(&mut self) -> oneshot::Receiver<()> {
        let (observer, activity) = oneshot::channel();
        self.observer = Some(observer);
        activity
    }

    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// Hears doorbells, timers and sockets, and works for a bounded time. Returns whether there
    /// was anything to do.
    fn turn(&mut self) -> io::Result<bool> {
        self.now = clock::now();
        self.fabric.handle_time(self.now);
        if self.idle.cpu != rustix::thread::sched_getcpu() {
            self.announce_awake();
        }
        if self.link.expects_arrivals()
            || self.idle.expects_call
            || self.now > self.heard + HEAR_CALLS
        {
            self.wait(Some(Duration::ZERO))?;
        }
        self.link.handle_time(self.now);
        let mut worked = self.link.exchange(&mut *self.backend, &mut self.fabric)?;
        self.fabric.handle_timeout();
        for (context, presence) in self.contexts.rung() {
            self.idle.rung_here = presence.client_cpu() == Some(self.idle.cpu);
            self.fabric.handle_doorbells(context);
        }
        for _ in 0..ROUNDS {
            let is_busy = self.fabric.work(&mut self.memory, self.link.has_room());
            self.pass_on();
            if !(self.link.exchange(&mut *self.backend, &mut self.fabric)? | is_busy) {
                break;
            }
            worked = true;
            if self.memory.spaces.take_long_copy() {
                break;
            }
        }
        if !(worked && self.load.holds_news(self.now)) {
            while let Some(context) = self.fabric.poll_news() {
                self.contexts.add_news(context);
            }
        }
        if worked && self.load.is_due(self.now) {
            self.look_at_load();
        }
        if self.pipes.any_is_full() {
            self.pipes.flush();
        }
        Ok(worked)
    }

    #[cold]
    fn look_at_load(&mut self) {
        if self.load.look(self.now, self.contexts.pages()) {
            let is_crowded = self.load.is_crowded;
            self.fabric.keep_news(is_crowded);
            (self.contexts.pages()).for_each(|page| page.news().set_crowded(is_crowded));
        }
        self.memory.spaces.set_free_cores(self.load.free_cores);
    }

    /// Follows every use of the fabric.
    #[inline]
    pub(super) fn pass_on(&mut self) {
        while let Some(bound) = self.fabric.poll_transmit() {
            self.link.send(bound);
        }
        while let Some(output) = self.fabric.poll_output() {
            self.handle_output(output);
        }
        while let Some((client, misuse)) = self.memory.misuses.pop() {
            self.fabric.handle_misuse(client, misuse);
        }
        if self.callers.has_replies() {
            self.callers.send_replies(&self.fabric, &mut *self.backend);
        }
        self.waiters.wake(&self.fabric);
    }

    fn handle_output(&mut self, output: Output) {
        match output {
            Output::Async(context, event) => self.pipes.send(PipeId::Async(context), event.into()),
            Output::Completion {
                device,
                channel,
                cq,
            } => self
                .pipes
                .send(PipeId::Channel(device, channel), EventRecord::for_cq(cq)),
            Output::CmEvent(channel) => self.channels.signal(channel),
            Output::Captured(id, captured) => {
                self.recorders.record(id, &captured, &mut self.fabric)
            }
            Output::ChannelGone(device, channel) => {
                self.pipes.close(PipeId::Channel(device, channel))
            }
            Output::RegionGone(device, region) => self.memory.remaps.forget(device, region),
            Output::SpaceGone(space) => self.memory.spaces.release(space),
        }
    }

    /// Blocks until there may be work, unless there is some already.
    fn sleep(&mut self) -> io::Result<()> {
        if !self.link.has_work()
            && !self.fabric.has_work(self.link.has_room())
            && self.contexts.announce_sleep()
        {
            self.idle.wake_all(self.now, self.contexts.presences());
            self.recorders.flush();
            self.link
                .close_groups(|group| !self.fabric.has_members(group));
            let (patience, before) = (self.link.patience(), clock::now());
            let deadline = self.fabric.poll_timeout().map(|deadline| deadline - before);
            let pipes = self.pipes.any_is_full().then_some(PIPE_RETRY);
            self.wait([deadline, patience, pipes].into_iter().flatten().min())?;
            // A timer may change a port without giving a QP any work.
            self.observer.take_if(|_| deadline.is_some());
            if patience.is_some_and(|patience| clock::now() - before >= patience) {
                self.link.handle_stall();
            }
        }
        self.announce_awake();
        Ok(())
    }

    fn announce_awake(&mut self) {
        self.idle.cpu = rustix::thread::sched_getcpu();
        self.contexts
            .presences()
            .for_each(|presence| presence.announce_awake(self.idle.cpu));
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.backend.wait(timeout, &mut self.ready)?;
        self.heard = if timeout == Some(Duration::ZERO) {
            self.now
        } else {
            clock::now()
        };
        for token in self.ready.drain(..) {
            match token {
                Token::Bell(_) => {}
                Token::Pipe(_) => self.backend.unwatch(token),
                Token::Socket(number) => self.link.handle_readable(number),
                Token::Caller(client) => self.callers.handle_readable(ClientId(client)),
            }
        }
        Ok(())
    }
}

/// Clients.
impl EventLoop {
    fn answer(
        &mut self,
        VerbRequest {
            client,
            verb,
            given,
        }: VerbRequest,
    ) {
        self.idle.expect_call();
        let Some(caller) = self.residents.get_mut(&client) else {
            let refusal = refusal!(EBADF, "the context has been closed");
            self.callers.reply(client, refusal.into(), Vec::new());
            return self.pass_on();
        };
        let (device, reserved, closes) = (
            caller.space.device,
            caller.rings.reserved.take(),
            verb == Verb::Close,
        );
        let channel = if let Verb::Destroy {
            kind: ObjectKind::Channel,
            handle,
        } = verb
        {
            Some(handle)
        } else {
            None
        };
        let (memory, pipes) = (&mut self.memory, &mut self.pipes);
        let mut machine = Machine {
            caller,
            memory,
            pipes,
            reserved,
            given,
            fds: Vec::new(),
        };
        let reply = self.fabric.handle_verb(client, verb, &mut machine);
        let fds = machine.fds;
        if let Some(channel) = channel.filter(|_| reply.answer.is_ok()) {
            self.pipes
                .linger(PipeId::Channel(device, channel), &mut *self.backend);
        }
        if closes {
            self.leave(client);
        }
        self.callers.reply(client, reply, fds);
        self.pass_on();
    }

    /// Opens a device. The descriptors are those that [`Opened`] describes.
    pub(crate) fn open(
        &mut self,
        peer: Peer,
        name: &str,
    ) -> Result<(Owner, Opened, Vec<OwnedFd>), Refusal> {
        let failed = |error| Refusal::io("open a context in the daemon", error);
        let (memory, page_fd) = SharedMemory::create(ContextPage::BYTES).map_err(failed)?;
        let page = ContextPage::new(memory);
        page.presence().announce_awake(self.idle.cpu);
        page.news().set_crowded(self.load.is_crowded);
        let (owner, opened) =
            self.admit(peer, |fabric, who| fabric.open(who, name, page.clone()))?;
        let fds = self
            .contexts
            .add(owner.context, page, &mut *self.backend)
            .and_then(|bell| {
                Ok(vec![
                    page_fd,
                    bell,
                    self.pipes.open(PipeId::Async(owner.context))?,
                    self.idle.share_handoffs()?,
                ])
            });
        let fds = fds
            .map_err(failed)
            .inspect_err(|_| self.leave(owner.client))?;
        Ok((owner, opened, fds))
    }

    /// Adds a forked child to the context whose `cmd_fd` it has inherited.
    pub(crate) fn join(&mut self, peer: Peer, cmd_fd: &OwnedFd) -> Result<Owner, Refusal> {
        let context = self
            .pipes
            .context_of(cmd_fd)
            .ok_or_else(|| refusal!(EBADF, "cmd_fd belongs to no context of this daemon"))?;
        Ok(self
            .admit(peer, |fabric, who| Ok((fabric.join(who, context)?, ())))?
            .0)
    }

    fn admit<T>(
        &mut self,
        Peer {
            pid,
            uid,
            hello,
            memory,
        }: Peer,
        enter: impl FnOnce(&mut Fabric, NewClient) -> Result<(Owner, T), Refusal>,
    ) -> Result<(Owner, T), Refusal> {
        let process = Process::new(memory, pid, hello.guard)?;
        let who = NewClient {
            pid,
            hello,
            dma: process.method(),
        };
        let identity = who.address_space();
        let (owner, answer) = enter(&mut self.fabric, who)?;
        let device = self.fabric.device_of(owner.context).unwrap_or_default();
        let space = ClientSpace {
            client: owner.client,
            device,
            identity,
            spaces: self.memory.spaces.add_process(process),
        };
        self.residents.insert(
            owner.client,
            Resident {
                context: owner.context,
                uid,
                space,
                rings: Rings::default(),
            },
        );
        Ok((owner, answer))
    }

    /// Destroys what belongs to a process, whether or not it has said that it leaves.
    pub(crate) fn leave(&mut self, client: ClientId) {
        if let Some(resident) = self.residents.remove(&client) {
            self.fabric.handle_exit(client);
            self.memory.spaces.remove_process(resident.space.spaces);
            self.reap(resident.context);
        }
    }

    /// Ends a context that no process uses or can still join. If one can, returns a descriptor
    /// that reports an error when that is over.
    pub(crate) fn reap(&mut self, context: ContextId) -> Option<OwnedFd> {
        if self.fabric.is_in_use(context) {
            return None;
        }
        let watcher = self.pipes.watcher(PipeId::Async(context));
        if watcher.is_none() {
            self.fabric.close_context(context);
            self.pipes.close(PipeId::Async(context));
            self.contexts.remove(context, &mut *self.backend);
        }
        watcher
    }
}
