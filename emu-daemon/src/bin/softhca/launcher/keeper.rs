//! The process between the launcher and its command.
//!
//! The keeper does what the launcher cannot, because it must exit with the command:
//!
//! - It adopts the command's orphans and holds the daemon's sockets until the last has exited, so
//!   a command that daemonizes keeps its fabric.
//! - It kills them all if the launcher is killed.
//! - It tells a signal sent to the launcher from one sent to the whole process group. All three
//!   processes stay in the group that the launcher was started in, so that terminals, pipelines and
//!   job control work as without us. The command has had a signal already if the keeper has too.

#![expect(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, getpgid, getpgrp, getpid, kill_process, setsid};

use softhca_daemon::log::OWN_FAILURE;
use softhca_daemon::log::say;
use softhca_daemon::sys::{SignalFd, SignalSet, restore_default};

const FORWARDED: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];

/// How the command ended.
pub(super) struct Ending {
    pub(super) status: ExitStatus,
    /// Whether some of its descendants are still running.
    pub(super) survivors: bool,
}

/// Runs `command` to its end, copying `log` to standard error meanwhile. `held` stay open as long
/// as any of its descendants lives. The calling process must have one thread.
pub(super) fn supervise(command: Command, held: &[BorrowedFd], log: &UnixStream) -> Result<Ending> {
    let (ours, theirs) = UnixStream::pair()?;
    let mask = SignalSet::of(&FORWARDED).block();
    // SAFETY: with one thread, the child inherits no lock that is held.
    let ending = match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()).context("cannot start the command"),
        child @ 1.. => {
            drop(theirs);
            let ending = relay(&ours, log);
            if ending.as_ref().is_ok_and(|ending| !ending.survivors) {
                let _ = rustix::process::waitpid(Pid::from_raw(child), WaitOptions::empty());
            }
            ending
        }
        _ => {
            let kept = keep(command, mask, theirs, held).inspect_err(|error| say(error));
            // SAFETY: what is buffered or has a destructor belongs to the launcher.
            unsafe { libc::_exit(kept.map_or(OWN_FAILURE.into(), |()| 0)) }
        }
    };
    mask.block_only();
    ending
}

/// The launcher's side: passes on signals and log lines until the keeper reports the end.
fn relay(keeper: &UnixStream, log: &UnixStream) -> Result<Ending> {
    let signals = SignalFd::new(&FORWARDED)?;
    let mut log_is_open = true;
    loop {
        let watched = [keeper.as_fd(), signals.as_fd(), log.as_fd()];
        let ended = wait_for_first(&watched[..2 + usize::from(log_is_open)])?;
        while let Some(signal) = signals.take()? {
            // The keeper may have just exited.
            let _ = send(keeper, signal);
        }
        log_is_open = copy_log(log);
        if ended {
            let [status, survivors] = receive(keeper).context("lost track of the command")?;
            return Ok(Ending {
                status: ExitStatus::from_raw(status.cast_signed()),
                survivors: survivors != 0,
            });
        }
    }
}

