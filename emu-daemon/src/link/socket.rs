//! UDP sockets with the options that RoCEv2 needs.

#![expect(unsafe_code, reason = "sets socket options that no crate has")]

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use libc::c_int;
use socket2::{Domain, Protocol, Socket, Type};
use softhca_types::Gid;

/// The size of a socket's buffers. The kernel grants less to a user who may not have this much.
pub const WANTED_BUFFER: usize = 4 << 20;

/// Soft-RoCE and adapters send IPv6 datagrams without a checksum.
const UDP_NO_CHECK6_RX: c_int = 102;

/// A socket and the address of the fabric that it stands for.
#[derive(Debug)]
pub(super) struct Endpoint {
    pub(super) fd: Arc<OwnedFd>,
    pub(super) bound: SocketAddr,
    pub(super) gid: Gid,
    /// Whether other daemons and hosts may send to it.
    pub(super) is_public: bool,
    /// Whether the kernel can cut one send into datagrams.
    pub(super) segments: bool,
    /// The size of its receive buffer.
    pub(super) buffer: usize,
    /// How many receives to try next. 0 means that it is drained.
    pub(super) expected: usize,
}

impl Endpoint {
    /// The socket is never connected, since only then is the IPv4 identification predictable,
    /// and the ICRC covers that.
    pub(super) fn bind(address: SocketAddr, gid: Gid, is_public: bool) -> io::Result<Self> {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::DGRAM,
            Some(Protocol::UDP),
        )?;
        socket.set_nonblocking(true)?;
        socket.set_recv_buffer_size(WANTED_BUFFER)?;
        socket.set_send_buffer_size(WANTED_BUFFER)?;
        if address.is_ipv4() {
            socket.set_recv_tos_v4(true)?;
            set(&socket, libc::IPPROTO_IP, libc::IP_RECVTTL, 1)?;
            set(
                &socket,
                libc::IPPROTO_IP,
                libc::IP_MTU_DISCOVER,
                libc::IP_PMTUDISC_DO,
            )?;
        } else {
            socket.set_only_v6(true)?;
            socket.set_recv_tclass_v6(true)?;
            socket.set_recv_hoplimit_v6(true)?;
            set(
                &socket,
                libc::IPPROTO_IPV6,
                libc::IPV6_MTU_DISCOVER,
                libc::IPV6_PMTUDISC_DO,
            )?;
            set(&socket, libc::SOL_UDP, UDP_NO_CHECK6_RX, 1)?;
        }
        // A receiver without the offload would need far more buffer for the same burst.
        let segments = set(&socket, libc::SOL_UDP, libc::UDP_GRO, 1).is_ok();
        socket.bind(&address.into())?;
        Ok(Self {
            bound: socket.local_addr()?.as_socket().unwrap_or(address),
            buffer: socket.recv_buffer_size()?,
            fd: Arc::new(socket.into()),
            gid,
            is_public,
            segments,
            expected: 0,
        })
    }
}

/// What the kernel grants a socket like the link's.
pub struct Granted {
    /// The size of the receive buffer.
    pub buffer: usize,
    /// Whether the kernel can cut one send into datagrams.
    pub segments: bool,
}

/// Makes a socket as the daemon would.
pub fn try_socket(ip: IpAddr) -> io::Result<Granted> {
    let Endpoint {
        buffer, segments, ..
    } = Endpoint::bind((ip, 0).into(), ip.into(), false)?;
    Ok(Granted { buffer, segments })
}

fn set(socket: &Socket, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let length = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the option is one `int`, which lives through the call.
    match unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            length,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
