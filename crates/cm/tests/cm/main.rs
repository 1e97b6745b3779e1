//! Programs on two nodes, joined by a link that loses what a test tells it to, on a virtual clock.

mod addresses;
mod connections;
mod lossy;
mod net;
