//! `softhca sweep`

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use softhca_types::words;

use super::verbatim::Verbatim;
use crate::sweep::{Each, Sweep};
use crate::trials::profiles::search_each;

/// Make each verb call of a command fail in turn, and list the runs that crash, hang or claim success
///
/// The command runs once to find its calls, and then once for each with that call failing, always
/// on a private fabric. It must succeed when nothing fails. The exit status is 1 if a run is listed.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca sweep -- ./app
  softhca sweep --profile all -- ./app
  softhca sweep --verb 'reg_mr|create_qp' --each call -- ./app
  softhca sweep --errno EINVAL --timeout 3s -- sh -c './server & ./client && wait $!'")]
pub(super) struct Args {
    /// Fail the first call from each place in the program, or every call
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    each: Each,

    /// Only these verbs, as in a fault rule
    #[arg(long, value_name = "VERB|...", default_value = "any")]
    verb: String,

    /// What the calls fail with
    #[arg(long, default_value = "ENOMEM")]
    errno: String,

    /// A run that takes longer has hung
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = words::duration)]
    timeout: Duration,

    #[command(flatten)]
    files: crate::trials::results::ResultFiles,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    options: Verbatim,
}

impl Args {
    pub(super) fn run(mut self) -> Result<ExitCode> {
        let is_all = self.options.take_all_profiles();
        let Self {
            each,
            verb,
            errno,
            timeout,
            command,
            options,
            files,
        } = self;
        ensure!(
            options.parsed.capture.is_none(),
            "every run would overwrite --capture; add it to the command line that reproduces one"
        );
        let settings = options.parsed.settings()?;
        let needs_seed = settings.seed.is_none() && settings.is_random();
        let search = |profile: &[OsString], accepted: &[String]| {
            let options = [&options.words, profile].concat();
            Sweep {
                each,
                verb: &verb,
                errno: &errno,
                timeout,
                command: &command,
                options,
            }
            .run(needs_seed, accepted)
        };
        files.around(|accepted| search_each("sweep", is_all, &accepted, search))
    }
}
