//! Looks at the memory that a program registers.
//!
//! The daemon's copies ignore page protection, so this is where Linux's refusal to pin a hole,
//! or read-only memory for writing, is imitated.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mm::{Advice, madvise};
use softhca_control::Backing;
use softhca_types::{Refusal, refusal, require};

use crate::Result;

/// One line of `/proc/self/maps`.
#[derive(Debug, PartialEq, Eq)]
struct Mapping {
    range: Range<u64>,
    readable: bool,
    writable: bool,
    shared: bool,
    offset: u64,
    /// Device and inode, unless the memory is private and anonymous.
    file: Option<(u64, u64)>,
    name: String,
}

/// `struct procmap_query`, since Linux 6.11.
#[repr(C)]
#[derive(Default)]
struct Query {
    size: u64,
    query_flags: u64,
    query_addr: u64,
    vma_start: u64,
    vma_end: u64,
    vma_flags: u64,
    vma_page_size: u64,
    vma_offset: u64,
    inode: u64,
    dev_major: u32,
    dev_minor: u32,
    vma_name_size: u32,
    build_id_size: u32,
    vma_name_addr: u64,
    build_id_addr: u64,
}

const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 17);

/// Finds mappings, at addresses that only go up.
struct Maps(BufReader<File>);

impl Maps {
    fn open() -> io::Result<Self> {
        Ok(Self(BufReader::new(File::open("/proc/self/maps")?)))
    }

    fn covering(&mut self, address: u64) -> io::Result<Option<Mapping>> {
        self.query(address).or_else(|_| self.read_until(address))
    }

    /// Takes the same time however many mappings there are.
    fn query(&self, address: u64) -> io::Result<Option<Mapping>> {
        let mut name = [0; libc::PATH_MAX as usize];
        let mut query = Query {
            size: size_of::<Query>() as u64,
            query_addr: address,
            vma_name_size: name.len() as u32,
            vma_name_addr: name.as_mut_ptr() as u64,
            ..Query::default()
        };
        let fd = self.0.get_ref().as_raw_fd();
        // SAFETY: the kernel writes only to the query and the name, within the sizes given.
        if unsafe { libc::ioctl(fd, PROCMAP_QUERY, &raw mut query) } != 0 {
            return match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::NotFound => Ok(None),
                error => Err(error),
            };
        }
        let name = &name[..query.vma_name_size.saturating_sub(1) as usize];
        let device = libc::makedev(query.dev_major, query.dev_minor);
        Ok(Some(Mapping {
            range: query.vma_start..query.vma_end,
            readable: query.vma_flags & 1 != 0,
            writable: query.vma_flags & 2 != 0,
            shared: query.vma_flags & 8 != 0,
            offset: query.vma_offset,
            file: (query.inode != 0).then_some((device, query.inode)),
            name: String::from_utf8_lossy(name).into_owned(),
        }))
    }

    fn read_until(&mut self, address: u64) -> io::Result<Option<Mapping>> {
        for line in (&mut self.0).split(b'\n') {
            let mapping = Mapping::parse(&String::from_utf8_lossy(&line?));
            let mapping = mapping.ok_or(io::ErrorKind::InvalidData)?;
            if address < mapping.range.end {
                return Ok((mapping.range.start <= address).then_some(mapping));
            }
        }
        Ok(None)
    }
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let (rights, offset) = (fields.next()?, fields.next()?);
        let (major, minor) = fields.next()?.split_once(':')?;
        let device = libc::makedev(hex(major)? as u32, hex(minor)? as u32);
        let inode = fields.next()?.parse().ok()?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            readable: rights.contains('r'),
            writable: rights.contains('w'),
            shared: rights.contains('s'),
            offset: hex(offset)?,
            file: (inode != 0).then_some((device, inode)),
            name: fields.next().unwrap_or_default().trim_start().to_owned(),
        })
    }

    /// Whether a fault in `part` never waits for a file system.
    fn is_in_ram(&self, part: Range<u64>) -> bool {
        const IN_RAM: [&str; 5] = [
            "/memfd:",
            "/dev/shm/",
            "/dev/zero",
            "/SYSV",
            "/anon_hugepage",
        ];
        self.file.is_none()
            || IN_RAM.iter().any(|start| self.name.starts_with(start))
            // Pinning gives a private mapping, such as a program's data, pages of its own.
            || !self.shared && self.writable && populate(part, true).is_ok()
    }

    /// Opens the file behind a shared mapping, if it is in RAM and can still be reached.
    fn open_shared(&self) -> Option<File> {
        let is_mine = |file: fs::Metadata| Some((file.dev(), file.ino())) == self.file;
        let leads_here = |path: &PathBuf| fs::metadata(path).is_ok_and(is_mine);
        let path = if self.name.starts_with("/memfd:") {
            let fds = fs::read_dir("/proc/self/fd").ok()?;
            fds.flatten().map(|entry| entry.path()).find(leads_here)?
        } else {
            Some(Path::new(&self.name).to_owned()).filter(leads_here)?
        };
        let file = File::options().read(true).write(true).open(path).ok()?;
        // The name may have come to mean another file meanwhile.
        let same = file.metadata().is_ok_and(is_mine);
        let kind = rustix::fs::fstatfs(&file).ok()?.f_type;
        (same && [libc::TMPFS_MAGIC, libc::HUGETLBFS_MAGIC].contains(&kind)).then_some(file)
    }
}

