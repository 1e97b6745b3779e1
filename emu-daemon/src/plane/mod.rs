//! The data plane: one thread that drives the fabric, so that the data path takes no lock.

mod callers;
mod channels;
mod contexts;
mod event_loop;
mod idle;
mod inbox;
mod load;
mod memory;
mod pipes;
mod recorders;
mod remaps;
mod rings;
mod smaps;
mod verb_host;
mod waiters;

use std::future::pending;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Context;
pub(crate) use channels::{CmRequest, channel_id};
pub(crate) use event_loop::{EventLoop, Peer};
use inbox::Inbox;
use tokio::sync::oneshot;

use crate::spec::Spec;

/// How other threads reach the data plane.
#[derive(Clone)]
pub(crate) struct Plane(Arc<Inbox<EventLoop>>);

/// Stops the data plane when it is dropped, and waits until its sockets are closed.
pub(crate) struct PlaneThread {
    plane: Plane,
    thread: Option<JoinHandle<()>>,
}

impl Plane {
    /// Returns once the fabric's addresses are bound.
    pub(crate) fn start(spec: Spec) -> anyhow::Result<(Self, PlaneThread)> {
        let plane = Self(Arc::new(Inbox::new()?));
        let (started, outcome) = crossbeam::channel::bounded(1);
        let inbox = plane.0.clone();
        let thread = std::thread::Builder::new()
            .name("softhca-data".into())
            .spawn(move || {
                let mut event_loop = match EventLoop::new(spec, &inbox) {
                    Ok(event_loop) => event_loop,
                    Err(error) => return drop(started.send(Err(error))),
                };
                let _ = started.send(Ok(()));
                // Clients notice a daemon that is gone, but would wait for ever on half of one.
                let run = std::panic::AssertUnwindSafe(|| event_loop.run(&inbox));
                match std::panic::catch_unwind(run) {
                    Ok(Ok(())) => return,
                    Ok(Err(error)) => tracing::error!("the data plane failed: {error}"),
                    Err(_) => tracing::error!("the data plane panicked"),
                }
                std::process::exit(crate::log::OWN_FAILURE.into());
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
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut EventLoop) -> T + Send + 'static,
    ) -> T {
        let (sender, result) = oneshot::channel();
        self.0.post(move |event_loop| {
            let result = job(event_loop);
            event_loop.pass_on();
            let _ = sender.send(result);
        });
        match result.await {
            Ok(result) => result,
            // The daemon is ending.
            Err(_) => pending().await,
        }
    }
}

impl Drop for PlaneThread {
    fn drop(&mut self) {
        self.plane.0.post(EventLoop::stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
