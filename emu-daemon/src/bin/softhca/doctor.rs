//! Finds out what this machine allows, by trying it as a run would.

use std::ffi::OsStr;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Result, ensure};
use softhca_control::{Request, Status, variable};
use softhca_provider::{
    Access, Buffer, Endpoint, Operation, Path, Payload, QpCaps, QpOptions, QpType, WcStatus,
    signaled,
};
use softhca_types::Wire;

use crate::config::FabricOptions;
use crate::launcher::{self, Identity, Launch, Obstacle, Target};
use crate::library;
use softhca_daemon::{WANTED_BUFFER, try_socket, try_uring};

pub(crate) struct Diagnosis {
    pub(crate) topic: &'static str,
    pub(crate) found: String,
    pub(crate) health: Health,
}

/// All but the first come with a remedy.
pub(crate) enum Health {
    Good,
    Limited(String),
    Broken(String),
}

impl Health {
    fn of(self, topic: &'static str, found: impl Into<String>) -> Diagnosis {
        Diagnosis {
            topic,
            found: found.into(),
            health: self,
        }
    }
}

fn limited(remedy: impl Into<String>) -> Health {
    Health::Limited(remedy.into())
}

fn broken(remedy: impl Into<String>) -> Health {
    Health::Broken(remedy.into())
}

pub(crate) fn machine() -> Vec<Diagnosis> {
    let mut all = vec![match library::install() {
        Ok(directory) => {
            Health::Good.of("library", directory.join(library::NAME).to_string_lossy())
        }
        Err(error) => {
            broken("set XDG_CACHE_HOME to a directory of your own that is not mounted noexec")
                .of("library", error.to_string())
        }
    }];
    match trial() {
        Ok(method) => {
            let found = "a private fabric started, and an RDMA WRITE arrived intact";
            all.extend([Health::Good.of("device", found), dma(&method)]);
        }
        Err(error) => all.push(
            broken(
                "softhca needs a directory for its socket (SOFTHCA_RUNTIME_DIR), memfd_create, and \
                 a /proc in which a process can write its own /proc/self/mem",
            )
            .of("device", format!("{error:#}")),
        ),
    }
    all.extend([backend(), sockets()]);
    all
}

/// Moves data on a private fabric, and returns how its daemon reached this process's memory.
fn trial() -> Result<String> {
    const LENGTH: usize = 1 << 16;
    let options = FabricOptions {
        wire: Some(Wire::Auto),
        ..FabricOptions::default()
    };
    let mut launch = Launch::prepare(&Target::default(), &options, &Identity::default())?;
    let context = Endpoint::new(launch.private_socket()?).open_first()?;
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(1)?);
    let caps = QpCaps {
        max_send_wr: 1,
        max_send_sge: 1,
        ..QpCaps::default()
    };
    let qp = pd.create_qp(&QpOptions::new(QpType::Rc, &cq, caps))?;
    qp.connect(&Path::new(context.address()?, qp.qp_num()))?;

    let buffer = Buffer::new(2 * LENGTH)?;
    let message = Vec::from_iter((0..LENGTH).map(|place| (place % 251) as u8));
    buffer.write(0, &message);
    let region = pd.register(&buffer, Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
    let write = Operation::Write {
        remote: region.remote(LENGTH),
        imm: None,
    };
    qp.post_send(&signaled(0, write), Payload::Sges(&[region.sge(0..LENGTH)]))?;
    let status = cq.wait(Duration::from_secs(30))?.status;
    ensure!(
        status == WcStatus::Success,
        "an RDMA WRITE failed with {status}"
    );
    let arrived = buffer.to_vec(LENGTH..2 * LENGTH);
    ensure!(arrived == message, "an RDMA WRITE brought other bytes");

    let fabric: Status = launch.call(&Request::Status)?;
    let mut processes = fabric.devices.into_iter().flat_map(|it| it.processes);
    Ok(processes.next().map(|it| it.dma).unwrap_or_default())
}

fn sysctl(name: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
    text.ok()?.trim().parse().ok()
}

