//! The C interface of softhca: a stand-in for `libibverbs.so.1`.
//!
//! The build script of the `softhca` binary compiles this crate as a static library and links it
//! with `libibverbs.map`, since rustc cannot give symbols versions. The crate only translates;
//! the verbs are in `softhca-provider`.
//!
//! # Safety
//!
//! Every exported function trusts its caller as libibverbs does: pointers are valid, and objects
//! came from this library and have not been destroyed.

#![allow(unsafe_code)]

#[allow(dead_code, unused_imports)]
mod abi;
#[allow(dead_code)]
mod guard;
mod kern;
mod names;
mod private;
mod rate;
