//! Where a user's daemons keep their sockets, and what else lies beside a socket.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::geteuid;
use softhca_control::{ABI, variable};

/// Others may pass through, to reach a socket that is shared with them, but not list or lock.
const MODE: u32 = 0o711;

/// The socket of a named fabric. There is one per user, network namespace and ABI version.
pub fn named_socket(name: &str) -> Result<PathBuf> {
    let namespace = fs::metadata("/proc/self/ns/net").map_or(0, |link| link.ino());
    Ok(directory()?.join(format!("{name}.abi{}.net{namespace}", ABI.max)))
}

/// A socket that no other daemon has. Pids would not do: they repeat across namespaces.
pub fn private_socket() -> Result<PathBuf> {
    let random = RandomState::new().hash_one(());
    Ok(directory()?.join(format!("private.{random:016x}")))
}

/// The directory that holds each node's sysfs tree, under the node's name.
pub fn sysfs(socket: &Path) -> PathBuf {
    socket.with_added_extension("sysfs")
}

/// Removes what a daemon leaves beside its socket, and then the socket.
pub fn remove(socket: &Path) {
    let _ = fs::remove_dir_all(sysfs(socket));
    let _ = fs::remove_file(socket);
}

/// Variables come last, because they differ between the terminals, cron jobs and CI steps of a user
/// whose programs must find each other.
fn directory() -> Result<PathBuf> {
    if let Some(chosen) = variable("SOFTHCA_RUNTIME_DIR") {
        let directory = path::absolute(chosen)?;
        prepare(&directory).context("SOFTHCA_RUNTIME_DIR is unfit")?;
        return Ok(directory);
    }
    // Writing the sysfs tree to a disk would be most of the time that a daemon takes to start.
    let fixed = ["/dev/shm", "/tmp"].map(Into::into);
    let varying = ["XDG_RUNTIME_DIR", "TMPDIR"]
        .into_iter()
        .filter_map(variable);
    let mut obstacles = String::new();
    for place in fixed.into_iter().chain(varying) {
        let directory = path::absolute(place)?.join(format!("softhca-{}", geteuid().as_raw()));
        match prepare(&directory) {
            Ok(()) => return Ok(directory),
            Err(error) => obstacles += &format!("\n  {error:#}"),
        }
    }
    bail!(
        "found no place for a socket; set SOFTHCA_RUNTIME_DIR to a directory of your own{obstacles}"
    )
}

/// Creates a directory if need be, and checks that only this user can write it.
pub(crate) fn prepare(directory: &Path) -> Result<()> {
    let shown = directory.display();
    match DirBuilder::new().mode(MODE).create(directory) {
        Ok(()) => fs::set_permissions(directory, PermissionsExt::from_mode(MODE))?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => bail!("cannot create {shown}: {error}"),
    }
    let uid = geteuid().as_raw();
    let (link, metadata) = (fs::symlink_metadata(directory)?, fs::metadata(directory)?);
    ensure!(metadata.is_dir(), "{shown} is not a directory");
    ensure!(
        metadata.uid() == uid && [0, uid].contains(&link.uid()),
        "{shown} belongs to another user"
    );
    ensure!(
        metadata.mode() & 0o022 == 0,
        "other users can write to {shown}; `chmod go-w` it"
    );
    rustix::fs::access(directory, rustix::fs::Access::WRITE_OK)
        .with_context(|| format!("cannot write to {shown}"))
}
