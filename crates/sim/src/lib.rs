//! Drives a [`Fabric`](softhca_fabric::Fabric) in one thread, on a virtual clock, for programs
//! whose memory is plain bytes. The same calls always have the same results.
//!
//! A [`Sim`] stands in for the daemon, and a [`Client`] with its [`QueuePair`]s for the provider.
//! Tests, fuzz targets and network experiments are built on these.
#![forbid(unsafe_code)]

mod client;
mod host;
mod memory;
mod queue_pair;
mod side;
mod sim;
mod stream;
mod topology;

pub use client::Client;
pub use memory::PlainMemory;
pub use queue_pair::{QueuePair, Shape};
pub use side::Side;
pub use sim::{LATENCY, Sim};
pub use stream::{Stream, Work};
pub use topology::{address, config};
