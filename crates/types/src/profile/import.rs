//! Makes a profile from the output of `ibv_devinfo -v`.
//!
//! It writes a profile file and reads that, so a dump passes the same checks as any profile.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;

use super::dump::{Dump, Fields};
use super::read::{LANE_MBPS, MAX_TABLE, RANGES, is_firmware_version};
use super::{Adapter, Attributes, Feature, GidKind, WqeGeometry};
use crate::file::{self, FileError, Result};
use crate::{LinkLayer, Mtu, words};

/// The most that any scheme puts before a request's SGEs.
const WQE_OVERHEAD: u64 = 192;
const MAX_SGE: u64 = (WqeGeometry::MAX_DESCRIPTOR as u64 - WQE_OVERHEAD) / 16;

/// A profile that was made from a dump.
#[derive(Clone, Debug)]
pub struct Import {
    /// The profile.
    pub adapter: Adapter,
    /// The same as a profile file.
    pub file: String,
    /// What had to be assumed or lowered, a sentence each.
    pub notes: Vec<String>,
}

impl Import {
    /// The largest dump that is read.
    pub const MAX_BYTES: u64 = 1 << 20;

    /// Imports a device of the dump in a file.
    pub fn read(path: &Path, device: Option<&str>) -> Result<Self> {
        let text = file::read_text(path, Self::MAX_BYTES)?;
        Self::new(&path.display().to_string(), &text, device)
    }

    /// Imports a device of the dump called `source`, or its only one.
    pub fn new(source: &str, text: &str, device: Option<&str>) -> Result<Self> {
        let dump = choose(Dump::all_in(text), device)
            .map_err(|problem| FileError(format!("{source}: {problem}")))?;
        let mut draft = Draft {
            dump: &dump,
            base: Adapter::builtin(family(&dump))?,
            lines: Vec::new(),
            notes: Vec::new(),
            missing: Vec::new(),
        };
        let name = dump.name.as_deref().unwrap_or("imported");
        let name = name.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c),
            "",
        );
        draft.write(&name);
        let Draft { lines, notes, .. } = draft;
        let remarks = notes.iter().map(|note| format!("# {note}"));
        let file = Vec::from_iter(remarks.chain(lines)).join("\n") + "\n";
        let made = format!("the profile made from {source}");
        Ok(Self {
            adapter: Adapter::from_file(&name, &file::parse(&made, &file)?)?,
            file,
            notes,
        })
    }
}

fn choose(mut dumps: Vec<Dump>, device: Option<&str>) -> std::result::Result<Dump, String> {
    let names = Vec::from_iter(dumps.iter().filter_map(|dump| dump.name.as_deref())).join(", ");
    let names = names.escape_debug();
    dumps.retain(|dump| device.is_none() || dump.name.as_deref() == device);
    // A page may show one device twice, once without -v.
    let is_one = dumps.iter().all(|dump| dump.name == dumps[0].name);
    dumps.sort_by_key(|dump| dump.device.text("max_qp_wr").is_none());
    match (dumps.into_iter().next(), device) {
        (Some(dump), _) if is_one => Ok(dump),
        (Some(_), _) => Err(format!(
            "it has several devices; choose one of {names} with `--profile FILE:DEVICE` or \
             `profiles import FILE --device DEVICE`"
        )),
        (None, Some(device)) => Err(format!("it has no device {device:?}, only: {names}")),
        (None, None) => Err(
            "it has neither `hca_id:` nor a limit, so it is not the output of `ibv_devinfo -v`"
                .into(),
        ),
    }
}

/// The built-in profile that knows most about what a dump does not show.
fn family(dump: &Dump) -> &'static str {
    let name = dump.name.as_deref().unwrap_or_default();
    let [vendor, part] = ["vendor_id", "vendor_part_id"].map(|key| dump.device.number(key));
    // Others sell Mellanox's parts under their own vendor id.
    let is_mellanox =
        vendor == Some(0x02c9) || name.starts_with("mlx") || name.starts_with("mthca");
    match (vendor, part.filter(|_| is_mellanox)) {
        (_, Some(23108 | 25208)) => "mthca-tavor",
        (_, Some(24204 | 25204 | 25218)) => "mthca-arbel",
        (_, Some(4099..=4112 | 25408..=26488)) => "connectx3",
        (_, Some(4113..=4122)) => "connectx5",
        (_, Some(4129..=4140)) => "connectx7",
        (_, Some(_)) => "connectx6",
        (Some(0x8086), _) => "e810",
        (Some(0x14e4), _) => "bnxt",
        (Some(0x19e5), _) if name.starts_with("hns") => "hns",
        _ if vendor == Some(0xff_ffff) || name.starts_with("rxe") => "rxe",
        _ => "default",
    }
}

