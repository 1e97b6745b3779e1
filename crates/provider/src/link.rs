//! A context's descriptors: its connection, which a forked child replaces, and those it shares.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use softhca_control::{CallError, Connection, Hello, Opened, Request, RingPlace, Verb};
use softhca_queue::{ContextPage, Seats, SharedMemory};
use softhca_types::{Cause, Refusal, refusal};

use crate::sync::Mutex;
use crate::sys::process::{ConnectionSlot, with_identity};
use crate::verb::{Attempt, Failure};
use crate::{Device, Endpoint, Result, log};

pub(crate) struct Descriptors {
    wake: OwnedFd,
    /// The async event pipe. Only the daemon holds its other end.
    pub(crate) events: OwnedFd,
    /// The same again, by which a child proves that it inherited the context.
    pub(crate) cmd: OwnedFd,
}

pub(crate) struct Link {
    endpoint: Endpoint,
    connection: ConnectionSlot,
    /// `None` once closed.
    descriptors: Mutex<Option<Arc<Descriptors>>>,
    gone: AtomicBool,
    /// When [`Self::probe_every`] last probed, in milliseconds.
    probed: AtomicU64,
    /// The block that the last ring was cut from.
    block: Mutex<Option<(u64, SharedMemory)>>,
}

/// The descriptors that an answer must carry.
pub(crate) fn exactly<const N: usize>(fds: Vec<OwnedFd>) -> Result<[OwnedFd; N]> {
    let count = fds.len();
    fds.try_into()
        .map_err(|_| refusal!(EPROTO, "the daemon sent {count} descriptors, not {N}"))
}

/// Maps the one descriptor of an answer.
pub(crate) fn map(fds: Vec<OwnedFd>) -> Result<SharedMemory> {
    let [fd] = exactly(fds)?;
    SharedMemory::map(fd).map_err(|error| Refusal::io("map the queue", error))
}

impl Link {
    pub(crate) fn open(device: &Device) -> Result<(Self, Opened, ContextPage, Seats)> {
        let link = Self {
            endpoint: device.endpoint.clone(),
            connection: ConnectionSlot::new(),
            descriptors: Mutex::default(),
            gone: AtomicBool::new(false),
            probed: AtomicU64::new(0),
            block: Mutex::default(),
        };
        let device = device.name().to_owned();
        let open = |hello| Request::Open { hello, device };
        let (opened, fds) = link.introduce(&mut link.connection.lock(), open, None)?;
        let [page, wake, events, seats] = exactly(fds)?;
        let cmd = events.try_clone();
        let cmd = cmd.map_err(|error| Refusal::io("make the command descriptor", error))?;
        *link.descriptors.lock() = Some(Arc::new(Descriptors { wake, events, cmd }));
        let (page, seats) = (map(vec![page])?, map(vec![seats])?);
        Ok((link, opened, ContextPage::new(page), Seats::new(seats)))
    }

    fn introduce<T: DeserializeOwned>(
        &self,
        slot: &mut Option<Connection>,
        request: impl FnOnce(Hello) -> Request,
        cmd: Option<BorrowedFd<'_>>,
    ) -> Result<(T, Vec<OwnedFd>)> {
        let mut connection = self.endpoint.connect()?;
        let answer = with_identity(|identity| {
            let fds: Vec<_> = [identity.memory.as_fd()].into_iter().chain(cmd).collect();
            connection.call_with(&request(self.endpoint.hello(identity.guard)), &fds)
        })??;
        *slot = Some(connection);
        Ok(answer)
    }

    /// Maps the ring of an answer, which is `bytes` long.
    pub(crate) fn map_ring(
        &self,
        fds: Vec<OwnedFd>,
        place: Option<RingPlace>,
        bytes: usize,
    ) -> Result<SharedMemory> {
        let Some(RingPlace { block, offset }) = place else {
            return map(fds);
        };
        let known = self
            .block
            .lock()
            .clone()
            .filter(|(known, _)| *known == block);
        let memory = known.map_or_else(|| map(fds), |(_, memory)| Ok(memory))?;
        let ring = memory.part(offset, bytes);
        *self.block.lock() = Some((block, memory));
        ring.map_err(|error| Refusal::io("map the queue", error))
    }

