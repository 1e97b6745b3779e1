//! What the daemon costs when it has nothing to do.

use std::fs;
use std::process::Command;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};

use super::device::{Fabric, connect};
use super::{TIME, median_time};

/// A number from a status file of `/proc`.
fn field(path: &str, name: &str) -> Result<f64> {
    let status = fs::read_to_string(path)?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value
        .with_context(|| format!("{path} has no {name}"))?
        .parse()?)
}

fn resident_kib(pid: u32) -> Result<f64> {
    field(&format!("/proc/{pid}/status"), "VmRSS:")
}

/// KiB in the daemon for each connected QP. It is an error if QPs take descriptors.
pub(super) fn idle_qp() -> Result<f64> {
    const PAIRS: u32 = 1000;
    let fabric = Fabric::start(&[])?;
    let (pid, ends) = (fabric.daemon_pid()?, fabric.ends(false, None)?);
    let before = resident_kib(pid)?;
    let _pairs = (0..PAIRS)
        .map(|_| connect(&ends, 16, 16))
        .collect::<Result<Vec<_>>>()?;
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.count();
    ensure!(
        descriptors < 100,
        "the daemon has {descriptors} descriptors"
    );
    Ok((resident_kib(pid)? - before) / f64::from(2 * PAIRS))
}

/// MiB of a daemon with two clients.
pub(super) fn idle_daemon() -> Result<f64> {
    let fabric = Fabric::start(&[])?;
    let _ends = fabric.ends(false, None)?;
    Ok(resident_kib(fabric.daemon_pid()?)? / 1024.0)
}

/// How often per second the daemon's threads wake while two clients have a connection open.
pub(super) fn idle_wakeups() -> Result<f64> {
    let fabric = Fabric::start(&[])?;
    let (pid, _pair) = (
        fabric.daemon_pid()?,
        connect(&fabric.ends(false, None)?, 16, 16)?,
    );
    let switches = || -> Result<f64> {
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?;
        threads
            .map(|thread| {
                field(
                    &format!("{}/status", thread?.path().display()),
                    "voluntary_ctxt_switches:",
                )
            })
            .sum()
    };
    sleep(TIME / 4);
    let before = switches()?;
    sleep(TIME);
    Ok((switches()? - before) / TIME.as_secs_f64())
}

/// Milliseconds for `softhca run --private -- true`.
pub(super) fn start() -> Result<f64> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["run", "--private", "--", "true"]);
    let micros = median_time(|_| {
        ensure!(command.status()?.success(), "{command:?} failed");
        Ok(())
    });
    Ok(micros? / 1e3)
}
