//! End-to-end tests: the `softhca` binary, real processes and stock programs.

mod harness;

mod crashes;
mod doctor;
mod environment;
mod fabrics;
mod faults;
mod findings;
mod integration;
mod intruders;
mod launcher;
mod lifecycle;
mod locked_down;
mod reasons;
mod status;
mod stock;
mod tools;
mod top;
mod verbs;
