//! Whether the dynamic loader will put our library into a program.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::endian::AnyEndian;
use elf::file::Class;
use elf::{ElfStream, abi};
use rustix::process::{getegid, geteuid};

pub(crate) struct Obstacle {
    /// Such as "is setuid".
    pub(crate) what: &'static str,
    pub(crate) remedy: &'static str,
}

/// Why `program` will not see softhca's devices, and what to do about it.
pub(crate) fn injection_obstacle(program: &OsStr) -> Option<String> {
    let path = locate(program)?;
    let Obstacle { what, remedy } = obstacle_in(&path)?;
    let path = path.display();
    Some(format!(
        "{path} {what}, so it will not see softhca's devices; {remedy}"
    ))
}

pub(crate) fn obstacle_in(program: &Path) -> Option<Obstacle> {
    let (what, remedy) = privilege(program).or_else(|| linkage(program))?;
    Some(Obstacle { what, remedy })
}

/// Whether a program has its own copy of libibverbs. It reads all of the program's constants, which
/// takes too long for every run.
pub(crate) fn built_in_verbs(program: &Path) -> Option<Obstacle> {
    // A message of the library's, which survives `strip`. This program must not hold it itself.
    let message = "LIBIBVERBS: FATAL: "
        .to_ascii_lowercase()
        .replace("fatal", "Fatal");
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(program).ok()?).ok()?;
    let constants = *elf.section_header_by_name(".rodata").ok()??;
    let mut places = elf.section_data(&constants).ok()?.0.windows(message.len());
    places
        .any(|place| place == message.as_bytes())
        .then_some(Obstacle {
            what: "has libibverbs.a linked in",
            remedy: "link it with the shared libibverbs",
        })
}

/// The file that a shell would run.
pub(crate) fn locate(program: &OsStr) -> Option<PathBuf> {
    let executable = |path: &PathBuf| {
        (path.metadata()).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
    };
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into()).filter(executable);
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(executable)
}

/// The loader ignores its variables in a program that gains privileges.
fn privilege(path: &Path) -> Option<(&'static str, &'static str)> {
    let file = path.metadata().ok()?;
    let capabilities = || rustix::fs::getxattr(path, "security.capability", &mut [0; 64]).is_ok();
    let what = if file.mode() & libc::S_ISUID != 0 && file.uid() != geteuid().as_raw() {
        "is setuid"
    } else if file.mode() & libc::S_ISGID != 0 && file.gid() != getegid().as_raw() {
        "is setgid"
    } else if !geteuid().is_root() && capabilities() {
        "has file capabilities"
    } else {
        return None;
    };
    Some((
        what,
        "gain the privilege first, as in `sudo softhca run -- PROGRAM`",
    ))
}

fn linkage(path: &Path) -> Option<(&'static str, &'static str)> {
    let file = File::open(path).ok()?;
    let elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
    if elf.ehdr.class != Class::ELF64 {
        return Some(("is a 32-bit program", "build it for 64 bits"));
    }
    let mut segments = elf.segments().iter();
    let Some(interpreter) = segments.find(|segment| segment.p_type == abi::PT_INTERP) else {
        return Some(("is statically linked", "link it with the shared libibverbs"));
    };
    let mut name = vec![0; interpreter.p_filesz.min(4096) as usize];
    file.read_exact_at(&mut name, interpreter.p_offset).ok()?;
    let musl = String::from_utf8_lossy(&name).contains("ld-musl");
    musl.then_some(("uses musl", "build it for glibc"))
}
