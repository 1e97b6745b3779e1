//! The io_uring backend. One call sends a batch and receives what that delivered.

#![expect(unsafe_code, reason = "submits to io_uring")]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use rustc_hash::FxHashMap;

use super::{Backend, Incoming, MAX_BATCH, Outgoing, Token};

/// Marks the completions of an exchange; the rest of the word is the message's index.
const MESSAGE: u64 = 1 << 63;

const DONT_WAIT: u32 = libc::MSG_DONTWAIT.cast_unsigned();

pub(super) struct Uring {
    ring: IoUring,
    watched: FxHashMap<Token, Arc<OwnedFd>>,
    /// News that came during an exchange.
    ready: Vec<Token>,
    /// Polls that the kernel has ended, which it may do at any time.
    ended: Vec<Token>,
}

impl Uring {
    /// Needs Linux 6.1. Deferring the kernel's work keeps it from interrupting a copy.
    pub(super) fn new() -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(1024)
            .build(4 * MAX_BATCH as u32)?;
        Ok(Self {
            ring,
            watched: FxHashMap::default(),
            ready: Vec::new(),
            ended: Vec::new(),
        })
    }

    /// # Safety
    ///
    /// What the entry points to must last until it completes.
    unsafe fn push(&mut self, entry: &squeue::Entry) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.ring.submission().push(entry) }.map_err(io::Error::other)
    }

    fn poll(&mut self, token: Token) -> io::Result<()> {
        let Some(fd) = self.watched.get(&token) else {
            return Ok(());
        };
        let poll = opcode::PollAdd::new(Fd(fd.as_raw_fd()), libc::POLLIN.cast_unsigned().into())
            .multi(true);
        // SAFETY: a poll points to nothing.
        unsafe { self.push(&poll.build().user_data(token.encode())) }?;
        self.ring.submit().map(drop)
    }

    /// Sorts the completions, and passes those of messages on with their index.
    fn reap(&mut self, mut message: impl FnMut(usize, i32)) {
        for entry in self.ring.completion() {
            if entry.user_data() & MESSAGE != 0 {
                message((entry.user_data() & !MESSAGE) as usize, entry.result());
                continue;
            }
            let token = Token::decode(entry.user_data());
            if !self.ready.contains(&token) {
                self.ready.push(token);
            }
            if !cqueue::more(entry.flags()) && entry.result() != -libc::ECANCELED {
                self.ended.push(token);
            }
        }
    }

    fn cancel(&mut self, which: CancelBuilder) {
        // It fails only if the poll has ended already.
        let _ = self.ring.submitter().register_sync_cancel(None, which);
    }
}

/// Neither a signal nor the end of the time is an error.
fn woken(result: io::Result<usize>) -> io::Result<()> {
    match result {
        Err(error)
            if !matches!(
                error.raw_os_error(),
                Some(libc::EINTR | libc::ETIME | libc::EBUSY)
            ) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}

impl Backend for Uring {
    fn name(&self) -> &'static str {
        "io_uring"
    }

    fn watch(&mut self, fd: Arc<OwnedFd>, token: Token) -> io::Result<()> {
        self.watched.insert(token, fd);
        self.poll(token)
    }

    fn unwatch(&mut self, token: Token) {
        self.cancel(CancelBuilder::user_data(token.encode()));
        self.watched.remove(&token);
    }

    fn wait(&mut self, mut timeout: Option<Duration>, ready: &mut Vec<Token>) -> io::Result<()> {
        if !self.ready.is_empty() {
            timeout = Some(Duration::ZERO);
        }
        match timeout {
            Some(Duration::ZERO) if !self.ring.submission().taskrun() => {}
            Some(timeout) => {
                let timeout = Timespec::from(timeout);
                woken(
                    self.ring
                        .submitter()
                        .submit_with_args(1, &SubmitArgs::new().timespec(&timeout)),
                )?;
            }
            None => woken(self.ring.submit_and_wait(1))?,
        }
        self.reap(|_, _| {});
        while let Some(token) = self.ended.pop() {
            self.poll(token)?;
        }
        ready.append(&mut self.ready);
        Ok(())
    }

    fn exchange(&mut self, sends: &mut [Outgoing], receives: &mut [Incoming]) -> io::Result<()> {
        let mut headers = [std::ptr::null_mut(); MAX_BATCH];
        let outgoing = sends.iter_mut().map(|send| {
            opcode::SendMsg::new(Fd(send.fd()), send.header())
                .flags(DONT_WAIT)
                .build()
        });
        let incoming = receives
            .iter_mut()
            .zip(&mut headers)
            .map(|(receive, header)| {
                *header = receive.header();
                opcode::RecvMsg::new(Fd(receive.fd), *header)
                    .flags(DONT_WAIT)
                    .build()
            });
        let mut left = 0;
        for entry in outgoing.chain(incoming) {
            // SAFETY: the messages stay in place until the loop below has all completions. The
            // queue has room for both batches.
            unsafe { self.push(&entry.user_data(MESSAGE | left as u64)) }?;
            left += 1;
        }
        while left > 0 {
            if let Err(error) = woken(self.ring.submit_and_wait(left)) {
                // The kernel may still hold pointers to the caller's buffers.
                tracing::error!("io_uring failed in the middle of an exchange: {error}");
                std::process::abort();
            }
            self.reap(|index, result| {
                left -= 1;
                match (index.checked_sub(sends.len()), usize::try_from(result)) {
                    (None, Err(_)) => {
                        sends[index].error = Some(io::Error::from_raw_os_error(-result))
                    }
                    // SAFETY: this is the result of receiving through that header.
                    (Some(index), Ok(length)) => unsafe {
                        let header = *headers[index];
                        receives[index].filled(length, header);
                    },
                    _ => {}
                }
            });
        }
        Ok(())
    }
}

impl Drop for Uring {
    /// The kernel tears a ring down in the background, which would keep port 4791 bound.
    fn drop(&mut self) {
        self.cancel(CancelBuilder::any());
        let _ = self.wait(Some(Duration::ZERO), &mut Vec::new());
    }
}
