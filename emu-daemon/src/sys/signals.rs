//! Blocking signals, and reading them from a descriptor.

use std::ffi::c_int;
use std::io;
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::signalfd_siginfo;
use rustix::io::Errno;
use rustix::process::Signal;

use super::checked;

/// A signal mask.
#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

impl SignalSet {
    /// These and no others.
    pub fn of(signals: &[Signal]) -> Self {
        // SAFETY: zeros are the empty set, and adding to it touches nothing else.
        unsafe {
            let mut set = zeroed();
            for signal in signals {
                libc::sigaddset(&raw mut set, signal.as_raw());
            }
            Self(set)
        }
    }

    /// Blocks these too in this thread, and returns what was blocked before.
    pub fn block(&self) -> Self {
        self.change_mask(libc::SIG_BLOCK)
    }

    /// Blocks these and no others in this thread.
    pub fn block_only(&self) {
        self.change_mask(libc::SIG_SETMASK);
    }

    fn change_mask(&self, how: c_int) -> Self {
        let mut before = Self::of(&[]);
        // SAFETY: both sets are valid. So is `how`, and the call cannot fail.
        unsafe { libc::pthread_sigmask(how, &raw const self.0, &raw mut before.0) };
        before
    }
}

/// Takes pending signals, which must be blocked. It never waits.
pub struct SignalFd(OwnedFd);

impl SignalFd {
    /// For these signals.
    pub fn new(signals: &[Signal]) -> io::Result<Self> {
        let (set, flags) = (
            SignalSet::of(signals),
            libc::SFD_NONBLOCK | libc::SFD_CLOEXEC,
        );
        // SAFETY: the set is valid, and the descriptor is new.
        unsafe {
            let fd = checked(libc::signalfd(-1, &raw const set.0, flags))?;
            Ok(Self(OwnedFd::from_raw_fd(fd)))
        }
    }

    /// The number of a pending signal, and the pid of its sender.
    pub fn take(&self) -> io::Result<Option<[u32; 2]>> {
        const FIELDS: [usize; 2] = [
            offset_of!(signalfd_siginfo, ssi_signo),
            offset_of!(signalfd_siginfo, ssi_pid),
        ];
        let mut words = [[0; 4]; size_of::<signalfd_siginfo>() / 4];
        match rustix::io::read(&self.0, words.as_flattened_mut()) {
            Ok(_) => Ok(Some(FIELDS.map(|at| u32::from_ne_bytes(words[at / 4])))),
            Err(Errno::AGAIN) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

impl AsFd for SignalFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Gives a signal its default action.
pub fn restore_default(signal: Signal) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

/// Makes a write past `ulimit -f` fail, where it would kill. Unlike ignoring the signal, a handler
/// is not passed on to commands.
pub fn survive_file_size_limit() {
    extern "C" fn ignore(_: c_int) {}
    // SAFETY: the handler does nothing.
    unsafe {
        if libc::signal(libc::SIGXFSZ, ignore as *const () as _) == libc::SIG_IGN {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        }
    }
}
