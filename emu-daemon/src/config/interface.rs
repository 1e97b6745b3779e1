//! The network interface behind an `--address`.

use std::ffi::CString;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, Result, bail};
use nix::net::if_::InterfaceFlags;
use softhca_types::Mtu;

/// What Linux allows for IP, UDP, BTH, extension headers and ICRC when it picks a RoCE MTU.
const HEADER_ROOM: u32 = 96;

pub(super) struct Interface {
    pub(super) name: String,
    /// The largest RoCE MTU whose packets fit.
    pub(super) mtu: Mtu,
}

impl Interface {
    pub(super) fn holding(address: IpAddr) -> Result<Self> {
        let mut interfaces = nix::ifaddrs::getifaddrs().context("cannot list the interfaces")?;
        let holder = interfaces.find(|interface| {
            let Some(own) = interface.address else {
                return false;
            };
            match (address, own.as_sockaddr_in(), own.as_sockaddr_in6()) {
                // The loopback interface answers for all of 127/8.
                (IpAddr::V4(ip), Some(own), _) => {
                    let loopback = interface.flags.contains(InterfaceFlags::IFF_LOOPBACK);
                    own.ip() == ip || loopback && ip.is_loopback()
                }
                (IpAddr::V6(ip), _, Some(own)) => own.ip() == ip,
                _ => false,
            }
        });
        let Some(holder) = holder else {
            bail!("no network interface has the address {address}; `ip address` lists them");
        };
        // An IPv4 address may carry a label, as in eth0:1.
        let name = holder.interface_name.split(':').next().unwrap_or_default();
        let bytes = mtu_of(name).with_context(|| format!("cannot read the MTU of {name}"))?;
        let fits = |mtu: &&Mtu| mtu.bytes() + HEADER_ROOM <= bytes;
        let Some(&mtu) = Mtu::ALL.iter().rfind(fits) else {
            bail!("the MTU of {name} is {bytes}, too small for any RoCE packet size");
        };
        let name = name.to_owned();
        Ok(Self { name, mtu })
    }
}

/// Asks the kernel, because /sys/class/net may belong to another network namespace.
#[expect(unsafe_code)]
fn mtu_of(name: &str) -> io::Result<u32> {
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
