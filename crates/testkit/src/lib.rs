//! A private RDMA fabric for each test, and faults that last for a block.
//!
//! ```no_run
//! use softhca_testkit::Fabric;
//!
//! let fabric = Fabric::start(&[]);
//! let context = fabric.endpoint().open_first().unwrap();
//! {
//!     let _fault = fabric.fault("fail=ENOMEM,verb=alloc_pd");
//!     assert!(context.alloc_pd().is_err());
//! }
//! assert!(context.alloc_pd().is_ok());
//! ```
//!
//! Code on [`provider`] can use any number of fabrics. Code on the C library sees one for each
//! process: start it with [`Fabric::command`], or move the test itself there with [`inside`].
//!
//! The kit runs the `softhca` that `SOFTHCA_BIN` names, or else the one on `PATH`. It is meant for
//! tests, so it panics, with the reason, where a library would return an error.

#![forbid(unsafe_code)]

mod fabric;
mod fault;
mod inside;

pub use fabric::Fabric;
pub use fault::Fault;
pub use inside::inside;
pub use softhca_provider as provider;

use std::ffi::OsString;
use std::process::Command;

fn softhca() -> Command {
    Command::new(
        softhca_control::variable("SOFTHCA_BIN").unwrap_or_else(|| OsString::from("softhca")),
    )
}

#[track_caller]
fn started<T>(result: std::io::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => {
            panic!("cannot run softhca; put it on PATH or name it in SOFTHCA_BIN: {error}")
        }
    }
}