/// Copies what has arrived on a non-blocking socket, and returns whether more can come.
pub(super) fn copy_log(mut log: &UnixStream) -> bool {
    let mut lines = Vec::new();
    let read = log.read_to_end(&mut lines);
    let _ = io::stderr().write_all(&lines);
    read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn keep(
    mut command: Command,
    mask: SignalSet,
    launcher: UnixStream,
    held: &[BorrowedFd],
) -> Result<()> {
    // `pkill softhca` must not look like a signal to the whole group.
    rustix::thread::set_name(c"hca-keeper")?;
    rustix::process::set_child_subreaper(Some(getpid()))?;
    // If SIGCHLD were ignored, exit statuses would be lost.
    restore_default(Signal::CHILD);
    SignalSet::of(&[Signal::CHILD]).block();
    let restore_mask = move || {
        mask.block_only();
        Ok(())
    };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(restore_mask) };
    let child = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            say(format_args!(
                "cannot run {:?}: {error}",
                command.get_program()
            ));
            let code = if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            };
            return Ok(send(&launcher, [code << 8, 0])?);
        }
    };
    let kept = held.iter().map(AsRawFd::as_raw_fd);
    let_go(&Vec::from_iter(kept.chain([launcher.as_raw_fd()])))?;

    let exits = SignalFd::new(&[Signal::CHILD])?;
    let (status, survivors) = loop {
        while exits.take()?.is_some() {}
        if let (Some(status), survivors) = reap(child) {
            break (status, survivors);
        }
        if wait_for_first(&[launcher.as_fd(), exits.as_fd()])? {
            match receive(&launcher) {
                Ok([signal, sender]) => forward(child, signal, sender)?,
                Err(_) => return kill_descendants(child),
            }
        }
    };
    let _ = setsid();
    let _ = send(&launcher, [status.cast_unsigned(), survivors.into()]);
    while retry_on_intr(|| rustix::process::wait(WaitOptions::empty())).is_ok() {}
    Ok(())
}

/// Collects the children that have exited. Returns `child`'s status if it was one of them, and
/// whether any others are left.
fn reap(child: Pid) -> (Option<i32>, bool) {
    let mut ended = None;
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid == child => ended = Some(status.as_raw()),
            Ok(Some(_)) => {}
            rest => return (ended, rest.is_ok()),
        }
    }
}

/// The kernel signals a group's newest members first, so the keeper's copy is already pending.
fn forward(child: Pid, signal: u32, sender: u32) -> Result<()> {
    let signal = Signal::from_named_raw(signal.cast_signed()).context("an unknown signal")?;
    let own = SignalFd::new(&[signal])?.take()?;
    let went_to_group = own.is_some_and(|[_, own_sender]| own_sender == sender);
    if !went_to_group || getpgid(Some(child)) != Ok(getpgrp()) {
        let _ = kill_process(child, signal);
    }
    Ok(())
}

/// Kills one generation after another: the children of the dead become ours.
fn kill_descendants(child: Pid) -> Result<()> {
    let keeper = std::process::id().to_string();
    let _ = kill_process(child, Signal::KILL);
    while rustix::process::wait(WaitOptions::empty()).is_ok() {
        for process in fs::read_dir("/proc")?.flatten() {
            let stat = fs::read_to_string(process.path().join("stat")).unwrap_or_default();
            // pid (name) state parent ...
            let parent = (stat.rsplit_once(") ")).and_then(|(_, rest)| rest.split(' ').nth(1));
            let pid = process.file_name().to_string_lossy().parse().ok();
            if let (true, Some(pid)) = (parent == Some(&keeper), pid.and_then(Pid::from_raw)) {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
    }
    Ok(())
}

/// Whoever reads the launcher's output must see its end when the command's processes close it.
fn let_go(kept: &[RawFd]) -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    drop(null);
    std::env::set_current_dir("/")?;
    softhca_daemon::sys::close_inherited_descriptors(kept)
}

/// Ends this process as Ctrl-C would, so that a shell's loop around it ends too.
pub(super) fn die_of_interrupt() {
    restore_default(Signal::INT);
    let _ = kill_process(getpid(), Signal::INT);
}

/// Waits until any of `fds` is readable, and returns whether the first is.
fn wait_for_first(fds: &[BorrowedFd]) -> io::Result<bool> {
    let mut polled = Vec::from_iter(fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
    retry_on_intr(|| poll(&mut polled, None))?;
    Ok(!polled[0].revents().is_empty())
}

fn send(mut socket: &UnixStream, words: [u32; 2]) -> io::Result<()> {
    socket.write_all(words.map(u32::to_ne_bytes).as_flattened())
}

fn receive(mut socket: &UnixStream) -> io::Result<[u32; 2]> {
    let mut words = [[0; 4]; 2];
    socket.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u32::from_ne_bytes))
}
