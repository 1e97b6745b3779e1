//! The formats against traffic recorded from Linux Soft-RoCE, and against arbitrary input.

mod captures;
mod mads;
mod properties;
