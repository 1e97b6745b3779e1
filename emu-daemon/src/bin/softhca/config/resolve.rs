//! Gives every device its name, addresses, GIDs, LID and GUID.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Result, ensure};
use softhca_types::{
    Adapter, DeviceConfig, DeviceSpec, FabricConfig, Gid, GidKind, Lid, LinkLayer,
};

use super::interface::Interface;
use super::{MAX_DEVICES, Node, Settings};

/// A locally administered EUI-64, so it is no vendor's. The low bits tell devices apart.
const GUID_PREFIX: u64 = 0x0273_6800_0000_0000;
/// A unique local IPv6 prefix for the devices after the first.
const IPV6_PREFIX: u128 = 0xfd73_6f66_7400 << 80;
const LINK_LOCAL_PREFIX: u128 = 0xfe80 << 112;

impl Settings {
    /// The fabric that these settings describe, with `addresses` dealt among its devices.
    pub(crate) fn resolve(&self, addresses: &[IpAddr]) -> Result<FabricConfig> {
        let mut devices = Vec::new();
        for node in self.nodes_or_default() {
            let hardware = node.hardware.or(&self.hardware);
            let Adapter { profile, details } = hardware
                .profile
                .map_or_else(|| Adapter::builtin("default"), Ok)?;
            let first_name = hardware.device_name.as_deref().unwrap_or("softhca0");
            let active_mtu = details
                .attributes
                .active_mtu
                .unwrap_or(profile.port.max_mtu);
            let start = devices.len();
            devices.extend((0..hardware.devices.unwrap_or(1)).map(|index| DeviceSpec {
                details: details.clone(),
                uplink: node.uplink,
                ipoib: Vec::new(),
                config: DeviceConfig {
                    name: nth_name(first_name, index),
                    node: node.name.clone(),
                    link_layer: hardware.link.unwrap_or(profile.port.link_layer),
                    active_mtu,
                    profile: profile.clone(),
                    guid: 0,
                    lid: Lid(0),
                    gids: Vec::new(),
                    public_addresses: Vec::new(),
                    netdev: "lo".to_owned(),
                },
            }));
            ensure!(
                devices.len() <= MAX_DEVICES.into(),
                "a fabric has at most {MAX_DEVICES} devices over all its nodes"
            );
            deal(&node.addresses, &mut devices[start..]);
        }
        deal(addresses, &mut devices);
        check_addresses(&devices)?;
        let ipv4 = super::subnets::addresses(&devices)?;
        for ((number, device), ipv4) in (1..).zip(&mut devices).zip(ipv4) {
            if fit_gids(device) {
                let ipv6 = logical_gid(GidKind::Ipv6, number, 0, ipv4).ip();
                device.ipoib = vec![ipv4.into(), ipv6];
            }
            identify(device, number, ipv4)?;
        }
        let has_own_link = devices
            .iter()
            .any(|device| device.uplink.rate.is_some() || device.uplink.latency.is_some());
        let network = self.network.or(has_own_link.then(Default::default));
        if let Some(network) = network {
            let has_rate =
                network.rate.is_some() || devices.iter().all(|device| device.uplink.rate.is_some());
            ensure!(
                has_rate || network.ecn != Some(true),
                "ecn=on needs a rate for every link, as in rate=1gbit"
            );
            ensure!(
                network
                    .kmin
                    .zip(network.kmax)
                    .is_none_or(|(min, max)| min <= max),
                "kmin is greater than kmax"
            );
        }
        Ok(FabricConfig {
            devices,
            wire: self.wire.unwrap_or_default(),
            placement: self.placement.unwrap_or_default(),
            seed: self.seed.unwrap_or_else(random_seed),
            pin: self.pin.unwrap_or_default(),
            timer_scale: self.timer_scale.unwrap_or(1.0),
            network,
        })
    }

    fn nodes_or_default(&self) -> Vec<Node> {
        match self.nodes.is_empty() {
            true => Node::numbered(1),
            false => self.nodes.clone(),
        }
    }
}

/// Short enough to type again.
pub(super) fn random_seed() -> u64 {
    RandomState::new().hash_one(()) >> 32
}

/// Counts up from a name's trailing number: mlx5_0, mlx5_1. Without one: hca, hca1.
fn nth_name(first: &str, index: u16) -> String {
    let stem = first.trim_end_matches(|c: char| c.is_ascii_digit());
    let number: u128 = first[stem.len()..].parse().unwrap_or(0);
    match index {
        0 => first.to_owned(),
        _ => format!("{stem}{}", number + u128::from(index)),
    }
}

