//! End-to-end tests: the `softhca` binary, real processes and stock programs.

#[allow(dead_code, unused_imports)]
mod harness;

mod environment;
mod launcher;
mod lifecycle;
