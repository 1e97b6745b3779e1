//! The data plane's system calls for sockets, doorbells and timers.

mod epoll;
mod message;
mod uring;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use message::{Gather, Incoming, Outgoing};

/// Names a watched descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Token {
    /// An eventfd. It only ends a wait, and is never read.
    Bell(u32),
    /// A UDP socket.
    Socket(u32),
    /// A client's control connection.
    Caller(u32),
    /// A pipe's write end, which is reported when it has lost its last reader.
    Pipe(u32),
}

impl Token {
    fn encode(self) -> u64 {
        match self {
            Self::Bell(number) => number.into(),
            Self::Socket(number) => 1 << 32 | u64::from(number),
            Self::Caller(number) => 2 << 32 | u64::from(number),
            Self::Pipe(number) => 3 << 32 | u64::from(number),
        }
    }

    fn decode(raw: u64) -> Self {
        match raw >> 32 {
            0 => Self::Bell(raw as u32),
            1 => Self::Socket(raw as u32),
            2 => Self::Caller(raw as u32),
            _ => Self::Pipe(raw as u32),
        }
    }
}

/// io_uring, or what a container leaves in its place.
pub(crate) trait Backend {
    fn name(&self) -> &'static str;

    /// Reports `token` each time that something new arrives at `fd`.
    fn watch(&mut self, fd: Arc<OwnedFd>, token: Token) -> io::Result<()>;

    fn unwatch(&mut self, token: Token);

    /// Blocks until a watched descriptor has news or the time has passed, which may be zero.
    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<Token>) -> io::Result<()>;

    /// Sends and then receives, in order and without blocking. Each message gets its result.
    fn exchange(&mut self, sends: &mut [Outgoing], receives: &mut [Incoming]) -> io::Result<()>;
}

/// The most messages of one exchange, in each direction.
pub(crate) const MAX_BATCH: usize = 32;

/// Says why the daemon would not use io_uring.
pub fn try_uring() -> io::Result<()> {
    open_uring().map(drop)
}

/// io_uring if this process may use it, unless `SOFTHCA_IO=epoll`. It must stay on this thread.
fn open_uring() -> io::Result<Box<dyn Backend>> {
    match std::env::var_os("SOFTHCA_IO").is_some_and(|choice| choice == "epoll") {
        true => Err(io::Error::other("SOFTHCA_IO asks for it")),
        false => Ok(Box::new(uring::Uring::new()?)),
    }
}

/// The best backend that can be had.
pub(crate) fn probe() -> io::Result<Box<dyn Backend>> {
    open_uring().or_else(|error| {
        tracing::debug!("epoll is used in place of io_uring: {error}");
        Ok(Box::new(epoll::Epoll::new()?))
    })
}