fn dma(method: &str) -> Diagnosis {
    if method == "process_vm" {
        return Health::Good.of("DMA", "process_vm_readv and process_vm_writev");
    }
    let is_chosen = variable("SOFTHCA_DMA").is_some_and(|choice| choice == "descriptor");
    let (why, remedy) = match sysctl("kernel.yama.ptrace_scope") {
        _ if is_chosen => ("SOFTHCA_DMA asks for it", "unset SOFTHCA_DMA"),
        Some(1 | 2) => (
            "Yama denies process_vm_readv",
            "`sudo sysctl kernel.yama.ptrace_scope=0`, which lets your processes trace each other",
        ),
        Some(3..) => (
            "Yama denies process_vm_readv until the next boot",
            "boot with kernel.yama.ptrace_scope=0",
        ),
        _ => (
            "process_vm_readv is denied",
            "allow it in the seccomp filter, as `docker run --cap-add SYS_PTRACE` does",
        ),
    };
    let found = format!("/proc/self/mem, which is slower for long messages: {why}");
    limited(remedy).of("DMA", found)
}

fn backend() -> Diagnosis {
    let Err(error) = try_uring() else {
        return Health::Good.of("I/O", "io_uring");
    };
    let remedy = match error.raw_os_error() {
        None => "unset SOFTHCA_IO",
        Some(libc::EINVAL) => "use Linux 6.1 or later",
        Some(libc::ENOMEM) => "raise `ulimit -l`",
        _ if sysctl("kernel.io_uring_disabled").is_some_and(|level| level > 0) => {
            "`sudo sysctl kernel.io_uring_disabled=0`"
        }
        _ => "allow the io_uring calls in the seccomp filter; Docker's default one denies them",
    };
    limited(remedy).of("I/O", format!("epoll, in place of io_uring: {error}"))
}

fn sockets() -> Diagnosis {
    const TOPIC: &str = "sockets";
    let socket = match try_socket(Ipv4Addr::LOCALHOST.into()) {
        Ok(socket) => socket,
        Err(error) => {
            let found = format!("--wire udp cannot work: no UDP socket on 127.0.0.1: {error}");
            return limited("`ip link set lo up`").of(TOPIC, found);
        }
    };
    // The kernel reports twice what it was asked for, and keeps half for its own use.
    let (granted, wanted) = (socket.buffer / 2, WANTED_BUFFER);
    let mut found = format!("buffers of {} KiB", granted >> 10);
    let mut remedies = Vec::new();
    if granted < wanted {
        found += &format!(
            " where {} KiB were asked for, which slows UDP",
            wanted >> 10
        );
        remedies.push(format!(
            "`sudo sysctl net.core.rmem_max={wanted} net.core.wmem_max={wanted}`"
        ));
    }
    if !socket.segments {
        found += "; no UDP segmentation offload";
        remedies.push("use Linux 5.0 or later".into());
    }
    if let Err(error) = try_socket(IpAddr::V6(Ipv6Addr::LOCALHOST)) {
        found += &format!("; no UDP socket on ::1: {error}");
        remedies.push("for IPv6 on the wire, `sudo sysctl net.ipv6.conf.lo.disable_ipv6=0`".into());
    }
    match remedies.is_empty() {
        true => Health::Good.of(TOPIC, found + ", segmentation offload, IPv4 and IPv6"),
        false => limited(remedies.join("; ")).of(TOPIC, found),
    }
}

pub(crate) fn program(name: &OsStr) -> Diagnosis {
    let Some(path) = launcher::locate(name) else {
        let found = format!("{} is not an executable file", name.display());
        return broken("give its path, or add its directory to PATH").of("program", found);
    };
    match launcher::obstacle_in(&path).or_else(|| launcher::built_in_verbs(&path)) {
        None => Health::Good.of(
            "program",
            format!("{} can take the library", path.display()),
        ),
        Some(Obstacle { what, remedy }) => broken(remedy).of(
            "program",
            format!(
                "{} {what}, so it will not see softhca's devices",
                path.display()
            ),
        ),
    }
}
