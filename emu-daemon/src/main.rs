//! The `softhca` command.

fn main() {}
