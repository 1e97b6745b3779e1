//! Ports and addresses that no other test uses, in this process or another.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Claims a name until this process exits.
fn claim(name: impl std::fmt::Display) -> bool {
    let address = SocketAddr::from_abstract_name(format!("softhca-test-{name}")).unwrap();
    UnixDatagram::bind_addr(&address)
        .map(std::mem::forget)
        .is_ok()
}

/// A TCP port below the ephemeral range, where no outgoing connection will take it.
pub(crate) fn free_port() -> u16 {
    (20_000..30_000)
        .find(|port| {
            claim(port) && !is_in_use(*port) && TcpListener::bind(("0.0.0.0", *port)).is_ok()
        })
        .expect("a free port")
}

/// A loopback address for `softhca daemon --address`, from 127.0.0.2 up.
pub(crate) fn free_address() -> Ipv4Addr {
    (2..=254)
        .map(|last| Ipv4Addr::new(127, 0, 0, last))
        .find(|address| claim(address) && UdpSocket::bind((*address, 4791)).is_ok())
        .expect("a free address")
}

/// Also while a connection lingers, since not every server sets SO_REUSEADDR.
fn is_in_use(port: u16) -> bool {
    !tcp_states(port).is_empty()
}

pub(super) fn is_listened_on(port: u16) -> bool {
    tcp_states(port).iter().any(|state| state == "0A")
}

fn tcp_states(port: u16) -> Vec<String> {
    let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")));
    let local = format!(":{port:04X}");
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    rows.map(|row| Vec::from_iter(row.split_whitespace()))
        .filter(|columns| columns[1].ends_with(&local))
        .map(|columns| columns[3].to_owned())
        .collect()
}
