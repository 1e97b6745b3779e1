//! A fabric that lasts as long as a value.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use serde::de::DeserializeOwned;
use softhca_control::{PortChange, Report, Request};
use softhca_provider::{Counters, Endpoint, Refusal, RunId};

use crate::{Fault, softhca, started};

/// What `softhca run` exits with when a rule never fired.
const NEVER_FIRED: i32 = 3;

/// A private fabric. It ends when this is dropped, or when the process dies.
#[derive(Debug)]
pub struct Fabric {
    endpoint: Endpoint,
    /// A `softhca run` whose command waits for a line. `None` if the fabric is another process's.
    holder: Option<Child>,
}

impl Fabric {
    /// Starts a fabric with options of `softhca run`, such as `["--nodes", "2"]`.
    #[track_caller]
    pub fn start(options: &[&str]) -> Self {
        let script = r#"printf '%s %s\n' "$SOFTHCA_RUN" "$SOFTHCA_SOCKET"; read -r line"#;
        let mut run = softhca();
        run.args(["run", "--private"])
            .args(options)
            .args(["--", "/bin/sh", "-c", script]);
        let mut holder = started(run.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn());

        let line = holder
            .stdout
            .take()
            .and_then(|out| BufReader::new(out).lines().next()?.ok());
        let Some((run, socket)) = line.as_ref().and_then(|line| line.split_once(' ')) else {
            panic!(
                "softhca {options:?} did not start, and says why above: {:?}",
                holder.wait()
            );
        };
        let endpoint = Endpoint {
            run: run.parse().ok().map(RunId),
            ..Endpoint::new(socket)
        };
        Self {
            endpoint,
            holder: Some(holder),
        }
    }

    /// The fabric that this process was started in.
    #[track_caller]
    pub fn current() -> Self {
        Self {
            endpoint: granted(Endpoint::from_env()),
            holder: None,
        }
    }

    /// Opens devices through the provider. Its `node` and `label` can be changed.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint.clone()
    }

    /// A command whose libibverbs sees this fabric.
    #[track_caller]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_as(&[], program)
    }

    /// Like [`Self::command`], with `--node NAME` or `--label NAME`.
    #[track_caller]
    pub fn command_as(&self, identity: &[&str], program: impl AsRef<OsStr>) -> Command {
        let mut env = softhca();
        env.args(["env", "--format", "json"]).args(identity);
        env.env("SOFTHCA_SOCKET", &self.endpoint.socket)
            .env_remove("SOFTHCA_START");
        env.envs(
            self.endpoint
                .run
                .map(|run| ("SOFTHCA_RUN", run.to_string())),
        );
        let output = started(env.output());
        let Ok(variables) = serde_json::from_slice::<BTreeMap<String, String>>(&output.stdout)
        else {
            panic!("{}", String::from_utf8_lossy(&output.stderr));
        };
        let mut command = Command::new(program);
        command.env_remove("SOFTHCA_START").envs(variables);
        command
    }

    /// Puts a rule in force until the guard is dropped.
    #[track_caller]
    pub fn fault(&self, rule: &str) -> Fault<'_> {
        Fault::add(self, rule)
    }

    /// Takes a device's port down, or brings it up.
    #[track_caller]
    pub fn set_port(&self, device: &str, up: bool) {
        let change = PortChange {
            device: device.to_owned(),
            node: None,
            up,
            renumber_gids: false,
        };
        granted(self.call(&Request::Port(change)))
    }

    /// The traffic so far.
    #[track_caller]
    pub fn counters(&self) -> Counters {
        let run = self
            .endpoint
            .run
            .expect("counters are kept for the processes of a `softhca run`");
        granted(self.call::<Report>(&Request::Report { run })).counters
    }

    /// Each request has a connection of its own, so that a wait holds up no other thread.
    pub(crate) fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Refusal> {
        Ok(self.endpoint.connect()?.call(request)?)
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        let Some(holder) = &mut self.holder else {
            return;
        };
        // Without its line the command fails, and `run` then passes no judgement on the rules.
        if let Some(stdin) = holder.stdin.as_mut().filter(|_| !std::thread::panicking()) {
            _ = stdin.write_all(b"\n");
        }
        let code = holder.wait().ok().and_then(|status| status.code());
        assert!(code != Some(NEVER_FIRED), "a fault rule never fired");
    }
}

#[track_caller]
pub(crate) fn granted<T>(answer: Result<T, impl std::fmt::Display>) -> T {
    match answer {
        Ok(value) => value,
        Err(error) => panic!("softhca: {error}"),
    }
}
