//! What `explore` and `sweep` share: running a command many times, and writing down what came of it.

pub(crate) mod labels;
pub(crate) mod profiles;
pub(crate) mod results;
pub(crate) mod runner;
pub(crate) mod stops;
