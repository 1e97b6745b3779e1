//! The two ways into another process's memory.

#![expect(unsafe_code, reason = "calls process_vm_readv and process_vm_writev")]

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::BytesMut;
use libc::iovec;
use smallvec::SmallVec;
use softhca_control::Guard;
use softhca_types::{Refusal, require};

use super::chunk::Chunk;

/// One range of up to this length is quicker through the descriptor.
const SHORT: usize = 4096;

/// Part of an address space, laid out as `struct iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Range {
    pub(super) address: u64,
    pub(super) length: usize,
}

const _: () = assert!(size_of::<Range>() == size_of::<iovec>());

/// Adds a range, as part of the last if it continues that. The kernel charges by the range.
#[inline]
pub(super) fn append(ranges: &mut Vec<Range>, range: Range) {
    match ranges.last_mut() {
        Some(last) if last.address.wrapping_add(last.length as u64) == range.address => {
            last.length += range.length
        }
        _ => ranges.push(range),
    }
}

/// A way to copy to and from an address space. Both calls work through `ranges` in order, stop at
/// unmapped memory, and return how many bytes they copied.
pub(super) trait Reach {
    /// Appends to `into`.
    fn read(&self, ranges: &[Range], into: &mut BytesMut) -> usize;

    /// The chunks are as long as the ranges together, and none spans two.
    fn write(&self, ranges: &[Range], chunks: &mut [Chunk<'_>]) -> usize;
}

/// The process's own `/proc/self/mem`. It needs no right to trace, and dies with the address space.
struct Descriptor(OwnedFd);

impl Descriptor {
    #[inline]
    fn write_range(&self, address: u64, chunks: &[Chunk<'_>]) -> usize {
        // rustix takes only slices, but a short copy costs less than the C library's wrapper.
        if let [only] = chunks
            && let Some(bytes) = only.copy_to(&mut [0; 256])
        {
            return rustix::io::pwrite(&self.0, bytes, address).unwrap_or(0);
        }
        let count = chunks.len().try_into().unwrap_or(libc::c_int::MAX);
        let (fd, offset) = (self.0.as_raw_fd(), address.cast_signed());
        // SAFETY: chunks are mapped, are laid out as `iovec`, and are only read.
        let written = unsafe { libc::pwritev(fd, chunks.as_ptr().cast(), count, offset) };
        written.try_into().unwrap_or(0)
    }
}

impl Reach for Descriptor {
    fn read(&self, ranges: &[Range], into: &mut BytesMut) -> usize {
        let before = into.len();
        for range in ranges {
            into.reserve(range.length);
            let room = &mut into.spare_capacity_mut()[..range.length];
            let count =
                rustix::io::pread(&self.0, room, range.address).map_or(0, |(read, _)| read.len());
            // SAFETY: the kernel has written this many bytes of the capacity.
            unsafe { into.set_len(into.len() + count) };
            if count < range.length {
                break;
            }
        }
        into.len() - before
    }

    fn write(&self, ranges: &[Range], mut chunks: &mut [Chunk<'_>]) -> usize {
        let mut written = 0;
        for range in ranges {
            let mut left = range.length;
            let count = chunks
                .iter()
                .take_while(|chunk| {
                    let belongs = left > 0;
                    left = left.saturating_sub(chunk.len());
                    belongs
                })
                .count();
            let own;
            (own, chunks) = chunks.split_at_mut(count);
            let count = self.write_range(range.address, own);
            written += count;
            if count != range.length {
                break;
            }
        }
        written
    }
}

/// `process_vm_readv` and `process_vm_writev`: one copy instead of two, where they are allowed.
///
/// They name a pid, which outlives `exec` and can be reused. So each call starts with a byte of
/// the guard page, which no other address space has.
struct Direct {
    pid: libc::pid_t,
    guard: Range,
    allowed: AtomicBool,
}

type Call = unsafe extern "C" fn(
    libc::pid_t,
    *const iovec,
    libc::c_ulong,
    *const iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

impl Direct {
    /// # Safety
    ///
    /// `local` must be valid for what `call` does with it.
    unsafe fn call(
        &self,
        call: Call,
        local: impl Iterator<Item = iovec>,
        ranges: &[Range],
    ) -> usize {
        let mut scratch = 0_u8;
        let lead = iovec {
            iov_base: (&raw mut scratch).cast(),
            iov_len: 1,
        };
        let local: SmallVec<[iovec; 96]> = [lead].into_iter().chain(local).collect();
        let remote: SmallVec<[Range; 16]> = [self.guard]
            .into_iter()
            .chain(ranges.iter().copied())
            .collect();
        // SAFETY: the caller's promise; the remote ranges are only addresses to the kernel.
        let count = unsafe {
            call(
                self.pid,
                local.as_ptr(),
                local.len() as _,
                remote.as_ptr().cast(),
                remote.len() as _,
                0,
            )
        };
        if count < 1 {
            // The process has changed its credentials, or is no longer the one that we knew.
            self.allowed.store(false, Relaxed);
        }
        usize::try_from(count - 1).unwrap_or(0)
    }
}

impl Reach for Direct {
    fn read(&self, ranges: &[Range], into: &mut BytesMut) -> usize {
        let length = ranges.iter().map(|range| range.length).sum();
        into.reserve(length);
        let room = iovec {
            iov_base: into.spare_capacity_mut().as_mut_ptr().cast(),
            iov_len: length,
        };
        // SAFETY: the capacity is ours to write, and the kernel says how much of it it wrote.
        unsafe {
            let count = self.call(libc::process_vm_readv, [room].into_iter(), ranges);
            into.set_len(into.len() + count);
            count
        }
    }

    fn write(&self, ranges: &[Range], chunks: &mut [Chunk<'_>]) -> usize {
        let local = chunks.iter().map(|chunk| iovec {
            iov_base: chunk.as_ptr().cast_mut().cast(),
            iov_len: chunk.len(),
        });
        // SAFETY: the chunks are only read.
        unsafe { self.call(libc::process_vm_writev, local, ranges) }
    }
}

/// A client's address space, reached by whichever way is quicker.
pub(crate) struct Process {
    descriptor: Descriptor,
    direct: Option<Direct>,
    /// It uses userfaultfd. A direct copy then waits for its handler, where the descriptor fails.
    serves_faults: AtomicBool,
}

/// A process as its worker reaches it, which may wait.
pub(super) struct Patient(pub(super) Arc<Process>);

impl Reach for Patient {
    fn read(&self, ranges: &[Range], into: &mut BytesMut) -> usize {
        match &self.0.direct {
            Some(direct) if self.0.serves_faults() => self.0.read_through(direct, ranges, into),
            _ => self.0.read(ranges, into),
        }
    }

    fn write(&self, ranges: &[Range], chunks: &mut [Chunk<'_>]) -> usize {
        match &self.0.direct {
            Some(direct) if self.0.serves_faults() => self.0.write_through(direct, ranges, chunks),
            _ => self.0.write(ranges, chunks),
        }
    }
}

impl Process {
    /// `pid` is the peer of the control socket as this PID namespace knows it.
    pub(crate) fn new(
        memory: OwnedFd,
        pid: Option<i32>,
        guard: Option<Guard>,
    ) -> Result<Self, Refusal> {
        require!(
            is_proc_file(&memory, "mem"),
            EBADF,
            "the first descriptor is not a /proc/self/mem"
        );
        let wanted = std::env::var_os("SOFTHCA_DMA").is_none_or(|choice| choice != "descriptor");
        let direct = pid.zip(guard).filter(|_| wanted).and_then(|(pid, guard)| {
            let scratch = Range {
                address: guard.address.checked_add(8)?,
                length: 1,
            };
            let direct = Direct {
                pid,
                guard: scratch,
                allowed: AtomicBool::new(true),
            };
            let mut found = BytesMut::new();
            direct.read(
                &[Range {
                    address: guard.address,
                    length: 8,
                }],
                &mut found,
            );
            (found[..] == guard.value.to_ne_bytes()).then_some(direct)
        });
        Ok(Self {
            descriptor: Descriptor(memory),
            direct,
            serves_faults: AtomicBool::new(false),
        })
    }

    pub(super) fn serves_faults(&self) -> bool {
        self.serves_faults.load(Relaxed)
    }

    pub(super) fn expect_slow_faults(&self) {
        self.serves_faults.store(true, Relaxed);
    }

    fn read_through(&self, direct: &Direct, ranges: &[Range], into: &mut BytesMut) -> usize {
        let copied = direct.read(ranges, into);
        copied + self.descriptor.read(&rest(ranges, copied), into)
    }

    fn write_through(&self, direct: &Direct, ranges: &[Range], chunks: &mut [Chunk<'_>]) -> usize {
        let copied = direct.write(ranges, chunks);
        if copied == ranges.iter().map(|range| range.length).sum::<usize>() {
            return copied;
        }
        let rest = rest(ranges, copied);
        chunks
            .iter_mut()
            .fold(copied, |left, chunk| left - chunk.take(left).len());
        copied + self.descriptor.write(&rest, chunks)
    }

    /// The way that long copies take.
    pub(crate) fn method(&self) -> &'static str {
        if self.direct.is_some() {
            "process_vm"
        } else {
            "descriptor"
        }
    }

    /// Whether the address space is gone. A hole gives an error, and no memory at all gives nothing.
    pub(super) fn has_ended(&self) -> bool {
        rustix::io::pread(&self.descriptor.0, &mut [0_u8], 0) == Ok(0)
    }

    /// The kernel looks each range's pages up afresh, so small messages that lie close together
    /// are picked from one copy of all that they span.
    fn read_close_together(&self, ranges: &[Range], into: &mut BytesMut) -> Option<usize> {
        let [_, _, _, ..] = ranges else { return None };
        let address = ranges.iter().map(|range| range.address).min()?;
        let end = ranges
            .iter()
            .map(|range| range.address.saturating_add(range.length as u64))
            .max()?;
        let (length, mut span) = ((end - address) as usize, BytesMut::new());
        // Two pages are both known to hold a message. A third between them might be anything.
        let pages = end.div_ceil(SHORT as u64) - address / SHORT as u64;
        if pages > 2 || self.read(&[Range { address, length }], &mut span) < length {
            return None;
        }
        let before = into.len();
        for range in ranges {
            into.extend_from_slice(&span[(range.address - address) as usize..][..range.length]);
        }
        Some(into.len() - before)
    }

    #[inline]
    fn direct_for(&self, ranges: &[Range]) -> Option<&Direct> {
        let is_short = matches!(
            ranges,
            [Range {
                length: ..=SHORT,
                ..
            }]
        );
        self.direct
            .as_ref()
            .filter(|direct| !is_short && direct.allowed.load(Relaxed) && !self.serves_faults())
    }
}

/// Whether a client's descriptor is of this file in `/proc`. Any other could block the data plane.
pub(crate) fn is_proc_file(file: &OwnedFd, name: &str) -> bool {
    std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
        // The thread that opened it may have exited.
        .is_ok_and(|path| path.ends_with(name) || path.ends_with(format!("{name} (deleted)")))
        && rustix::fs::fstatfs(file)
            .is_ok_and(|system| system.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

/// What is left of `ranges` after `copied` bytes.
fn rest(ranges: &[Range], mut copied: usize) -> SmallVec<[Range; 16]> {
    let rest = ranges.iter().filter_map(|range| {
        let skipped = copied.min(range.length);
        copied -= skipped;
        (skipped < range.length).then_some(Range {
            address: range.address + skipped as u64,
            length: range.length - skipped,
        })
    });
    rest.collect()
}

/// The descriptor has the last word. Like an adapter, it ignores an `mprotect` after registration.
impl Reach for Process {
    fn read(&self, ranges: &[Range], into: &mut BytesMut) -> usize {
        if let Some(read) = self.read_close_together(ranges, into) {
            return read;
        }
        match self.direct_for(ranges) {
            Some(direct) => self.read_through(direct, ranges, into),
            None => self.descriptor.read(ranges, into),
        }
    }

    fn write(&self, ranges: &[Range], chunks: &mut [Chunk<'_>]) -> usize {
        match self.direct_for(ranges) {
            Some(direct) => self.write_through(direct, ranges, chunks),
            None => self.descriptor.write(ranges, chunks),
        }
    }
}
