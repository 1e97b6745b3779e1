//! `softhca env`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::launcher::{Environment, Identity, Target};

/// Print the environment that gives programs softhca's devices without `softhca run`
///
/// With it set, the first program that looks for a device starts the daemon. Under `softhca run`
/// it prints that run's environment, to carry it through sudo or `env -i`.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  eval "$(softhca env)"                           for this shell
  softhca env --format dotenv >> "$GITHUB_ENV"    for the later steps of a job
  softhca env --format dotenv > .env              for an editor's debugger"#)]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    identity: Identity,

    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// Commands for a POSIX shell
    #[default]
    Shell,
    /// NAME=value lines without quotes
    Dotenv,
    /// One object
    Json,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let environment = Environment::standalone(&self.target, &self.identity)?;
        let (mut values, mut text) = (BTreeMap::new(), String::new());
        for (name, value) in environment.iter() {
            let Some(value) = value else {
                if std::env::var_os(name).is_some() && matches!(self.format, Format::Shell) {
                    text += &format!("unset {name}\n");
                }
                continue;
            };
            values.insert(
                name,
                value
                    .to_str()
                    .with_context(|| format!("{name} is not UTF-8"))?,
            );
        }
        for (name, value) in &values {
            match self.format {
                Format::Shell => text += &format!("export {name}={}\n", shlex::try_quote(value)?),
                Format::Dotenv => {
                    ensure!(
                        !value.contains(['\n', '\r']),
                        "dotenv cannot hold the line break in {name}"
                    );
                    text += &format!("{name}={value}\n");
                }
                Format::Json => {}
            }
        }
        if let Format::Json = self.format {
            text = serde_json::to_string_pretty(&values)? + "\n";
        }
        io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