/// Checks that all of `range` is mapped with the rights needed, and says what lies behind it.
/// [`Backing::Shared`] comes with its file.
pub(crate) fn inspect(range: Range<u64>, write: bool) -> Result<(Backing, Option<File>)> {
    let failed = |error| Refusal::io("read /proc/self/maps", error);
    let mut maps = Maps::open().map_err(failed)?;
    let mut backing = Backing::Anonymous;
    let mut at = range.start;
    while at < range.end {
        let mapping = maps.covering(at).map_err(failed)?;
        let mapping = mapping.ok_or_else(|| refusal!(EFAULT, "address {at:#x} is not mapped"))?;
        require!(
            mapping.readable || mapping.writable,
            EFAULT,
            "address {at:#x} is mapped without access"
        );
        require!(
            mapping.writable || !write,
            EFAULT,
            "address {at:#x} is read-only, and the access flags let the device write"
        );
        let part = at..mapping.range.end.min(range.end);
        if part == range
            && mapping.shared
            && let Some(file) = mapping.open_shared()
        {
            let offset = mapping.offset + (at - mapping.range.start);
            return Ok((Backing::Shared { offset }, Some(file)));
        }
        at = part.end;
        if !mapping.is_in_ram(part) {
            backing = Backing::File;
        }
    }
    Ok((backing, None))
}

/// Gives the mappings under `range` harmless advice, which shows in `smaps` until they are replaced.
/// Whole mappings get it, so that none is split.
pub(crate) fn mark(range: Range<u64>) -> io::Result<()> {
    let (mut maps, mut at) = (Maps::open()?, range.start);
    while at < range.end {
        let Range { start, end } = maps.covering(at)?.ok_or(Errno::FAULT)?.range;
        // SAFETY: this advice only turns read-ahead off.
        unsafe { madvise(start as _, (end - start) as usize, Advice::Random) }?;
        at = end;
    }
    Ok(())
}

/// Faults pages in without changing their contents. Before Linux 5.14 it fails with `EINVAL`.
pub(crate) fn populate(range: Range<u64>, write: bool) -> Result<(), Errno> {
    let start = range.start & !(rustix::param::page_size() as u64 - 1);
    let advice = match write {
        true => Advice::LinuxPopulateWrite,
        false => Advice::LinuxPopulateRead,
    };
    // SAFETY: this advice changes neither contents nor protection.
    unsafe { madvise(start as _, (range.end - start) as usize, advice) }
}

#[cfg(test)]
mod tests {
    use rustix::mm::{MapFlags, ProtFlags, mmap};
    use softhca_queue::SharedMemory;

    use super::*;

    fn range_of<T>(items: &[T]) -> Range<u64> {
        let Range { start, end } = items.as_ptr_range();
        start as u64..end as u64
    }

    #[test]
    fn holes_and_read_only_memory_are_refused() {
        let text = range_of(b"constant");
        assert!(inspect(text.clone(), false).is_ok());
        assert!(
            inspect(text, true)
                .unwrap_err()
                .message
                .contains("read-only")
        );
        assert!(
            inspect(8..16, false)
                .unwrap_err()
                .message
                .contains("not mapped")
        );
    }

    #[test]
    fn memory_is_told_apart_by_what_lies_behind_it() {
        let backing = |range| inspect(range, true).unwrap().0;
        let stack = std::hint::black_box([0; 8]);
        assert_eq!(backing(range_of(&stack)), Backing::Anonymous);

        let (shared, _fd) = SharedMemory::create(8192).unwrap();
        let tail = range_of(&shared.words()[600..]);
        assert_eq!(backing(tail), Backing::Shared { offset: 4800 });

        let file = File::open(std::env::current_exe().unwrap()).unwrap();
        let null = std::ptr::null_mut();
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let page = unsafe { mmap(null, 8, ProtFlags::READ, MapFlags::SHARED, file, 0) };
        let page = page.unwrap() as u64;
        assert_eq!(inspect(page..page + 8, false).unwrap().0, Backing::File);
    }

    #[test]
    fn the_text_of_older_kernels_gives_the_same_answers() {
        let (shared, _fd) = SharedMemory::create(8192).unwrap();
        let mut addresses = [
            8,
            range_of(shared.words()).start,
            range_of(b"constant").start,
        ];
        addresses.sort_unstable();
        for address in addresses {
            let read = Maps::open().unwrap().read_until(address).unwrap();
            assert_eq!(read, Maps::open().unwrap().covering(address).unwrap());
            assert_eq!(read.is_some(), address != 8);
        }
    }
}
