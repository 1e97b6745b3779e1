//! Whether settings fit a fabric that is already running.

use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use softhca_control::FabricInfo;
use softhca_types::{Adapter, DeviceSpec, LinkLayer, Placement, Wire};

use super::{Hardware, Settings};

impl Settings {
    /// Refuses the first setting that the daemon does not have.
    pub(crate) fn check_against(&self, daemon: &FabricInfo) -> Result<()> {
        for uid in &self.shared_with {
            ensure!(
                daemon.shared_with.contains(uid),
                "it is not shared with user {uid}"
            );
        }
        let running = &daemon.config;
        same("--wire", self.wire.map(Wire::name), running.wire.name())?;
        let placement = self.placement.map(Placement::name);
        same("--placement", placement, running.placement.name())?;
        same("--pin", self.pin, running.pin)?;
        // A run's own rules can have a seed of their own.
        if self.faults.is_empty() || running.placement == Placement::Scrambled {
            same("--seed", self.seed, running.seed)?;
        }
        same("--timer-scale", self.timer_scale, running.timer_scale)?;

        let fits = |asked| {
            running
                .network
                .is_some_and(|network| softhca_types::NetworkConfig::or(asked, network) == network)
        };
        ensure!(
            self.network.is_none_or(fits),
            "it has other --network settings"
        );
        let nodes = Vec::from_iter(running.devices.chunk_by(|a, b| a.node == b.node));
        let names = Vec::from_iter(nodes.iter().map(|devices| &*devices[0].node));
        let asked = Vec::from_iter(self.nodes.iter().map(|node| &*node.name));
        let asked = (!asked.is_empty()).then(|| asked.join(", "));
        same("the nodes", asked, names.join(", "))?;

        for (index, devices) in nodes.into_iter().enumerate() {
            let node = self.nodes.get(index).cloned().unwrap_or_default();
            node.hardware.or(&self.hardware).check_against(devices)?;
            ensure!(
                !node.listed || node.uplink == devices[0].uplink,
                "its node {} has another rate, latency or subnet",
                node.name
            );
            for address in node.addresses {
                let has = |device: &DeviceSpec| device.public_addresses.contains(&address);
                let name = &node.name;
                ensure!(devices.iter().any(has), "its node {name} lacks {address}");
            }
        }
        Ok(())
    }
}

impl Hardware {
    fn check_against(&self, devices: &[DeviceSpec]) -> Result<()> {
        let first = &devices[0];
        if let Some(Adapter { profile, details }) = &self.profile {
            let name = &profile.name;
            same("--profile", Some(name), &first.profile.name)?;
            let mut asked = first.clone();
            (asked.profile, asked.details) = (profile.clone(), details.clone());
            super::resolve::fit_gids(&mut asked);
            ensure!(
                (&asked.profile, &asked.details) == (&first.profile, &first.details),
                "its profile {name} has other values"
            );
        }
        same(
            "--link",
            self.link.map(LinkLayer::name),
            first.link_layer.name(),
        )?;
        same("--devices", self.devices.map(usize::from), devices.len())?;
        same("--device-name", self.device_name.as_ref(), &first.name)
    }
}

fn same<T: PartialEq + Display>(what: &str, asked: Option<T>, running: T) -> Result<()> {
    match asked {
        Some(asked) if asked != running => bail!("it has {what} {running}, not {asked}"),
        _ => Ok(()),
    }
}
