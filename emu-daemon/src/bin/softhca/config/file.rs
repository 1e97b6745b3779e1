//! Fabric files.

use std::net::IpAddr;
use std::path::Path;

use softhca_types::file::{self, Result, Table, Value};
use softhca_types::{LinkLayer, NetworkConfig, Placement, Uplink, Wire, link_latency, link_rate};

use super::{Hardware, MAX_DEVICES, Node, Settings, check_name, parse_timer_scale};

const HARDWARE_KEYS: &[&str] = &["profile", "link", "devices", "device_name"];
#[rustfmt::skip]
const FABRIC_KEYS: &[&str] = &["wire", "placement", "pin", "seed", "timer_scale", "faults", "network", "nodes", "node"];

pub(super) fn read(path: &Path) -> Result<Settings> {
    let file = file::read(path)?;
    let directory = path.parent().unwrap_or(path);
    let top =
        file.table(&[HARDWARE_KEYS, FABRIC_KEYS, NetworkConfig::KEYS, &["subnet"]].concat())?;
    if let Some(stray) = NetworkConfig::KEYS.iter().find_map(|key| top.get(key)) {
        return Err(stray.refuse("belongs under [network]"));
    } else if let Some(stray) = top.get("subnet") {
        return Err(stray.refuse("belongs under a [[node]]"));
    }
    let nodes = match (top.get("nodes"), top.get("node")) {
        (Some(count), Some(_)) => return Err(count.refuse("cannot stand beside [[node]] tables")),
        (Some(count), None) => Node::numbered(count.number(1..=MAX_DEVICES)?),
        (None, Some(list)) => nodes(list, directory)?,
        (None, None) => Vec::new(),
    };
    let faults = |rules: &Value| rules.list(|rule| rule.parse(str::parse));
    Ok(Settings {
        hardware: hardware(top, directory)?,
        nodes,
        wire: top.read("wire", |value| value.choice(Wire::ALL, Wire::name))?,
        placement: top.read("placement", |value| {
            value.choice(Placement::ALL, Placement::name)
        })?,
        pin: top.read("pin", Value::flag)?,
        timer_scale: top.read("timer_scale", |value| value.parse(parse_timer_scale))?,
        seed: top.read("seed", |value| value.number(0..=u64::MAX))?,
        network: top.read("network", network)?,
        faults: top.read("faults", faults)?.unwrap_or_default(),
        ..Settings::default()
    })
}

fn network(value: &Value) -> Result<NetworkConfig> {
    let (table, mut config) = (value.table(NetworkConfig::KEYS)?, NetworkConfig::default());
    for key in NetworkConfig::KEYS {
        table.read(key, |value| value.parse(|text| config.set(key, text)))?;
    }
    Ok(config)
}

fn nodes(list: &Value, directory: &Path) -> Result<Vec<Node>> {
    let mut names = Vec::new();
    list.list(|node| {
        let table = node.table(
            &[
                HARDWARE_KEYS,
                &["name", "addresses", "rate", "latency", "subnet"],
                FABRIC_KEYS,
            ]
            .concat(),
        )?;
        if let Some(stray) = FABRIC_KEYS.iter().find_map(|key| table.get(key)) {
            return Err(stray.refuse("belongs above the first [[node]]"));
        }
        let given = (table.get("name")).ok_or_else(|| node.refuse("needs a name"))?;
        let name = given.parse(check_name)?;
        if names.contains(&name) {
            return Err(given.refuse(format_args!("another node is called {name:?}")));
        }
        names.push(name.clone());
        let addresses = |list: &Value| list.list(|item| item.parse(str::parse::<IpAddr>));
        Ok(Node {
            name,
            listed: true,
            uplink: Uplink {
                rate: table.read("rate", |value| value.parse(link_rate))?,
                latency: table.read("latency", |value| value.parse(link_latency))?,
                subnet: table.read("subnet", |value| value.parse(super::subnets::parse))?,
            },
            hardware: hardware(table, directory)?,
            addresses: table.read("addresses", addresses)?.unwrap_or_default(),
        })
    })
}

fn hardware(table: Table, directory: &Path) -> Result<Hardware> {
    Ok(Hardware {
        profile: table.read("profile", |value| {
            value.parse(|name| super::load_profile(name, directory))
        })?,
        link: table.read("link", |value| {
            value.choice(LinkLayer::ALL, LinkLayer::name)
        })?,
        devices: table.read("devices", |value| value.number(1..=MAX_DEVICES))?,
        device_name: table.read("device_name", |value| value.parse(check_name))?,
    })
}