    pub(crate) fn descriptors(&self) -> Result<Arc<Descriptors>> {
        let descriptors = self.descriptors.lock().clone();
        descriptors.ok_or_else(|| refusal!(EBADF, "the device has been closed"))
    }

    pub(crate) fn call<T: DeserializeOwned>(
        &self,
        verb: &Verb,
        fds: &[BorrowedFd<'_>],
    ) -> Attempt<(T, Vec<OwnedFd>)> {
        let mut slot = self.connection.lock();
        loop {
            if self.is_gone() {
                return Err(Failure::Daemon(daemon_gone()));
            }
            match slot
                .as_mut()
                .map(|connection| connection.call_with(verb, fds))
            {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(CallError::Refused(refusal))) => return Err(Failure::Daemon(refusal)),
                Some(Err(CallError::Lost(_))) => {
                    // Closing it makes a daemon that still lives drop this process's objects.
                    *slot = None;
                    self.mark_gone();
                }
                None => self.join(&mut slot).map_err(Failure::Daemon)?,
            }
        }
    }

    /// Joins the inherited context, unless that turns out to have died with its daemon.
    fn join(&self, slot: &mut Option<Connection>) -> Result<()> {
        let descriptors = self.descriptors()?;
        // The blocks of the new connection are numbered afresh.
        *self.block.lock() = None;
        if !self.probe() {
            let join = |hello| Request::Join { hello };
            self.introduce::<()>(slot, join, Some(descriptors.cmd.as_fd()))?;
        }
        Ok(())
    }

    #[cold]
    pub(crate) fn wake_daemon(&self) {
        if let Ok(descriptors) = self.descriptors() {
            // An eventfd refuses a write only when it is about to wake its reader anyway.
            let _ = rustix::io::write(&descriptors.wake, &1u64.to_ne_bytes());
        }
    }

    /// Whether the daemon is known to have gone.
    #[inline]
    pub(crate) fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Acquire)
    }

    pub(crate) fn is_in_run(&self) -> bool {
        self.endpoint.run.is_some()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.descriptors.lock().is_none()
    }

    pub(crate) fn mark_gone(&self) {
        if !self.gone.swap(true, Ordering::AcqRel) {
            log::warn(format_args!(
                "{}, so the device has failed",
                Cause::DaemonGone
            ));
        }
    }

    /// Probes if that was last done `interval` or more before `now`.
    #[inline]
    pub(crate) fn probe_every(&self, interval: u64, now: u64) {
        if now.wrapping_sub(self.probed.load(Ordering::Relaxed)) >= interval {
            self.probed.store(now, Ordering::Relaxed);
            self.probe();
        }
    }

    /// Asks the kernel whether the daemon has gone.
    #[cold]
    pub(crate) fn probe(&self) -> bool {
        if let Ok(descriptors) = self.descriptors() {
            let mut pipe = [PollFd::new(&descriptors.cmd, PollFlags::empty())];
            let _ = poll(&mut pipe, Some(&Timespec::default()));
            if pipe[0].revents().contains(PollFlags::HUP) {
                self.mark_gone();
            }
        }
        self.is_gone()
    }

    pub(crate) fn close(&self) {
        let mut slot = self.connection.lock();
        *self.descriptors.lock() = None;
        if let Some(mut connection) = slot.take() {
            // Only the wait matters: hanging up has the same effect a little later.
            let _ = connection.call::<()>(&Verb::Close);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

pub(crate) fn daemon_gone() -> Refusal {
    refusal!(EIO, "{}", Cause::DaemonGone)
}
