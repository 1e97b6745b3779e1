//! The backend for places that forbid io_uring, such as Docker's default profile.

#![expect(unsafe_code, reason = "calls sendmmsg and recvmmsg")]

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};

use libc::{MSG_DONTWAIT, mmsghdr, msghdr};
use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use smallvec::SmallVec;

use super::{Backend, Incoming, MAX_BATCH, Outgoing, Token};

pub(super) struct Epoll {
    epoll: OwnedFd,
    watched: FxHashMap<Token, Arc<OwnedFd>>,
}

impl Epoll {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            watched: FxHashMap::default(),
        })
    }
}

fn batch(headers: impl Iterator<Item = *mut msghdr>) -> SmallVec<[mmsghdr; MAX_BATCH]> {
    // SAFETY: each pointer has just been made from a message that the caller holds.
    let copies = headers.map(|header| unsafe { *header });
    copies
        .map(|msg_hdr| mmsghdr {
            msg_hdr,
            msg_len: 0,
        })
        .collect()
}

impl Backend for Epoll {
    fn name(&self) -> &'static str {
        "epoll"
    }

    fn watch(&mut self, fd: Arc<OwnedFd>, token: Token) -> io::Result<()> {
        epoll::add(
            &self.epoll,
            &fd,
            EventData::new_u64(token.encode()),
            EventFlags::IN | EventFlags::ET,
        )?;
        self.watched.insert(token, fd);
        Ok(())
    }

    fn unwatch(&mut self, token: Token) {
        if let Some(fd) = self.watched.remove(&token) {
            let _ = epoll::delete(&self.epoll, &fd);
        }
    }

    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<Token>) -> io::Result<()> {
        // `epoll_wait` counts in milliseconds, and old filters forbid `epoll_pwait2`.
        if let Some(timeout) = timeout.filter(|timeout| !timeout.is_zero()) {
            let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
            match poll(
                &mut [PollFd::new(&self.epoll, PollFlags::IN)],
                Some(&timeout),
            ) {
                Ok(0) | Err(Errno::INTR) => return Ok(()),
                result => result?,
            };
        }
        let mut events = [MaybeUninit::uninit(); 64];
        match epoll::wait(
            &self.epoll,
            &mut events,
            timeout.map(|_| Timespec::default()).as_ref(),
        ) {
            Ok((events, _)) => {
                ready.extend(events.iter().map(|event| Token::decode(event.data.u64())))
            }
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn exchange(&mut self, sends: &mut [Outgoing], receives: &mut [Incoming]) -> io::Result<()> {
        for group in sends.chunk_by_mut(|a, b| a.fd() == b.fd()) {
            let (fd, mut headers) = (group[0].fd(), batch(group.iter_mut().map(Outgoing::header)));
            let mut done = 0;
            while let rest @ [_, ..] = &mut headers[done..] {
                // SAFETY: the headers point into `group`, which stays in place.
                let sent = unsafe {
                    libc::sendmmsg(fd, rest.as_mut_ptr(), rest.len() as u32, MSG_DONTWAIT)
                };
                done += usize::try_from(sent).unwrap_or_else(|_| {
                    group[done].error = Some(io::Error::last_os_error());
                    1
                });
            }
        }
        for group in receives.chunk_by_mut(|a, b| a.fd == b.fd) {
            let (fd, mut headers) = (group[0].fd, batch(group.iter_mut().map(Incoming::header)));
            // SAFETY: the headers point into `group`, which stays in place.
            let count = unsafe {
                libc::recvmmsg(
                    fd,
                    headers.as_mut_ptr(),
                    headers.len() as u32,
                    MSG_DONTWAIT,
                    ptr::null_mut(),
                )
            };
            for (receive, header) in group
                .iter_mut()
                .zip(&headers)
                .take(count.try_into().unwrap_or(0))
            {
                // SAFETY: the kernel received this many bytes through that copy of the header.
                unsafe { receive.filled(header.msg_len as usize, header.msg_hdr) };
            }
        }
        Ok(())
    }
}
