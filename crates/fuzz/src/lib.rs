//! What must hold for any input to each of the parsers, and for the code behind them.
//!
//! `fuzz/run` drives these checks with libFuzzer. This crate's tests drive them with seeded damage
//! to the same seeds.

#![forbid(unsafe_code)]

mod control;
mod input;
mod mad;
mod packet;
mod rule;
mod stranger;
mod ucma;
mod victim;
mod wqe;

#[path = "../../cm/tests/cm/net.rs"]
#[allow(dead_code, reason = "shared with the connection manager's tests")]
mod cm_net;
#[path = "../../hca/tests/engine/node.rs"]
#[allow(dead_code, reason = "shared with the engine's tests")]
mod node;
// Linking the C interface would bring its hooks into libc along.
#[path = "../../ibverbs/src/ucma/command.rs"]
#[allow(dead_code, reason = "the rest of the C interface is not here")]
mod ucma_command;

pub use control::CONTROL;
pub use mad::MAD;
pub use packet::PACKET;
pub use rule::RULE;
pub use ucma::UCMA;
pub use wqe::WQE;

/// Something to fuzz.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// Panics if a property does not hold. Returns whether the input got past the parser and the
    /// checks behind it, so that tests notice seeds that have gone stale.
    pub check: fn(&[u8]) -> bool,
    /// Well-formed inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Puts the seeds in the directory `SOFTHCA_SEEDS`, if that is set.
    pub fn write_seeds(&self) {
        let Some(directory) = std::env::var_os("SOFTHCA_SEEDS") else {
            return;
        };
        for (index, seed) in (self.seeds)().into_iter().enumerate() {
            let path = std::path::Path::new(&directory).join(format!("seed-{index}"));
            std::fs::write(path, seed).expect("the corpus is writable");
        }
    }
}
