//! Memory that two processes share, seen as atomic words.

#![expect(unsafe_code, reason = "maps and unmaps memory")]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicU64, fence};

use crossbeam::utils::CachePadded;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

/// Words between two values that different processes write.
pub(crate) const LINE: usize = size_of::<CachePadded<u64>>() / 8;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A zero-filled mapping that lasts as long as its clones.
#[derive(Clone, Debug)]
pub struct SharedMemory(Arc<Mapping>);

#[derive(Debug)]
struct Mapping {
    start: NonNull<AtomicU64>,
    bytes: usize,
}

// SAFETY: the mapping belongs to no thread and is reached only through atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl SharedMemory {
    /// Creates memory and the descriptor through which another process maps it.
    pub fn create(bytes: usize) -> io::Result<(Self, OwnedFd)> {
        let fd = memfd_create("softhca", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&fd, bytes as u64)?;
        // A client that could shrink the file would kill the daemon with SIGBUS.
        fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map_bytes(&fd, bytes)?, fd))
    }

    /// Maps all of a descriptor from [`Self::create`].
    pub fn map(fd: impl AsFd) -> io::Result<Self> {
        let bytes = usize::try_from(fstat(&fd)?.st_size).map_err(io::Error::other)?;
        Self::map_bytes(fd, bytes)
    }

    /// Creates memory for two sides within one process.
    pub fn private(bytes: usize) -> io::Result<Self> {
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start =
            unsafe { mmap_anonymous(ptr::null_mut(), bytes, READ_WRITE, MapFlags::PRIVATE) };
        Self::own(start?.cast(), bytes)
    }

    fn map_bytes(fd: impl AsFd, bytes: usize) -> io::Result<Self> {
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { mmap(ptr::null_mut(), bytes, READ_WRITE, MapFlags::SHARED, fd, 0) };
        Self::own(start?.cast(), bytes)
    }

    fn own(start: *mut AtomicU64, bytes: usize) -> io::Result<Self> {
        let start = NonNull::new(start).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self(Arc::new(Mapping { start, bytes })))
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.0.bytes
    }

    /// The whole words of the mapping.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, this long, and alive while `self` is. Atomics may
        // change under a shared reference.
        unsafe { std::slice::from_raw_parts(self.0.start.as_ptr(), self.0.bytes / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no reference outlives the last clone. Unmapping a whole mapping cannot fail.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}
