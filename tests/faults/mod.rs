//! Fault injection, as programs see it.