/// The nth IPv4 address goes to the nth device, round and round, and so does the nth IPv6 address.
fn deal(addresses: &[IpAddr], devices: &mut [DeviceSpec]) {
    let addresses = addresses.iter().map(IpAddr::to_canonical);
    let (ipv4, ipv6): (Vec<_>, Vec<_>) = addresses.partition(IpAddr::is_ipv4);
    for (nth, address) in [ipv4, ipv6]
        .into_iter()
        .flat_map(|all| all.into_iter().enumerate())
    {
        devices[nth % devices.len()].public_addresses.push(address);
    }
}

fn check_addresses(devices: &[DeviceSpec]) -> Result<()> {
    let mut seen = HashSet::new();
    for address in devices.iter().flat_map(|device| &device.public_addresses) {
        ensure!(seen.insert(address), "the address {address} is given twice");
    }
    // A made-up address could hide a real one of another daemon.
    let without = devices
        .iter()
        .find(|device| device.public_addresses.is_empty());
    match without.map(|device| &device.config) {
        Some(DeviceConfig { name, node, .. }) if !seen.is_empty() => anyhow::bail!(
            "{name} of node {node} has no address; give each of the {} devices one, or none",
            devices.len()
        ),
        _ => Ok(()),
    }
}

/// Fits the profile's GID table to the link that a device has. Returns whether that leaves it
/// without IP GIDs.
pub(super) fn fit_gids(device: &mut DeviceSpec) -> bool {
    let DeviceSpec {
        config, details, ..
    } = device;
    let (port, v1) = (&mut config.profile.port, &mut details.attributes.roce_v1);
    let has_ip = port.gids.contains(&GidKind::Ipv4);
    match config.link_layer {
        // Only RoCE v2 reaches other hosts, and every entry must.
        _ if !config.public_addresses.is_empty() => v1.clear(),
        LinkLayer::Roce if !has_ip => {
            port.gids.extend([GidKind::Ipv4, GidKind::Ipv6]);
            port.gid_tbl_len = port.gid_tbl_len.max(port.gids.len() as u32);
        }
        LinkLayer::InfiniBand if !has_ip || !v1.is_empty() => {
            v1.clear();
            port.gids = vec![GidKind::LinkLocal];
            return true;
        }
        LinkLayer::Roce | LinkLayer::InfiniBand => {}
    }
    false
}

/// Fills in what identifies the fabric's `number`th device, counting from 1.
fn identify(device: &mut DeviceConfig, number: u16, ipv4: Ipv4Addr) -> Result<()> {
    if device.link_layer == LinkLayer::InfiniBand {
        device.lid = Lid(number);
    }
    let public = &device.public_addresses;
    let kinds = device.profile.port.gids.iter();
    let Some(&first) = public.first() else {
        device.guid = GUID_PREFIX | u64::from(number);
        device.gids = kinds
            .map(|kind| logical_gid(*kind, number, device.guid, ipv4))
            .collect();
        return Ok(());
    };

    // Every entry holds a real address, so that whichever index a script names reaches other hosts.
    let ipv6 = public.iter().copied().find(IpAddr::is_ipv6);
    let address = |kind: &GidKind| ipv6.filter(|_| *kind == GidKind::Ipv6).unwrap_or(first);
    device.gids = kinds.map(address).map(Gid::from).collect();
    for gid in public.iter().copied().map(Gid::from) {
        if !device.gids.contains(&gid) {
            device.gids.push(gid);
        }
    }
    let (name, room) = (&device.name, device.profile.port.gid_tbl_len);
    ensure!(
        device.gids.len() <= room as usize,
        "the addresses of {name} do not fit in its GID table of {room} entries"
    );
    device.guid = GUID_PREFIX | Gid::from(first).0.to_bits() as u64 & 0xff_ffff_ffff;
    for address in public.iter().rev() {
        let interface = Interface::holding(*address)?;
        device.active_mtu = device.active_mtu.min(interface.mtu);
        device.netdev = interface.name;
    }
    Ok(())
}

/// An address that only names the device within its fabric: no socket is bound to it.
fn logical_gid(kind: GidKind, number: u16, guid: u64, ipv4: Ipv4Addr) -> Gid {
    Gid::from(match kind {
        GidKind::Ipv4 => IpAddr::V4(ipv4),
        GidKind::Ipv6 if number == 1 => Ipv6Addr::LOCALHOST.into(),
        GidKind::Ipv6 => Ipv6Addr::from_bits(IPV6_PREFIX | u128::from(number)).into(),
        GidKind::LinkLocal => Ipv6Addr::from_bits(LINK_LOCAL_PREFIX | u128::from(guid)).into(),
    })
}
