//! `softhca profiles`

use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use softhca_types::{Adapter, Attributes, Import, Profile, RateSteps};

use crate::config::load_profile;
use softhca_daemon::log::say;

/// List the built-in device profiles, show all values of one, or import an adapter
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true,
    after_help = "\
Examples:
  softhca profiles
  softhca profiles e810 > mine.toml    a file to start from
  softhca profiles mine.toml           check a file, and see what it inherits
  ibv_devinfo -v | softhca profiles import - > mine.toml"
)]
pub(super) struct Args {
    /// A built-in profile, a TOML file, or a file with the output of `ibv_devinfo -v`
    name: Option<String>,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a profile with the limits in the output of `ibv_devinfo -v`
    #[command(after_help = "\
Examples:
  softhca profiles import devinfo.txt --device mlx5_1 > mine.toml")]
    Import {
        /// The file with that output, or - for standard input
        file: PathBuf,

        /// The device to take, if there are several
        #[arg(long, value_name = "NAME")]
        device: Option<String>,
    },
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let mut out = io::stdout().lock();
        match (self.command, self.name) {
            (Some(Command::Import { file, device }), _) => {
                let import = match file == Path::new("-") {
                    true => Import::new("standard input", &standard_input()?, device.as_deref())?,
                    false => Import::read(&file, device.as_deref())?,
                };
                // At a terminal the file's own comments say it.
                if !out.is_terminal() {
                    import.notes.iter().for_each(say);
                }
                out.write_all(import.file.as_bytes())?;
            }
            (None, Some(name)) => show(&mut out, &load_profile(&name, Path::new(""))?)?,
            (None, None) => {
                for (name, _) in Profile::BUILT_IN {
                    writeln!(
                        out,
                        "{name:<13}{}",
                        Adapter::builtin(name)?.profile.description
                    )?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn standard_input() -> Result<String> {
    let text = io::read_to_string(io::stdin().take(Import::MAX_BYTES + 1));
    let text = text.context("cannot read standard input")?;
    ensure!(
        text.len() as u64 <= Import::MAX_BYTES,
        "standard input is larger than {} KiB",
        Import::MAX_BYTES >> 10
    );
    Ok(text)
}

/// Writes a file that reads back as the same profile.
fn show(out: &mut impl Write, adapter: &Adapter) -> Result<()> {
    let profile = &adapter.profile;
    let mut file = toml::Table::try_from(adapter)?;
    let attributes = &adapter.details.attributes;
    file.retain(|key, _| !["name", "attributes"].contains(&key));
    file.extend((attributes.fw_ver.clone()).map(|version| ("fw_ver".into(), version.into())));
    if let Some(limits) = file["limits"].as_table_mut() {
        let size = attributes
            .max_mr_size
            .map_or("any".into(), |size| size.cast_signed().into());
        limits.insert("max_mr_size".into(), size);
    }
    if let Some(errno) = profile.wqe.inline_errno.name() {
        file["wqe"]["inline_errno"] = errno.into();
    }
    let rate = |mbps: &u32| format!("{}Gb/s", f64::from(*mbps) / 1e3);
    if let Some(port) = file["port"].as_table_mut() {
        port.retain(|key, _| !["lane_mbps", "rate_steps"].contains(&key));
        port["max_mtu"] = profile.port.max_mtu.bytes().into();
        port.insert("lane_rate".into(), rate(&profile.port.lane_mbps).into());
        let gids = (0..).zip(&profile.port.gids);
        let gids = gids
            .map(|(index, kind)| Attributes::gid_name(*kind, attributes.roce_v1.contains(&index)));
        port["gids"] = Vec::from_iter(gids).into();
        let pkeys = attributes.pkeys.iter().map(|pkey| format!("{pkey:#06x}"));
        port.insert("pkeys".into(), Vec::from_iter(pkeys).into());
        port.insert("pkey_tbl_len".into(), attributes.pkey_tbl_len.into());
        port.extend((attributes.active_mtu).map(|mtu| ("active_mtu".into(), mtu.bytes().into())));
        let (key, steps) = match &profile.port.rate_steps {
            RateSteps::Any => ("rate_steps", "any".into()),
            RateSteps::Fixed(steps) => {
                ("rate_steps", Vec::from_iter(steps.iter().map(rate)).into())
            }
            RateSteps::Divisors(divisors) => ("rate_divisors", divisors.clone().into()),
        };
        port.insert(key.into(), steps);
    }
    Ok(write!(out, "{file}")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shown_profile_reads_back() {
        for (name, _) in Profile::BUILT_IN {
            let (profile, mut text) = (Adapter::builtin(name).unwrap(), Vec::new());
            show(&mut text, &profile).unwrap();
            let file = softhca_types::file::parse(name, str::from_utf8(&text).unwrap()).unwrap();
            assert_eq!(Adapter::from_file(name, &file), Ok(profile));
        }
    }
}
