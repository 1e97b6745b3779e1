//! `softhca man`

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};

/// Write a man page for each subcommand
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  softhca man ~/.local/share/man/man1 && man softhca-run")]
pub(super) struct Args {
    /// Where the pages go; it is created if need be
    directory: PathBuf,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let mut top = super::Cli::command().disable_help_subcommand(true);
        top.build();
        let mut commands = vec![top];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().cloned());
            let (name, page) = render(command)?;
            let path = self.directory.join(name);
            fs::create_dir_all(&self.directory)
                .and_then(|()| fs::write(&path, page))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A page's file name and text.
fn render(command: Command) -> Result<(String, Vec<u8>)> {
    // The generator would fill the examples' columns into a paragraph.
    let examples = command.get_after_help().map(ToString::to_string);
    let man = clap_mangen::Man::new(command.after_help(None))
        .source(concat!("softhca ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    if let Some(examples) = examples {
        page.extend(b".SH EXAMPLES\n.nf\n");
        for line in examples.lines().filter(|line| !line.starts_with("Example")) {
            let line = line.replace('\\', r"\e").replace('-', r"\-");
            page.extend(format!("\\&{line}\n").bytes());
        }
        page.extend(b".fi\n");
    }
    Ok((man.get_filename(), page))
}
