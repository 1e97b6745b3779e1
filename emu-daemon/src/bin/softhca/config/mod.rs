//! From options and files to the [`FabricConfig`](softhca_types::FabricConfig) of a daemon.

mod conflict;
mod file;
mod interface;
mod options;
mod resolve;
mod subnets;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::net::IpAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub(crate) use options::FabricOptions;
use softhca_daemon::{Lifetime, Spec};
use softhca_fault::Rule;
use softhca_types::{Adapter, LinkLayer, NetworkConfig, Placement, Uplink, Wire};

/// The most devices in one fabric, over all nodes.
const MAX_DEVICES: u16 = 128;

/// What the user asked for. `None` is a default for a new fabric, and fits any running one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    hardware: Hardware,
    nodes: Vec<Node>,
    wire: Option<Wire>,
    placement: Option<Placement>,
    pin: Option<bool>,
    timer_scale: Option<f64>,
    network: Option<NetworkConfig>,
    pub(crate) seed: Option<u64>,
    pub(crate) shared_with: Vec<u32>,
    pub(crate) faults: Vec<Rule>,
    pub(crate) capture: Option<PathBuf>,
}

impl Settings {
    /// What to start a daemon with. `addresses` are the public ones.
    pub(crate) fn spec(
        &self,
        socket: PathBuf,
        lifetime: Lifetime,
        addresses: &[IpAddr],
    ) -> anyhow::Result<Spec> {
        Ok(Spec {
            socket,
            client_socket: None,
            lifetime,
            fabric: self.resolve(addresses)?,
            is_seeded: self.seed.is_some(),
            allow: Vec::new(),
            shared_with: self.shared_with.clone(),
        })
    }

    /// Whether the seed makes a difference.
    pub(crate) fn is_random(&self) -> bool {
        self.placement == Some(Placement::Scrambled) || self.faults.iter().any(Rule::is_random)
    }
}

/// The devices of one node, or of every node that does not say otherwise.
#[derive(Clone, Debug, Default)]
struct Hardware {
    profile: Option<Adapter>,
    link: Option<LinkLayer>,
    devices: Option<u16>,
    device_name: Option<String>,
}

impl Hardware {
    fn or(&self, fallback: &Self) -> Self {
        Self {
            profile: self.profile.as_ref().or(fallback.profile.as_ref()).cloned(),
            link: self.link.or(fallback.link),
            devices: self.devices.or(fallback.devices),
            device_name: (self.device_name.clone()).or_else(|| fallback.device_name.clone()),
        }
    }
}

#[derive(Clone, Debug, Default)]
struct Node {
    name: String,
    /// Whether a file describes it, rather than only counting it.
    listed: bool,
    hardware: Hardware,
    addresses: Vec<IpAddr>,
    uplink: Uplink,
}

impl Node {
    fn numbered(count: u16) -> Vec<Self> {
        Vec::from_iter((0..count).map(|number| Self {
            name: number.to_string(),
            ..Self::default()
        }))
    }
}

/// Accepts the name of a device, node or fabric. Names become file names and words of fault rules.
pub(crate) fn check_name(name: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let valid = name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed);
    match valid && name.len() <= 32 {
        true => Ok(name.to_owned()),
        false => Err(format!(
            "{name:?} is not a name: use up to 32 letters, digits and \"_-.\", \
             starting with a letter or digit"
        )),
    }
}

fn parse_timer_scale(text: &str) -> Result<f64, String> {
    (text.trim().parse().ok())
        .filter(|scale| (1e-4..=1e4).contains(scale))
        .ok_or_else(|| format!("{text:?} is not a number from 0.0001 to 10000"))
}

/// Expands `%p` to this process's id and `%%` to `%`, so that parallel runs write separate files.
pub(crate) fn with_pid(path: &Path) -> PathBuf {
    let (mut rest, mut expanded) = (path.as_os_str().as_bytes(), Vec::new());
    loop {
        rest = match rest {
            [b'%', b'p', rest @ ..] => {
                expanded.extend(std::process::id().to_string().bytes());
                rest
            }
            [byte @ b'%', b'%', rest @ ..] | [byte, rest @ ..] => {
                expanded.push(*byte);
                rest
            }
            [] => return OsString::from_vec(expanded).into(),
        };
    }
}

/// Loads a profile, and says what had to be assumed if it is a dump.
pub(crate) fn load_profile(name: &str, directory: &Path) -> softhca_types::file::Result<Adapter> {
    // A sweep reads its options for every trial.
    static TOLD: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let (adapter, notes) = Adapter::load_with_notes(name, directory)?;
    if let Ok(mut told) = TOLD.lock()
        && !told.iter().any(|told| told == name)
    {
        told.push(name.to_owned());
        notes
            .iter()
            .for_each(|note| tracing::warn!("{name}: {note}"));
    }
    Ok(adapter)
}
