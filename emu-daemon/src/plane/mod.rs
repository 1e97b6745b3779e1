//! The data plane: one thread that owns the [`Fabric`], so that the data path takes no lock.

mod callers;
mod clients;
mod clock;
mod cm;
mod explain;
mod fabric;
mod faults;
mod idle;
mod pipe;
mod rings;
mod status;
mod strict;
mod verbs;

use std::future::pending;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::thread::JoinHandle;

use anyhow::Context;
pub(crate) use clients::Peer;
pub(crate) use cm::{CmRequest, channel_id};
use crossbeam::queue::SegQueue;
use crossbeam::utils::CachePadded;
pub(crate) use fabric::Fabric;
pub(crate) use faults::CaptureId;
use ipnet::IpNet;
use rustix::event::{EventfdFlags, eventfd};
use softhca_types::FabricConfig;
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce(&mut Fabric) + Send>;

/// How other threads reach the data plane.
#[derive(Clone)]
pub(crate) struct Plane(Arc<Inbox>);

struct Inbox {
    jobs: SegQueue<Job>,
    bell: Arc<OwnedFd>,
    asleep: CachePadded<AtomicBool>,
    stopping: AtomicBool,
}

/// Stops the data plane when it is dropped, and waits until its sockets are closed.
pub(crate) struct PlaneThread {
    plane: Plane,
    thread: Option<JoinHandle<()>>,
}

impl Plane {
    /// Returns once the fabric's addresses are bound. They accept packets from `allow`, or from
    /// anywhere if that is empty.
    pub(crate) fn start(
        config: FabricConfig,
        allow: Vec<IpNet>,
    ) -> anyhow::Result<(Self, PlaneThread)> {
        let plane = Self(Arc::new(Inbox {
            jobs: SegQueue::new(),
            bell: Arc::new(new_bell()?),
            asleep: CachePadded::default(),
            stopping: AtomicBool::new(false),
        }));
        let (started, outcome) = crossbeam::channel::bounded(1);
        let own = plane.clone();
        let thread = std::thread::Builder::new()
            .name("softhca-data".into())
            .spawn(move || {
                let mut fabric = match Fabric::new(&config, allow, own.clone()) {
                    Ok(fabric) => fabric,
                    Err(error) => return drop(started.send(Err(error))),
                };
                let _ = started.send(Ok(()));
                // Clients notice a daemon that is gone, but would wait for ever on half of one.
                let run = std::panic::AssertUnwindSafe(|| own.run(&mut fabric));
                match std::panic::catch_unwind(run) {
                    Ok(Ok(())) => return,
                    Ok(Err(error)) => tracing::error!("the data plane failed: {error}"),
                    Err(_) => tracing::error!("the data plane panicked"),
                }
                std::process::exit(125);
            })?;
        outcome.recv().context("the data plane did not start")??;
        Ok((
            plane.clone(),
            PlaneThread {
                plane,
                thread: Some(thread),
            },
        ))
    }

    /// Runs `job` on the data plane, after a turn for the work that was posted before.
    pub(crate) fn post(&self, job: impl FnOnce(&mut Fabric) + Send + 'static) {
        self.0.jobs.push(Box::new(job));
        fence(Ordering::SeqCst);
        if self.0.asleep.swap(false, Ordering::Relaxed) {
            let _ = rustix::io::write(&self.0.bell, &1_u64.to_ne_bytes());
        }
    }

    /// Like [`Self::post`], and returns the job's result.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Fabric) -> T + Send + 'static,
    ) -> T {
        let (sender, result) = oneshot::channel();
        self.post(move |fabric| drop(sender.send(job(fabric))));
        match result.await {
            Ok(result) => result,
            // The daemon is ending.
            Err(_) => pending().await,
        }
    }

    fn run(&self, fabric: &mut Fabric) -> std::io::Result<()> {
        let inbox = &*self.0;
        while !inbox.stopping.load(Ordering::Relaxed) {
            let (job, call) = (inbox.jobs.pop(), fabric.next_call());
            let worked = fabric.turn()?;
            if (job.is_some() || call.is_some()) && fabric.link.release_ack() {
                fabric.turn()?;
            }
            let should_sleep = fabric.should_sleep(worked);
            if let Some(call) = call {
                fabric.answer_call(call);
            }
            // A job is no reason to poll: the threads that wait for its result may need this core.
            if let Some(job) = job {
                job(fabric);
            } else if should_sleep && !fabric.callers.has_work() {
                inbox.asleep.store(true, Ordering::Relaxed);
                fence(Ordering::SeqCst);
                if inbox.jobs.is_empty() {
                    fabric.sleep()?;
                }
                inbox.asleep.store(false, Ordering::Relaxed);
            }
        }
        Ok(())
    }
}

impl Drop for PlaneThread {
    fn drop(&mut self) {
        let inbox = self.plane.0.clone();
        self.plane
            .post(move |_| inbox.stopping.store(true, Ordering::Relaxed));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// An eventfd that wakes the data plane.
fn new_bell() -> std::io::Result<OwnedFd> {
    Ok(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)
}
