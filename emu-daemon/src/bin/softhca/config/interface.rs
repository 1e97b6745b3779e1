//! The network interface behind an `--address`.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use softhca_types::Mtu;

use crate::sys::{interface_addresses, mtu_of};

/// What Linux allows for IP, UDP, BTH, extension headers and ICRC when it picks a RoCE MTU.
const HEADER_ROOM: u32 = 96;

pub(super) struct Interface {
    pub(super) name: String,
    /// The largest RoCE MTU whose packets fit.
    pub(super) mtu: Mtu,
}

impl Interface {
    pub(super) fn holding(address: IpAddr) -> Result<Self> {
        let addresses = interface_addresses().context("cannot list the interfaces")?;
        // The loopback interface answers for all of 127/8.
        let is_local = address.is_ipv4() && address.is_loopback();
        let holder = (addresses.iter())
            .find(|own| own.ip == address || is_local && own.is_loopback && own.ip.is_ipv4());
        let Some(holder) = holder else {
            bail!("no network interface has the address {address}; `ip address` lists them");
        };
        // An IPv4 address may carry a label, as in eth0:1.
        let name = holder.label.split(':').next().unwrap_or_default();
        let bytes = mtu_of(name).with_context(|| format!("cannot read the MTU of {name}"))?;
        let fits = |mtu: &&Mtu| mtu.bytes() + HEADER_ROOM <= bytes;
        let Some(&mtu) = Mtu::ALL.iter().rfind(fits) else {
            bail!("the MTU of {name} is {bytes}, too small for any RoCE packet size");
        };
        let name = name.to_owned();
        Ok(Self { name, mtu })
    }
}
