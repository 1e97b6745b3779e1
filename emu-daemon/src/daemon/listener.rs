//! A daemon's socket: who may bind it, who may connect, and how it goes away.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use softhca_control::{Reply, encode, send_some};
use softhca_types::{Refusal, refusal, require};
use tokio::net::{UnixListener, UnixStream};

use crate::home;

/// The most connections at once. A process has one for each context and each CM channel.
const MAX_CONNECTIONS: usize = 16384;

/// The size of `sun_path`, less its terminator.
const MAX_PATH: usize = 107;

/// Who may connect besides the owner and root.
#[derive(Clone)]
enum Guests {
    Users(Vec<u32>),
    Anybody,
}

pub(super) struct Listener {
    path: PathBuf,
    socket: UnixListener,
    guests: Guests,
    /// Locked while a daemon decides whether a socket in it is stale, or gives one up.
    directory: Option<File>,
    /// Closed to make room for a connection that is refused for want of descriptors.
    spare: Option<File>,
}

impl Listener {
    /// Listens at `path`, or returns `None` if another daemon does.
    pub(super) fn bind(path: &Path, shared_with: &[u32]) -> Result<Option<Self>> {
        Self::bind_for(path, Guests::Users(shared_with.to_vec()))
    }

    /// Listens at a client socket. Containers get its whole directory, so `control` is not in it.
    pub(super) fn bind_for_clients(path: &Path, control: &Path) -> Result<Self> {
        let directory = path.parent().unwrap_or(path);
        home::prepare(directory).context("the client socket needs a directory of its own")?;
        ensure!(
            !control
                .canonicalize()?
                .starts_with(directory.canonicalize()?),
            "the client socket needs a directory of its own, but {} also holds the control socket",
            directory.display()
        );
        Self::bind_for(path, Guests::Anybody)?.with_context(|| {
            let path = path.display();
            format!("a daemon already listens at {path}; choose another --client-socket")
        })
    }

    fn bind_for(path: &Path, guests: Guests) -> Result<Option<Self>> {
        let shown = path.display();
        ensure!(
            path.as_os_str().len() <= MAX_PATH,
            "the socket path {shown} is longer than {MAX_PATH} bytes; \
             choose a shorter one, or a shorter SOFTHCA_RUNTIME_DIR"
        );
        let directory = open_directory(path.parent().unwrap_or(path))?;
        directory.iter().try_for_each(File::lock)?;
        if let Ok(existing) = fs::symlink_metadata(path) {
            ensure!(
                existing.file_type().is_socket(),
                "{shown} exists and is not a socket"
            );
            match std::os::unix::net::UnixStream::connect(path) {
                Ok(_) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => home::remove(path),
                Err(error) => return Err(error).context(format!("{shown} is in use")),
            }
        }
        let listener = Self {
            path: path.to_owned(),
            socket: listen(path, &guests)?,
            guests,
            directory,
            spare: File::open("/").ok(),
        };
        let _ = fs::remove_dir_all(home::sysfs(path));
        home::prepare(&home::sysfs(path))?;
        fs::set_permissions(home::sysfs(path), PermissionsExt::from_mode(0o755))?;
        listener.directory.iter().try_for_each(File::unlock)?;
        Ok(Some(listener))
    }

    /// The next connection that may come in. `open` counts those that are being served.
    pub(super) async fn accept(&mut self, open: impl Fn() -> usize) -> UnixStream {
        loop {
            let (stream, verdict) = match self.socket.accept().await {
                Ok((stream, _)) => {
                    self.spare = self.spare.take().or_else(|| File::open("/").ok());
                    let verdict = self.admit(&stream, open());
                    (stream, verdict)
                }
                Err(error) => {
                    if self.spare.take().is_none() {
                        tracing::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                    continue;
                }
            };
            match verdict {
                Ok(()) => return stream,
                Err(refusal) => {
                    tracing::info!("refused a connection: {refusal}");
                    let line = encode(&Reply::<()>::Error(refusal)).unwrap_or_default();
                    let _ = send_some(&stream, &line, &[]);
                }
            }
        }
    }

    fn admit(&self, stream: &UnixStream, open: usize) -> Result<(), Refusal> {
        let peer = stream.peer_cred();
        let uid = peer
            .map_err(|error| Refusal::io("identify the client", error))?
            .uid();
        let owner = geteuid().as_raw();
        let is_guest = match &self.guests {
            Guests::Users(users) => users.contains(&uid),
            Guests::Anybody => true,
        };
        // Root could take over the daemon anyway.
        require!(
            [owner, 0].contains(&uid) || is_guest,
            EACCES,
            "this daemon belongs to user {owner}; start it with --share {uid} to admit you"
        );
        require!(
            open < MAX_CONNECTIONS,
            ENOMEM,
            "the daemon has reached its limit of {MAX_CONNECTIONS} connections"
        );
        let full = "the daemon has no descriptor left; raise the hard limit of `ulimit -n`";
        self.spare
            .as_ref()
            .map(drop)
            .ok_or_else(|| refusal!(ENOMEM, "{full}"))
    }

    /// Stops listening, unless a client has just connected: then it goes on, and returns those.
    ///
    /// So a client either is served or finds no daemon and starts one. None is cut off.
    pub(super) fn retire(&mut self) -> Result<Vec<UnixStream>> {
        self.directory.iter().try_for_each(File::lock)?;
        rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Read)?;
        let flags = rustix::net::SocketFlags::CLOEXEC | rustix::net::SocketFlags::NONBLOCK;
        let mut late = Vec::new();
        while let Ok(socket) = rustix::net::accept_with(&self.socket, flags) {
            late.push(UnixStream::from_std(socket.into())?);
        }
        late.retain(|stream| self.admit(stream, 0).is_ok());
        if !late.is_empty() {
            fs::remove_file(&self.path)?;
            self.socket = listen(&self.path, &self.guests)?;
            self.directory.iter().try_for_each(File::unlock)?;
        }
        Ok(late)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        home::remove(&self.path);
    }
}

/// Opens a socket's directory for locking. In a sticky one such as /tmp nobody else can replace
/// the socket either, but anybody could hold the lock, so there is none.
fn open_directory(directory: &Path) -> Result<Option<File>> {
    let sticky =
        |metadata: fs::Metadata| metadata.mode() & libc::S_ISVTX != 0 && metadata.uid() == 0;
    if fs::metadata(directory).is_ok_and(sticky) {
        return Ok(None);
    }
    home::prepare(directory)?;
    Ok(Some(File::open(directory)?))
}

fn listen(path: &Path, guests: &Guests) -> Result<UnixListener> {
    let socket = UnixListener::bind(path);
    let socket = socket.with_context(|| format!("cannot listen at {}", path.display()))?;
    let mode = match guests {
        Guests::Users(users) if users.is_empty() => 0o600,
        _ => 0o666,
    };
    fs::set_permissions(path, PermissionsExt::from_mode(mode))?;
    Ok(socket)
}