struct Draft<'a> {
    dump: &'a Dump,
    base: Adapter,
    lines: Vec<String>,
    notes: Vec<String>,
    /// What the dump should show and does not.
    missing: Vec<&'static str>,
}

impl<'a> Draft<'a> {
    fn set(&mut self, key: &str, value: impl Display) {
        self.lines.push(format!("{key} = {value}"));
    }

    fn set_text(&mut self, key: &str, text: &str) {
        self.set(key, format_args!("{text:?}"));
    }

    fn write(&mut self, name: &str) {
        let (dump, base) = (self.dump, self.base.profile.name.clone());
        self.set_text("name", name);
        self.set_text("description", &format!("{name}, from ibv_devinfo"));
        self.set_text("extends", &base);
        match dump
            .device
            .text("fw_ver")
            .filter(|it| is_firmware_version(it))
        {
            Some(version) => self.set_text("fw_ver", version),
            None => self.missing.push("fw_ver"),
        }
        if dump
            .device
            .text("transport")
            .is_some_and(|it| !it.starts_with("InfiniBand"))
        {
            self.notes.push(
                "assumed the InfiniBand transport, which is the only one that softhca has".into(),
            );
        }
        if let Some(key) = &dump.torn {
            self.notes.push(format!(
                "left out {key:?}, since the dump ends in the middle of its line"
            ));
        }
        if dump
            .device
            .text("atomic_cap")
            .is_some_and(|it| it.contains("GLOB"))
        {
            self.notes
                .push("lowered atomic_cap from ATOMIC_GLOB to ATOMIC_HCA".into());
        }
        if dump.device.number("max_qp_rd_atom") == Some(0) {
            self.notes
                .push("assumed that it has RDMA READ, although max_qp_rd_atom is 0".into());
        }
        let (features, port) = (self.features(), self.port());
        self.set(
            "features",
            format_args!("{:?}", Vec::from_iter(features.iter().map(|it| it.name()))),
        );
        self.limits(&features, port);
        match port {
            Some(port) => self.link(port),
            None => self.missing.push("the port"),
        }
        if !self.missing.is_empty() {
            let missing = self.missing.join(", ");
            self.notes.push(format!(
                "assumed the values of profile {base} for what this dump lacks: {missing}"
            ));
        }
        self.notes.push(format!(
            "assumed the values of profile {base} for what no dump shows: inline data, UC, UD, resizing and quirks"
        ));
    }

