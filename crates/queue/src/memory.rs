//! Memory that two processes share, seen as atomic words.

#![expect(unsafe_code, reason = "maps and unmaps memory")]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
pub(crate) use std::sync::atomic::{AtomicU64, fence};
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam::utils::CachePadded;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

/// Words between two values that different processes write.
pub(crate) const LINE: usize = size_of::<CachePadded<u64>>() / 8;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);
static MAPPED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A zero-filled mapping, or part of one. The mapping lasts as long as any of these does.
#[derive(Clone, Debug)]
pub struct SharedMemory {
    mapping: Arc<Mapping>,
    start: Address,
    bytes: usize,
}

#[derive(Debug)]
struct Mapping {
    start: Address,
    bytes: usize,
    /// The block that it was cut from. Without one, it is a mapping of its own.
    block: Option<Arc<Pages>>,
}

#[derive(Clone, Copy, Debug)]
struct Address(NonNull<AtomicU64>);

// SAFETY: a mapping belongs to no thread and is reached only through atomics.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl SharedMemory {
    /// Creates memory and the descriptor through which another process maps it.
    pub fn create(bytes: usize) -> io::Result<(Self, OwnedFd)> {
        // The kernel would send SIGXFSZ.
        let limit = Self::largest();
        if bytes > limit {
            let problem = format!("it needs {bytes} bytes, and `ulimit -f` allows {limit}");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
        }
        let fd = memfd_create("softhca", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&fd, bytes as u64)?;
        // A client that could shrink the file would kill the daemon with SIGBUS.
        fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map_bytes(&fd, bytes)?, fd))
    }

    /// The most that [`Self::create`] can make. The memory is a file, so the limit on those counts.
    pub fn largest() -> usize {
        getrlimit(Resource::Fsize)
            .current
            .map_or(usize::MAX, |limit| limit as usize)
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
        let start = Address(NonNull::new(start).ok_or(io::ErrorKind::AddrNotAvailable)?);
        MAPPINGS.fetch_add(1, Relaxed);
        MAPPED_BYTES.fetch_add(bytes, Relaxed);
        Ok(Self {
            mapping: Arc::new(Mapping {
                start,
                bytes,
                block: None,
            }),
            start,
            bytes,
        })
    }

    /// The `bytes` from `offset` on, which is a whole number of words.
    pub fn part(&self, offset: usize, bytes: usize) -> io::Result<Self> {
        if !offset.is_multiple_of(8) || offset.saturating_add(bytes) > self.bytes {
            return Err(io::Error::other("the ring lies outside its memory"));
        }
        Ok(Self {
            bytes,
            ..self.skip(offset / 8)
        })
    }

    /// What follows the first `words`.
    pub(crate) fn skip(&self, words: usize) -> Self {
        Self {
            mapping: self.mapping.clone(),
            start: Address(NonNull::from(&self.words()[words..]).cast()),
            bytes: self.bytes - words * 8,
        }
    }

    /// How many mappings this process has of this type, and their size together.
    pub fn in_use() -> (usize, usize) {
        (MAPPINGS.load(Relaxed), MAPPED_BYTES.load(Relaxed))
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.bytes
    }

    /// The whole words of the memory.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the part is aligned, lies in the mapping, and is alive while `self` is. Atomics
        // may change under a shared reference.
        unsafe { std::slice::from_raw_parts(self.start.0.as_ptr(), self.bytes / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some(pages) = &self.block {
            let offset = self.start.0.addr().get() - pages.memory.start.0.addr().get();
            return pages.release(offset..offset + self.bytes);
        }
        MAPPINGS.fetch_sub(1, Relaxed);
        MAPPED_BYTES.fetch_sub(self.bytes, Relaxed);
        // SAFETY: no reference outlives the last clone. Unmapping a whole mapping cannot fail.
        let _ = unsafe { munmap(self.start.0.as_ptr().cast(), self.bytes) };
    }
}

/// Memory from which many rings are cut, one after another. No byte is used twice, since the other
/// process may still look at a ring that is gone. But a page that no ring lies in any more goes
/// back to the kernel, and reads as zeros.
#[derive(Debug)]
pub struct Block {
    pages: Arc<Pages>,
    /// Where the next ring goes.
    next: usize,
}

#[derive(Debug)]
struct Pages {
    memory: SharedMemory,
    /// How many rings lie in each page.
    rings: Mutex<Vec<u32>>,
}

impl Block {
    /// No two rings share a cache line.
    const ALIGNMENT: usize = LINE * 8;

    /// Takes new memory from [`SharedMemory::create`].
    pub fn new(memory: SharedMemory) -> Self {
        let rings = vec![0; memory.bytes.div_ceil(page_size())].into();
        Self {
            pages: Arc::new(Pages { memory, rings }),
            next: 0,
        }
    }

    /// Whether [`Self::cut`] would succeed.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.next + bytes <= self.pages.memory.bytes
    }

    /// Returns zeroed memory, and its offset in the block.
    pub fn cut(&mut self, bytes: usize) -> io::Result<(SharedMemory, usize)> {
        let offset = self.next;
        let start = self.pages.memory.part(offset, bytes)?.start;
        self.next += bytes.next_multiple_of(Self::ALIGNMENT);
        let mut rings = self
            .pages
            .rings
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        pages_of(offset..offset + bytes).for_each(|page| rings[page] += 1);
        let mapping = Arc::new(Mapping {
            start,
            bytes,
            block: Some(self.pages.clone()),
        });
        Ok((
            SharedMemory {
                mapping,
                start,
                bytes,
            },
            offset,
        ))
    }
}

fn pages_of(bytes: Range<usize>) -> Range<usize> {
    bytes.start / page_size()..bytes.end.div_ceil(page_size())
}

impl Pages {
    fn release(&self, bytes: Range<usize>) {
        let mut rings = self.rings.lock().unwrap_or_else(PoisonError::into_inner);
        pages_of(bytes.clone()).for_each(|page| rings[page] -= 1);
        // Only its first and its last page can be another ring's too.
        let mut unused = pages_of(bytes).filter(|page| rings[*page] == 0);
        if let Some(first) = unused.next() {
            let (offset, length) = (first * page_size(), (1 + unused.count()) * page_size());
            // SAFETY: the pages lie in the block, and no ring lies in them.
            let _ = unsafe {
                let start = self.memory.start.0.as_ptr().byte_add(offset);
                madvise(start.cast(), length, Advice::LinuxRemove)
            };
        }
    }
}

/// Waiting on the low half of a shared word.
pub(crate) mod futex {
    use std::sync::atomic::{AtomicU32, AtomicU64};
    use std::time::Duration;

    use rustix::thread::futex::{self, Flags, Timespec};

    fn low_half(word: &AtomicU64) -> &AtomicU32 {
        let half = usize::from(cfg!(target_endian = "big"));
        // SAFETY: the half is aligned and lives as long as the word. Only the kernel reads it so.
        unsafe { AtomicU32::from_ptr(word.as_ptr().cast::<u32>().add(half)) }
    }

    /// Returns early for any reason.
    pub(crate) fn wait(word: &AtomicU64, value: u64, limit: Duration) {
        let limit = Timespec::try_from(limit).unwrap_or_default();
        let _ = futex::wait(low_half(word), Flags::empty(), value as u32, Some(&limit));
    }

    pub(crate) fn wake(word: &AtomicU64) {
        let _ = futex::wake(low_half(word), Flags::empty(), i32::MAX.cast_unsigned());
    }
}
