//! The calls of the C library that rustix lacks, for the daemon and the commands alike.

#![expect(unsafe_code, reason = "calls the C library")]

mod signals;

use std::io;

pub use signals::{SignalFd, SignalSet, restore_default, survive_file_size_limit};

/// For a call that returns -1 and sets `errno`.
pub fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    match result == T::from(-1) {
        true => Err(io::Error::last_os_error()),
        false => Ok(result),
    }
}

/// How many CPUs the machine has, whether or not this process may use them.
pub(crate) fn cpus() -> usize {
    // SAFETY: it takes only a number.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }).unwrap_or(1)
}

/// Closes all descriptors but the standard ones and `kept`. The caller must use no other again.
pub fn close_inherited_descriptors(kept: &[std::os::fd::RawFd]) -> io::Result<()> {
    let listing = std::fs::read_dir("/proc/self/fd")
        .map_err(|error| io::Error::other(format!("softhca needs /proc to be mounted: {error}")))?;
    let number = |entry: std::fs::DirEntry| {
        entry
            .file_name()
            .to_str()?
            .parse::<std::os::fd::RawFd>()
            .ok()
    };
    for fd in Vec::from_iter(listing.flatten().filter_map(number)) {
        if fd > 2 && !kept.contains(&fd) {
            // SAFETY: no value that owns the descriptor is used or dropped after this.
            unsafe { libc::close(fd) };
        }
    }
    Ok(())
}
