//! Puts the embedded `libibverbs.so.1` where the dynamic loader can find it.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

/// The library's SONAME, and its name in the directory that [`install`] returns.
pub(crate) const NAME: &str = "libibverbs.so.1";

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libibverbs.so.1"));

/// Returns a directory that holds the library, that only this user can write, and whose path can
/// stand in `LD_PRELOAD`. It is named after the library's contents, so versions never collide.
pub(crate) fn install() -> io::Result<PathBuf> {
    let absolute = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let shared = ["/tmp", "/var/tmp", "/dev/shm"].map(|path| Some(PathBuf::from(path)));
    let places = [cache, absolute("XDG_RUNTIME_DIR"), absolute("TMPDIR")];
    install_in_first(places.into_iter().chain(shared).flatten())
}

fn install_in_first(places: impl IntoIterator<Item = PathBuf>) -> io::Result<PathBuf> {
    let mut obstacles = String::new();
    for place in places {
        match install_in(&place) {
            Ok(directory) => return Ok(directory),
            Err(error) => obstacles += &format!("\n  {place:?}: {error}"),
        }
    }
    Err(io::Error::other(format!(
        "found no place for {NAME}; set XDG_CACHE_HOME to a directory of your own from which \
         programs may run{obstacles}"
    )))
}

/// Like [`install`], below one given place.
pub(crate) fn install_in(place: &Path) -> io::Result<PathBuf> {
    create(place)?;
    let place = place.canonicalize()?;
    // The loader splits its lists at the first three and expands the last.
    let reserved = [' ', ':', ';', '$'];
    if place.to_str().is_none_or(|path| path.contains(reserved)) {
        return Err(io::Error::other("LD_PRELOAD cannot hold this path"));
    }
    if statvfs(&place)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    place.ancestors().try_for_each(check_ancestor)?;
    let versions = place.join(format!("softhca-lib-{}", geteuid().as_raw()));
    let directory = versions.join(env!("SOFTHCA_LIBRARY_HASH"));
    for path in [&versions, &directory] {
        create(path)?;
        check_own(path)?;
    }

    let library = directory.join(NAME);
    if check_own(&library).is_err() || fs::read(&library)? != LIBRARY {
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        file.write_all(LIBRARY)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o555))?;
        file.persist(&library)?;
    }
    // NCCL and others try the development name first.
    unless_it_exists(symlink(NAME, directory.join("libibverbs.so")))?;
    Ok(directory)
}

/// Others may read the directory, so that a command that changes its user keeps the library.
fn create(directory: &Path) -> io::Result<()> {
    unless_it_exists(DirBuilder::new().mode(0o755).create(directory))
}

fn unless_it_exists(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

const OTHERS_WRITE: u32 = 0o022;

fn check_own(path: &Path) -> io::Result<()> {
    // A symbolic link fails too, since its mode lets everyone write.
    let metadata = fs::symlink_metadata(path)?;
    let own = metadata.uid() == geteuid().as_raw();
    trusted_if(own && metadata.mode() & OTHERS_WRITE == 0, path)
}

/// Whoever can rename an entry of an ancestor can put another library in our place.
fn check_ancestor(path: &Path) -> io::Result<()> {
    let metadata = fs::metadata(path)?;
    // In a user namespace, root's files have another owner than 0.
    let owners = [0, geteuid().as_raw(), fs::metadata("/")?.uid()];
    let closed = metadata.mode() & OTHERS_WRITE == 0 || metadata.mode() & libc::S_ISVTX != 0;
    trusted_if(closed && owners.contains(&metadata.uid()), path)
}

fn trusted_if(trusted: bool, path: &Path) -> io::Result<()> {
    match trusted {
        true => Ok(()),
        false => Err(io::Error::other(format!("another user can write {path:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_copy_is_replaced() {
        let place = tempfile::tempdir().unwrap();
        let library = install_in(place.path()).unwrap().join(NAME);
        fs::remove_file(&library).unwrap();
        fs::write(&library, "cut short").unwrap();
        let directory = install_in(place.path()).unwrap();
        assert!(fs::read(directory.join("libibverbs.so")).unwrap() == LIBRARY);
    }

    #[test]
    fn unfit_places_are_passed_over_and_named() {
        let root = tempfile::tempdir().unwrap();
        let unfit = ["a b", "a:b", "no/home", "open"].map(|name| root.path().join(name));
        create(&unfit[3]).unwrap();
        fs::set_permissions(&unfit[3], Permissions::from_mode(0o777)).unwrap();

        let message = install_in_first(unfit.clone()).unwrap_err().to_string();
        for cause in ["LD_PRELOAD", "No such file", "another user can write"] {
            assert!(message.contains(cause), "{message}");
        }
        let fit = root.path().join("fit");
        let directory = install_in_first(unfit.into_iter().chain([fit.clone()])).unwrap();
        assert!(directory.starts_with(fit.canonicalize().unwrap()));
    }

    #[test]
    fn a_directory_that_others_can_write_is_not_used_again() {
        let place = tempfile::tempdir().unwrap();
        let directory = install_in(place.path()).unwrap();
        fs::set_permissions(directory, Permissions::from_mode(0o777)).unwrap();
        assert!(install_in(place.path()).is_err());
    }
}