    /// The first port that is active, or else the first.
    fn port(&mut self) -> Option<&'a Fields> {
        let ports = &self.dump.ports;
        let is_active = |port: &&Fields| port.text("state").is_some_and(|it| it.contains("ACTIVE"));
        let port = ports.iter().find(is_active).or(ports.first())?;
        if ports.len() > 1 {
            let number = port.number("port").unwrap_or(1);
            self.notes
                .push(format!("took port {number} as the only port"));
        }
        Some(port)
    }

    fn features(&mut self) -> Vec<Feature> {
        let device = &self.dump.device;
        let flags = device.number("device_cap_flags");
        let flag = |bits: u64| flags.map(|flags| flags & bits != 0);
        let positive = |key| device.number(key).map(|number| number > 0);
        // Only in a dump that goes on to its ports does silence mean that a feature is lacking.
        let silence = (flags.is_some() && !self.dump.ports.is_empty()).then_some(false);
        let extended = |bit: u32| {
            device
                .number("device_cap_flags_ex")
                .map(|flags| flags >> bit & 1 != 0)
        };
        // bnxt_re announces windows that no program can allocate, and hns has them unannounced.
        let base = &self.base.profile;
        let windows = |feature, bits| match base.name.as_str() {
            "bnxt" | "hns" => Some(base.has(feature)),
            _ => flag(bits),
        };
        let shown = [
            (Feature::SrqResize, flag(1 << 13)),
            (Feature::MwType1, windows(Feature::MwType1, 1 << 17)),
            (Feature::Xrc, flag(1 << 20)),
            (Feature::MwType2, windows(Feature::MwType2, 3 << 23)),
            (
                Feature::Atomics,
                device.text("atomic_cap").map(|it| !it.contains("NONE")),
            ),
            (Feature::Srq, positive("max_srq")),
            (Feature::Multicast, positive("max_mcast_grp")),
            (Feature::Flush, extended(38).or(silence)),
            (Feature::AtomicWrite, extended(40).or(silence)),
            (
                Feature::Odp,
                device.text("ODP_SUPPORT").map(|_| true).or(silence),
            ),
            (
                Feature::Timestamps,
                positive("completion timestamp_mask").or(silence),
            ),
            (
                Feature::RateLimit,
                positive("qp_rate_limit_max").or(silence),
            ),
            (Feature::DeviceMemory, positive(DEVICE_MEMORY).or(silence)),
        ];
        self.missing.extend(
            shown
                .iter()
                .any(|(_, has)| has.is_none())
                .then_some("some features"),
        );
        let has = |feature: &Feature| {
            let shown = shown
                .iter()
                .find(|(other, _)| other == feature)
                .and_then(|(_, has)| *has);
            shown.unwrap_or(self.base.profile.has(*feature))
        };
        let mut features = Vec::from_iter(Feature::ALL.iter().copied().filter(has));
        if !features.contains(&Feature::Srq) {
            features.retain(|feature| ![Feature::Xrc, Feature::SrqResize].contains(feature));
        }
        features
    }

    /// Writes a number of the dump, within what softhca can back, and returns it.
    fn limit(
        &mut self,
        key: &'static str,
        shown: Option<u64>,
        range: &RangeInclusive<u64>,
    ) -> Option<u64> {
        // Old drivers report 0 for limits that they do not keep.
        let Some(shown) = shown.filter(|number| *number > 0) else {
            self.missing.push(key);
            return None;
        };
        let kept = shown.clamp(*range.start(), *range.end());
        if kept != shown {
            let change = if kept < shown { "lowered" } else { "raised" };
            self.notes
                .push(format!("{change} {key} from {shown} to {kept}"));
        }
        self.set(key, kept);
        Some(kept)
    }

    fn limits(&mut self, features: &[Feature], port: Option<&Fields>) {
        let (device, has) = (&self.dump.device, |feature| features.contains(&feature));
        self.lines.push("\n[limits]".into());
        for (key, range) in RANGES {
            let shown = match *key {
                "max_srq" | "max_srq_wr" if !has(Feature::Srq) => continue,
                "max_mcast_grp" | "max_mcast_qp_attach" if !has(Feature::Multicast) => continue,
                "max_mw" if !has(Feature::MwType1) && !has(Feature::MwType2) => continue,
                "max_dm_size" if !has(Feature::DeviceMemory) => continue,
                "max_dm_size" => device.number(DEVICE_MEMORY).map(|size| {
                    let is_kib = device
                        .text(DEVICE_MEMORY)
                        .is_some_and(|it| it.ends_with("Kb"));
                    size.saturating_mul(if is_kib { 1024 } else { 1 })
                }),
                "max_msg_sz" => port.and_then(|port| port.number(key)),
                _ => device.number(key),
            };
            self.limit(key, shown, range);
        }
        match device.number("max_mr_size") {
            Some(size) if size >= 1 << 63 => self.set_text("max_mr_size", "any"),
            size => drop(self.limit("max_mr_size", size, &(4096..=u64::MAX))),
        }

        let inherited = self.base.profile.limits;
        let sge = self.limit("max_sge", device.number("max_sge"), &(1..=MAX_SGE));
        let sge = sge.unwrap_or(inherited.max_sge.into());
        self.limit("max_sge_rd", device.number("max_sge_rd"), &(1..=sge));
        let srq_sge = has(Feature::Srq)
            .then(|| self.limit("max_srq_sge", device.number("max_srq_sge"), &(1..=MAX_SGE)));
        let srq_sge = srq_sge.flatten().unwrap_or(0);
        let needed = (sge.max(srq_sge) * 16 + WQE_OVERHEAD).next_multiple_of(64);
        if (sge > inherited.max_sge.into() || srq_sge > inherited.max_srq_sge.into())
            && needed > self.base.profile.wqe.max_descriptor.into()
        {
            self.lines.push("\n[wqe]".into());
            self.set("max_descriptor", needed);
        }
    }

    fn link(&mut self, port: &Fields) {
        self.lines.push("\n[port]".into());
        let link_layer = match port.text("link_layer") {
            Some("Ethernet") => LinkLayer::Roce,
            Some("InfiniBand" | "IB") => LinkLayer::InfiniBand,
            // Versions from before RoCE do not say.
            _ if port.number("sm_lid").is_some_and(|lid| lid > 0) => LinkLayer::InfiniBand,
            _ => {
                self.missing.push("link_layer");
                self.base.profile.port.link_layer
            }
        };
        self.set_text("link_layer", link_layer.name());
        let mut most = self.base.profile.port.max_mtu.bytes();
        for key in ["max_mtu", "active_mtu"] {
            let mut all = Mtu::ALL.iter().map(|mtu| mtu.bytes());
            match all.find(|bytes| port.number(key) == Some((*bytes).into())) {
                Some(bytes) => {
                    most = if key == "max_mtu" {
                        bytes
                    } else {
                        bytes.min(most)
                    };
                    self.set(key, most);
                }
                None => self.missing.push(key),
            }
        }
        match port.number("active_width") {
            Some(lanes @ (1 | 2 | 4 | 8 | 12)) => self.set("width", lanes),
            _ => self.missing.push("active_width"),
        }
        let speed = port
            .text("active_speed")
            .and_then(|it| words::bit_rate(it.split('(').next()?).ok());
        let speed = speed.map(|bits| bits / 1_000_000);
        match LANE_MBPS
            .into_iter()
            .map(u64::from)
            .rfind(|mbps| Some(*mbps) <= speed)
            .zip(speed)
        {
            Some((kept, shown)) => {
                self.notes
                    .extend((kept < shown).then(|| {
                        format!("lowered the rate of a lane from {shown} to {kept} Mb/s")
                    }));
                self.set_text("lane_rate", &format!("{kept}Mb/s"));
            }
            None => self.missing.push("active_speed"),
        }
        let gids = match link_layer {
            LinkLayer::Roce => self.roce_gids(port),
            LinkLayer::InfiniBand => vec![(GidKind::LinkLocal, false)],
        };
        let names = gids
            .iter()
            .map(|(kind, is_v1)| Attributes::gid_name(*kind, *is_v1));
        self.set("gids", format_args!("{:?}", Vec::from_iter(names)));
        for (key, filled) in [("gid_tbl_len", gids.len() as u64), ("pkey_tbl_len", 1)] {
            self.limit(key, port.number(key), &(filled..=MAX_TABLE.into()));
        }
    }

    fn roce_gids(&mut self, port: &Fields) -> Vec<(GidKind, bool)> {
        let shown = port.gids().filter(|(_, gid, _)| !gid.is_unspecified());
        let shown = Vec::from_iter(shown.take(MAX_TABLE as usize - 1));
        let entry =
            |(place, (_, gid, kind)): (usize, &(usize, std::net::Ipv6Addr, Option<&str>))| {
                // Linux lists an address for v1 just before it does for v2.
                let is_repeated = shown.get(place + 1).is_some_and(|(_, next, _)| next == gid);
                let is_v1 = kind.map_or(is_repeated, |kind| kind.ends_with("v1"));
                match gid.to_ipv4_mapped() {
                    Some(_) => (GidKind::Ipv4, is_v1),
                    None if gid.is_unicast_link_local() => (GidKind::LinkLocal, is_v1),
                    None => (GidKind::Ipv6, is_v1),
                }
            };
        let mut gids = Vec::from_iter(shown.iter().enumerate().map(entry));
        if let Some((place, (index, ..))) = (0..).zip(&shown).find(|(place, it)| it.0 != *place) {
            self.notes.push(format!(
                "closed the gaps in the GID table, so that index {index} is now {place}"
            ));
        }
        if gids.is_empty() {
            self.missing.push("the GIDs");
            let inherited = (0..).zip(&self.base.profile.port.gids);
            let v1 = &self.base.details.attributes.roce_v1;
            gids.extend(inherited.map(|(index, kind)| (*kind, v1.contains(&index))));
        }
        if !gids.contains(&(GidKind::Ipv4, false)) {
            self.notes.push(format!(
                "added an IPv4 GID for RoCE v2 at index {}",
                gids.len()
            ));
            gids.push((GidKind::Ipv4, false));
        }
        gids
    }
}

/// The key of `max_dm_size`, which versions print in bytes or in KiB.
const DEVICE_MEMORY: &str = "maximum available device memory";
