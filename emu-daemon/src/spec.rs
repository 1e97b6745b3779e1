//! All that a daemon is started with.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use softhca_types::{FabricConfig, words};

/// What a daemon emulates, whom it serves and for how long.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The control socket.
    pub socket: PathBuf,
    /// A second socket, which serves only verbs and connections.
    pub client_socket: Option<PathBuf>,
    /// When it ends.
    pub lifetime: Lifetime,
    /// Its nodes, devices and network.
    pub fabric: FabricConfig,
    /// Whether the user has chosen the fabric's seed.
    pub is_seeded: bool,
    /// The senders whose packets public addresses accept. Empty means all.
    pub allow: Vec<IpNet>,
    /// Further users who may connect.
    pub shared_with: Vec<u32>,
}

/// When a daemon ends, if no signal ends it first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lifetime {
    /// Never.
    UntilSignal,
    /// When it has had no connection for this long.
    UntilIdle(Duration),
    /// When its starter's socket closes.
    WithStarter,
}

impl Lifetime {
    /// After the idle time that SOFTHCA_IDLE gives.
    pub fn until_idle() -> Result<Self> {
        let time = std::env::var("SOFTHCA_IDLE").unwrap_or_else(|_| "10s".to_owned());
        let time = words::duration(&time).map_err(|problem| anyhow!("SOFTHCA_IDLE: {problem}"))?;
        Ok(Self::UntilIdle(time))
    }
}
