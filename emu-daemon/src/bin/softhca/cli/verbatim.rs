//! Fabric options that a command passes on to its runs.

use std::ffi::{OsStr, OsString};

use clap::parser::ValueSource;
use clap::{ArgMatches, Args as _, FromArgMatches};

use crate::config::FabricOptions;

/// The fabric options together with the words that gave them, to be passed on to `softhca run`.
pub(super) struct Verbatim {
    pub(super) parsed: FabricOptions,
    pub(super) words: Vec<OsString>,
}

impl Verbatim {
    /// Takes an option and its value out of the words.
    pub(super) fn remove(&mut self, option: &str) {
        if let Some(at) = self.words.iter().position(|word| word == option) {
            self.words.drain(at..at + 2);
        }
    }

    /// Takes `--profile all` out, and returns whether it was there.
    pub(super) fn take_all_profiles(&mut self) -> bool {
        let all = self
            .parsed
            .profile
            .take_if(|name| name.eq_ignore_ascii_case("all"));
        all.inspect(|_| self.remove("--profile")).is_some()
    }
}

impl FromArgMatches for Verbatim {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut words = Vec::new();
        for option in FabricOptions::augment_args(clap::Command::default()).get_arguments() {
            let id = option.get_id().as_str();
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                let name = OsString::from(format!("--{}", option.get_long().unwrap_or(id)));
                for value in matches.get_raw(id).into_iter().flatten() {
                    match option.is_require_equals_set() {
                        true => words.push([&name, value].join(OsStr::new("="))),
                        false => {
                            words.push(name.clone());
                            words.extend(option.get_action().takes_values().then(|| value.into()));
                        }
                    }
                }
            }
        }
        Ok(Self {
            parsed: FabricOptions::from_arg_matches(matches)?,
            words,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

impl clap::Args for Verbatim {
    fn augment_args(command: clap::Command) -> clap::Command {
        FabricOptions::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        FabricOptions::augment_args_for_update(command)
    }
}
