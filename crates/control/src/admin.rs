//! The requests that a new connection accepts.

use serde::{Deserialize, Serialize};

use crate::Hello;

/// A request on a connection that belongs to no context.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    /// Answers [`Welcome`](crate::Welcome), with the devices of the caller's node.
    Devices {
        /// Who asks.
        hello: Hello,
    },
    /// Opens a device. Carries the caller's `/proc/self/mem`, and answers [`Opened`](crate::Opened).
    Open {
        /// Who asks.
        hello: Hello,
        /// The device's name.
        device: String,
    },
    /// Joins an inherited context after `fork`. Carries the caller's `/proc/self/mem` and then the
    /// context's `cmd_fd`, and answers `null`. The inherited page, eventfd and pipes stay valid.
    Join {
        /// Who asks.
        hello: Hello,
    },
}
