//! A daemon's life: it starts the data plane, accepts connections, and ends when its time has come.

mod listener;
mod spawn;

use std::fs::File;
use std::future::pending;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use listener::Listener;
use rustix::process::{Resource, getrlimit, setrlimit};
pub use spawn::{Spawned, is_spawned, spawn};
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::LocalSet;

use crate::home;
use crate::server::{Server, Socket, keep_sysfs_current, serve_connection};
use crate::spec::{Lifetime, Spec};
use softhca_control::{NewRule, Request};
use softhca_fault::Rule;

/// Serves in the foreground. Once clients can connect, it prints the variable that they need.
pub fn serve(spec: Spec, faults: Vec<Rule>, capture: Option<&Path>) -> Result<()> {
    let socket = spec.socket.display().to_string();
    let mut daemon = Daemon::start(spec)?.with_context(|| {
        format!("a daemon already listens at {socket}; choose another --fabric or --socket")
    })?;
    let mut requests = daemon.server.requests();
    for rule in faults {
        rule.warning().inspect(|warning| crate::log::say(warning));
        let request = Request::FaultAdd(
            NewRule {
                rule,
                run: None,
                seed: None,
            }
            .into(),
        );
        daemon
            .runtime
            .block_on(requests.answer(request, &mut Vec::new()))?;
    }
    if let Some(path) = capture {
        let file = File::create(path)
            .with_context(|| format!("cannot create the capture {}", path.display()))?;
        daemon
            .runtime
            .block_on(requests.answer(Request::StartCapture, &mut vec![file.into()]))?;
    }
    println!("SOFTHCA_SOCKET={socket}");
    daemon.serve(None)?;
    if capture.is_some() {
        let ended = daemon
            .runtime
            .block_on(requests.answer(Request::EndCapture, &mut Vec::new()));
        ended.context("the capture is incomplete")?;
    }
    Ok(())
}

/// The other end of [`spawn`].
pub fn serve_spawned() -> Result<()> {
    crate::log::start()?;
    // Ctrl-C at a debugger's prompt goes to the terminal's whole process group.
    rustix::process::setsid()?;
    crate::sys::SignalSet::of(&[]).block_only();
    crate::sys::close_inherited_descriptors(&[])?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("the daemon {panic}")));
    let (mut starter, spec) = spawn::hear_starter()?;
    let started = Daemon::start(spec);
    spawn::answer_starter(&mut starter, started.as_ref().map(Option::is_some))?;
    std::env::set_current_dir("/")?;
    started?.map_or(Ok(()), |mut daemon| daemon.serve(Some(starter)))
}

/// The fields drop in order: the socket goes last, so a successor finds the addresses free.
struct Daemon {
    tasks: LocalSet,
    server: Rc<Server>,
    lifetime: Lifetime,
    signals: [Signal; 3],
    client_listener: Option<Listener>,
    listener: Listener,
    runtime: Runtime,
}

impl Daemon {
    /// Returns `None` if another daemon listens at the socket.
    fn start(spec: Spec) -> Result<Option<Self>> {
        // Rings are files in memory, so the limit on a file's size counts for them.
        for resource in [Resource::Nofile, Resource::Fsize] {
            let mut limit = getrlimit(resource);
            limit.current = limit.maximum;
            let _ = setrlimit(resource, limit);
        }

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let tasks = LocalSet::new();
        let entered = (runtime.enter(), tasks.enter());
        let signals = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ];
        let Some(listener) = Listener::bind(&spec.socket, &spec.shared_with)? else {
            return Ok(None);
        };
        let client_listener = (spec.client_socket.as_deref())
            .map(|path| Listener::bind_for_clients(path, &spec.socket))
            .transpose()?;
        let sockets = [&spec.socket].into_iter().chain(&spec.client_socket);
        let sysfs = Vec::from_iter(sockets.map(|socket| home::sysfs(socket)));
        let lifetime = spec.lifetime;
        let server = Rc::new(Server::new(spec, &sysfs)?);
        drop(entered);
        Ok(Some(Self {
            tasks,
            server,
            lifetime,
            signals,
            client_listener,
            listener,
            runtime,
        }))
    }

    fn serve(&mut self, starter: Option<UnixStream>) -> Result<()> {
        let (server, listener, lifetime) = (&self.server, &mut self.listener, self.lifetime);
        let client_listener = &mut self.client_listener;
        let [interrupt, terminate, hangup] = &mut self.signals;
        // Every connection holds a receiver, and so does the starter until it lets go.
        let (users, _) = watch::channel(());
        let serve = |stream, socket| {
            let (server, user) = (server.clone(), users.subscribe());
            tokio::task::spawn_local(async move {
                serve_connection(stream, socket, server).await;
                drop(user);
            });
        };
        self.tasks.block_on(&self.runtime, async {
            tokio::task::spawn_local(keep_sysfs_current(server.clone()));
            let starter = starter.map(|starter| (starter, users.subscribe()));
            let mut starter_gone = tokio::task::spawn_local(until_closed(starter));
            let open = || users.receiver_count();
            loop {
                let client = async {
                    match client_listener {
                        Some(listener) => listener.accept(open).await,
                        None => pending().await,
                    }
                };
                tokio::select! {
                    stream = listener.accept(open) => serve(stream, Socket::Control),
                    stream = client => serve(stream, Socket::Client),
                    () = until_idle(&users, lifetime) => match listener.retire()? {
                        late if late.is_empty() => break,
                        late => late.into_iter().for_each(|stream| serve(stream, Socket::Control)),
                    },
                    _ = &mut starter_gone, if lifetime == Lifetime::WithStarter => break,
                    _ = interrupt.recv() => break,
                    _ = terminate.recv() => break,
                    _ = hangup.recv() => break,
                }
            }
            Ok(())
        })
    }
}

async fn until_idle(users: &watch::Sender<()>, lifetime: Lifetime) {
    let Lifetime::UntilIdle(time) = lifetime else {
        return pending().await;
    };
    users.closed().await;
    tokio::time::sleep(time).await;
}

async fn until_closed(starter: Option<(UnixStream, watch::Receiver<()>)>) -> std::io::Result<()> {
    if let Some((socket, _user)) = starter {
        socket.set_nonblocking(true)?;
        let mut socket = tokio::net::UnixStream::from_std(socket)?;
        while socket.read(&mut [0]).await? != 0 {}
    }
    Ok(())
}
