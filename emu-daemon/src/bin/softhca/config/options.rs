//! The FABRIC OPTIONS of the command line.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use softhca_fault::Rule;
use softhca_types::{LinkLayer, Placement, Wire, words};

use super::{Hardware, MAX_DEVICES, Node, Settings, check_name, file, parse_timer_scale};

/// What to emulate. Each option overrides the fabric file's.
#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Fabric options")]
pub(crate) struct FabricOptions {
    /// Use a fabric of this command's own, with default settings
    #[arg(long)]
    pub(crate) private: bool,

    /// Pass packets between this fabric's devices in memory (auto) or through sockets (udp)
    #[arg(long, ignore_case = true, value_parser = choice(Wire::ALL, Wire::name))]
    pub(crate) wire: Option<Wire>,

    /// The adapter to imitate: a name from `softhca profiles`, a TOML file, or a file with the
    /// output of `ibv_devinfo -v`
    #[arg(long, value_name = "NAME")]
    pub(crate) profile: Option<String>,

    /// The link layer, instead of the profile's; infiniband gives ports LIDs
    #[arg(long, ignore_case = true, value_parser = choice(LinkLayer::ALL, LinkLayer::name))]
    pub(crate) link: Option<LinkLayer>,

    /// Devices on each node [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub(crate) devices: Option<u16>,

    /// Nodes, named 0, 1, ..., each with devices and addresses of its own [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub(crate) nodes: Option<u16>,

    /// The first device's name; later ones count up from it [default: softhca0]
    #[arg(long, value_name = "NAME", value_parser = check_name)]
    pub(crate) device_name: Option<String>,

    /// A TOML file that describes the fabric
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,

    /// The order in which the bytes of a message become visible [default: tail-last]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    #[arg(value_parser = choice(Placement::ALL, Placement::name))]
    pub(crate) placement: Option<Placement>,

    /// Keep the pages of registered memory as an adapter does, and copy them only once
    #[arg(long)]
    pub(crate) pin: bool,

    /// Put links and a switch between the devices, as in
    /// rate=1gbit,latency=5us,buffer=1MiB,flow=pfc,ecn=on
    #[arg(long, value_name = "KEY=VALUE,...")]
    pub(crate) network: Option<softhca_types::NetworkConfig>,

    /// Inject a fault, such as drop,p=0.05 (repeatable)
    #[arg(long = "fault", value_name = "RULE")]
    pub(crate) faults: Vec<Rule>,

    /// Do what an adapter may and seldom does: these behaviours, or those that the seed picks
    #[arg(long, value_name = "NAME,...", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    #[arg(value_parser = |name: &str| crate::chaos::parse(name).map(|behaviour| behaviour.name))]
    pub(crate) chaos: Option<Vec<&'static str>>,

    /// Make random choices repeatable [default: drawn at random]
    #[arg(long, value_name = "N", value_parser = words::size)]
    pub(crate) seed: Option<u64>,

    /// Multiply transport and connection time-outs by X [default: 1]
    #[arg(long, value_name = "X", value_parser = parse_timer_scale)]
    pub(crate) timer_scale: Option<f64>,

    /// Write packets to a pcapng file; %p stands for the process id
    #[arg(long, value_name = "FILE")]
    pub(crate) capture: Option<PathBuf>,

    /// Let the processes of another user use the fabric (repeatable)
    #[arg(long, value_name = "USER", value_parser = user)]
    pub(crate) share: Vec<u32>,
}

impl FabricOptions {
    /// Whether the command line has any of these.
    pub(crate) fn any_given(&self) -> bool {
        *self != Self::default()
    }

    /// Reads the files that the options name, and lays the options over them.
    pub(crate) fn settings(&self) -> Result<Settings> {
        let mut settings = match &self.config {
            Some(path) => file::read(path)?,
            None => Settings::default(),
        };
        let profile =
            (self.profile.as_deref()).map(|name| super::load_profile(name, Path::new("")));
        let hardware = Hardware {
            profile: profile.transpose()?,
            link: self.link,
            devices: self.devices,
            device_name: self.device_name.clone(),
        };
        if let Some(count) = self.nodes {
            if settings.nodes.iter().any(|node| node.listed) {
                bail!("--nodes cannot be used with a fabric file that lists its nodes");
            }
            settings.nodes = Node::numbered(count);
        }
        for node in &mut settings.nodes {
            node.hardware = hardware.or(&node.hardware);
        }
        settings.hardware = hardware.or(&settings.hardware);
        settings.wire = self.wire.or(settings.wire);
        settings.placement = self.placement.or(settings.placement);
        settings.pin = self.pin.then_some(true).or(settings.pin);
        settings.network = self
            .network
            .map(|network| network.or(settings.network.unwrap_or_default()))
            .or(settings.network);
        settings.seed = self.seed.or(settings.seed);
        settings.timer_scale = self.timer_scale.or(settings.timer_scale);
        settings.faults.extend(self.faults.iter().cloned());
        if let Some(names) = &self.chaos {
            let seed = *settings.seed.get_or_insert_with(|| {
                let seed = super::resolve::random_seed();
                softhca_daemon::log::say(format_args!("repeat this chaos with --seed {seed}"));
                seed
            });
            let all = Vec::from_iter(
                softhca_fault::BEHAVIOURS
                    .iter()
                    .filter(|it| names.is_empty() || names.contains(&it.name)),
            );
            for behaviour in if names.is_empty() {
                crate::chaos::subset(&all, seed)
            } else {
                all
            } {
                settings.faults.push(crate::chaos::rule(behaviour, seed));
            }
        }
        settings.capture = self.capture.as_deref().map(super::with_pid);
        settings.shared_with.clone_from(&self.share);
        Ok(settings)
    }
}

fn user(name: &str) -> Result<u32> {
    if let Ok(uid) = name.parse() {
        return Ok(uid);
    }
    match crate::sys::user_named(name)? {
        Some(uid) => Ok(uid),
        None => bail!("there is no such user"),
    }
}

fn count() -> impl TypedValueParser<Value = u16> {
    clap::value_parser!(u16).range(1..=i64::from(MAX_DEVICES))
}

/// Parses one of an enumeration's names, and offers them to help and completions.
fn choice<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().copied().map(name))
        .try_map(move |word| words::choose(&word, all, name))
}
