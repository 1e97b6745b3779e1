//! The daemon, which drives a fabric with sockets, a clock and its clients' memory.
//!
//! The commands in `bin/softhca` start it with a [`Spec`], and otherwise reach it through its socket.
//! This library serves only them, and its interface may change in any release.

mod clock;
mod daemon;
mod dma;
pub mod home;
mod io;
mod link;
pub mod log;
mod plane;
mod server;
mod spec;
pub mod sys;

pub use daemon::{Spawned, is_spawned, serve, serve_spawned, spawn};
pub use io::try_uring;
pub use link::{Granted, WANTED_BUFFER, try_socket};
pub use spec::{Lifetime, Spec};
