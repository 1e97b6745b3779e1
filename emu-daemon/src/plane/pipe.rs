//! The pipes behind completion channels and async event descriptors.
//!
//! Only the daemon holds the write end, so a client that waits learns when the daemon dies.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl, fstat};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use softhca_queue::EventRecord;

/// Events that wait behind a full pipe. A client that lets more pile up loses the rest.
const MAX_BACKLOG: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct EventPipe {
    writer: OwnedFd,
    backlog: VecDeque<EventRecord>,
}

impl EventPipe {
    /// Returns the read end too.
    pub(super) fn new() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        fcntl_setfl(&writer, OFlags::NONBLOCK)?;
        Ok((
            Self {
                writer,
                backlog: VecDeque::new(),
            },
            reader,
        ))
    }

    /// Returns false if [`Self::flush`] must be called later.
    pub(super) fn send(&mut self, record: EventRecord) -> bool {
        if self.backlog.len() < MAX_BACKLOG {
            self.backlog.push_back(record);
        }
        self.flush()
    }

    /// Returns false if the pipe is still full.
    pub(super) fn flush(&mut self) -> bool {
        while let Some(record) = self.backlog.front() {
            if rustix::io::write(&self.writer, &record.0) == Err(Errno::AGAIN) {
                return false;
            }
            self.backlog.pop_front();
        }
        true
    }

    /// Whether `fd` is this pipe's other end.
    pub(super) fn is_read_by(&self, fd: &rustix::fs::Stat) -> bool {
        fstat(&self.writer).is_ok_and(|own| (own.st_dev, own.st_ino) == (fd.st_dev, fd.st_ino))
    }

    /// Whether any process still has the read end open.
    pub(super) fn has_readers(&self) -> bool {
        let mut fds = [PollFd::new(&self.writer, PollFlags::empty())];
        poll(&mut fds, Some(&Timespec::default())) != Ok(1)
    }

    /// A descriptor that reports an error once [`Self::has_readers`] is false.
    pub(super) fn watcher(&self) -> io::Result<OwnedFd> {
        self.writer.as_fd().try_clone_to_owned()
    }
}
