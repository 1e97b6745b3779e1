//! The calls of the C library that rustix lacks, and that only commands make.

#![expect(unsafe_code, reason = "calls the C library")]

use std::ffi::{CStr, CString, c_int};
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::ptr::null_mut;

use softhca_daemon::sys::checked;
use softhca_provider::Buffer;

/// The number of the user with this name.
pub(crate) fn user_named(name: &str) -> io::Result<Option<u32>> {
    let (name, mut strings) = (CString::new(name)?, vec![0; 1 << 20]);
    let (mut user, mut found) = (std::mem::MaybeUninit::uninit(), null_mut());
    // SAFETY: `strings` has the length given, and `found` is null unless `user` has been filled.
    unsafe {
        let (user, room) = (user.as_mut_ptr(), strings.as_mut_ptr());
        match libc::getpwnam_r(name.as_ptr(), user, room, strings.len(), &raw mut found) {
            0 => Ok(found.as_ref().map(|user| user.pw_uid)),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

/// One address of a network interface.
pub(crate) struct InterfaceAddress {
    pub(crate) label: String,
    pub(crate) ip: IpAddr,
    pub(crate) is_loopback: bool,
}

pub(crate) fn interface_addresses() -> io::Result<Vec<InterfaceAddress>> {
    let (mut first, mut found) = (null_mut(), Vec::new());
    // SAFETY: the list is only read, and only until it is freed. Each entry has a name, and an
    // address that is null or of the type that its family says.
    unsafe {
        checked(libc::getifaddrs(&raw mut first))?;
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let address = entry.ifa_addr;
            let ip = match address.as_ref().map(|address| address.sa_family.into()) {
                Some(libc::AF_INET) => {
                    let ip = (*address.cast::<libc::sockaddr_in>()).sin_addr;
                    ip.s_addr.to_ne_bytes().into()
                }
                Some(libc::AF_INET6) => {
                    let ip = (*address.cast::<libc::sockaddr_in6>()).sin6_addr;
                    ip.s6_addr.into()
                }
                _ => continue,
            };
            found.push(InterfaceAddress {
                label: CStr::from_ptr(entry.ifa_name).to_string_lossy().into(),
                ip,
                is_loopback: entry.ifa_flags & libc::IFF_LOOPBACK.cast_unsigned() != 0,
            });
        }
        libc::freeifaddrs(first);
    }
    Ok(found)
}

/// Asks the kernel, because /sys/class/net may belong to another network namespace.
pub(crate) fn mtu_of(name: &str) -> io::Result<u32> {
    let socket = UnixDatagram::unbound()?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_mtu: 0 },
    };
    for (slot, byte) in request
        .ifr_name
        .iter_mut()
        .zip(CString::new(name)?.as_bytes())
    {
        *slot = libc::c_char::from_ne_bytes([*byte]);
    }
    // SAFETY: SIOCGIFMTU reads the name from an `ifreq` and sets its `ifru_mtu`.
    unsafe {
        match libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU, &raw mut request) {
            0 => Ok(request.ifr_ifru.ifru_mtu.unsigned_abs()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

pub(crate) fn set_udp_option(socket: &UdpSocket, name: c_int, value: c_int) -> io::Result<()> {
    let (fd, length) = (socket.as_raw_fd(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the option is one `int`, which lives through the call.
    let set =
        unsafe { libc::setsockopt(fd, libc::SOL_UDP, name, (&raw const value).cast(), length) };
    checked(set).map(drop)
}

/// Copies within this process, through the calls that reach another.
pub(crate) struct OwnMemory(libc::pid_t);

impl OwnMemory {
    pub(crate) fn new() -> Self {
        Self(rustix::process::getpid().as_raw_pid())
    }

    /// `process_vm_readv`
    pub(crate) fn read<const N: usize>(&self, from: [&Buffer; N], to: &mut [u8]) -> io::Result<()> {
        let (to, from) = (iovec(to.as_mut_ptr(), to.len()), from.map(whole));
        // SAFETY: it writes only to `to`, which is borrowed for that.
        checked(unsafe { libc::process_vm_readv(self.0, &to, 1, from.as_ptr(), N as _, 0) })
            .map(drop)
    }

    /// `process_vm_writev`
    pub(crate) fn write<const N: usize>(&self, to: [&Buffer; N], from: &[u8]) -> io::Result<()> {
        let (from, to) = (iovec(from.as_ptr().cast_mut(), from.len()), to.map(whole));
        // SAFETY: it writes only to buffers, which may change at any moment.
        checked(unsafe { libc::process_vm_writev(self.0, &from, 1, to.as_ptr(), N as _, 0) })
            .map(drop)
    }
}

fn iovec(start: *mut u8, iov_len: usize) -> libc::iovec {
    let iov_base = start.cast();
    libc::iovec { iov_base, iov_len }
}

fn whole(buffer: &Buffer) -> libc::iovec {
    iovec(buffer.address() as _, buffer.size())
}
