//! The link: carries the packets that the fabric sends through UDP sockets, and brings it those
//! that arrive.

mod late_ack;
mod socket;
mod sockets;
mod udp;

pub use socket::{Granted, WANTED_BUFFER, try_socket};
pub(crate) use udp::Link;
