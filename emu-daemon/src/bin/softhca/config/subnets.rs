//! The subnets of a fabric file, and the addresses that they give.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use anyhow::{Result, anyhow, ensure};
use softhca_types::{DeviceSpec, Ipv4Net};

/// Holds the addresses of the nodes that name no subnet.
const DEFAULT: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 24);

pub(super) fn parse(text: &str) -> Result<Ipv4Net, String> {
    let subnet: Ipv4Net = text
        .trim()
        .parse()
        .map_err(|_| format!("{text:?} is not a subnet such as 127.1.0.0/24"))?;
    if subnet.prefix_len() < 8 || !subnet.addr().is_loopback() {
        Err(format!(
            "{subnet} is not within 127.0.0.0/8, where TCP works and nothing leaves the host"
        ))
    } else if subnet != subnet.trunc() {
        Err(format!(
            "{subnet} has host bits set; did you mean {}?",
            subnet.trunc()
        ))
    } else {
        Ok(subnet)
    }
}

/// The IPv4 address of each device, in the order of the file.
pub(super) fn addresses(devices: &[DeviceSpec]) -> Result<Vec<Ipv4Addr>> {
    let subnet_of = |device: &DeviceSpec| device.uplink.subnet.unwrap_or(DEFAULT);
    let mut free = HashMap::new();
    let next = |device: &DeviceSpec| {
        let (subnet, node) = (subnet_of(device), &device.node);
        ensure!(
            device.uplink.subnet.is_none() || device.public_addresses.is_empty(),
            "node {node} has both a subnet and a real address; give it one of them"
        );
        let overlaps = |other: &&DeviceSpec| {
            other.uplink.subnet != device.uplink.subnet && subnet.contains(&subnet_of(other))
        };
        if let Some(other) = devices.iter().find(overlaps) {
            return Err(anyhow!(
                "the subnet {subnet} of node {node} overlaps {}, where node {} is",
                subnet_of(other),
                other.node
            ));
        }
        let address = free.entry(subnet).or_insert_with(|| subnet.hosts()).next();
        address.ok_or_else(|| anyhow!("the subnet {subnet} has no address left for node {node}"))
    };
    devices.iter().map(next).collect()
}
