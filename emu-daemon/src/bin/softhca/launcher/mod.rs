//! Runs a command on a fabric: finds or starts the daemon, injects the library, and waits.

mod environment;
mod faults;
mod guest;
mod inspect;
mod keeper;
mod report;
mod target;
mod verdict;

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, ensure};
pub(crate) use environment::{Environment, Identity, enclosing_run};
pub(crate) use faults::announce_unfired;
pub(crate) use guest::exec_as_guest;
pub(crate) use inspect::{Obstacle, built_in_verbs, injection_obstacle, locate, obstacle_in};
pub(crate) use report::ReportFile;
use serde::de::DeserializeOwned;
use softhca_control::{Connection, PROVIDER_ABI, Report, Request, RunSpec};
use softhca_types::RunId;
pub(crate) use target::{ClientSocket, Target, fabric_info};
pub(crate) use verdict::{announce_findings, announce_host_limit, announce_reasons, source_of};

use crate::config::{FabricOptions, Settings};
use softhca_daemon::log::{self, say};
use softhca_daemon::{Lifetime, Spawned, home};

/// One run. Dropping it ends a private daemon, unless descendants of the command still need it.
pub(crate) struct Launch {
    connection: Connection,
    run: RunId,
    environment: Environment,
    /// Delivers the daemon's log lines about this run.
    log: UnixStream,
    capture: Option<PathBuf>,
    private: Option<PrivateDaemon>,
}

struct PrivateDaemon {
    socket: PathBuf,
    spawned: Option<Spawned>,
    /// Whether descendants outlive the command, so that the keeper decides when the daemon ends.
    /// The lifeline is held all the same until the run has its report.
    kept: bool,
}

impl Launch {
    /// Joins or starts a fabric, and registers a run with it.
    pub(crate) fn prepare(
        target: &Target,
        options: &FabricOptions,
        identity: &Identity,
    ) -> Result<Self> {
        Self::prepare_checked(target, options, identity, RunSpec::default())
    }

    /// Like [`Self::prepare`], for a run that asks for more.
    pub(crate) fn prepare_checked(
        target: &Target,
        options: &FabricOptions,
        identity: &Identity,
        spec: RunSpec,
    ) -> Result<Self> {
        ensure!(
            !options.private || target.fabric.is_none(),
            "a fabric cannot be both --private and named by --fabric"
        );
        let settings = options.settings()?;
        let private = options.any_given() && target.fabric.is_none();
        let private = private
            .then(|| PrivateDaemon::start(&settings))
            .transpose()?;
        let (mut connection, socket) = match &private {
            Some(PrivateDaemon { socket, .. }) => {
                (Connection::connect_running(socket)?, socket.clone())
            }
            None => (target.connect_or_start(&settings)?, target.socket()?),
        };
        let fabric = fabric_info(&mut connection)?;
        fabric.abi.negotiate(PROVIDER_ABI)?;
        settings.check_against(&fabric).with_context(|| {
            format!(
                "the options conflict with the running fabric {:?}",
                target.name()
            )
        })?;
        if settings.seed.is_none() && settings.is_random() {
            say(format_args!(
                "repeat this run with --seed {}",
                fabric.config.seed
            ));
        }

        let (log, daemons_end) = UnixStream::pair()?;
        log.set_nonblocking(true)?;
        let request = Request::StartRun(RunSpec {
            parent: environment::enclosing_run(&socket),
            log: Some(log::own_level().to_string()),
            ..spec
        });
        let started = connection.call_with(&request, &[daemons_end.as_fd()]);
        let (run, _) = started.map_err(target::explain)?;
        let mut launch = Self {
            environment: Environment::new(&socket, &fabric.config, identity, Some(run))?,
            connection,
            run,
            log,
            capture: None,
            private,
        };
        launch.arm(&settings)?;
        Ok(launch)
    }

    /// The socket of the daemon that was started for this run.
    pub(crate) fn private_socket(&self) -> Result<PathBuf> {
        let private = self.private.as_ref().context("the fabric is not private")?;
        Ok(private.socket.clone())
    }

    /// A program and its arguments, with the environment of this run.
    pub(crate) fn command(&self, words: &[impl AsRef<OsStr>]) -> Command {
        self.environment.command(words)
    }

    /// Runs a command to its end, passing signals on. This process must have one thread.
    pub(crate) fn execute(&mut self, command: Command) -> Result<ExitStatus> {
        let spawned = self
            .private
            .as_ref()
            .and_then(|private| private.spawned.as_ref());
        let lifeline = spawned.map(|spawned| spawned.lifeline.as_fd());
        let held = Vec::from_iter(lifeline.into_iter().chain([self.connection.as_fd()]));
        let ending = keeper::supervise(command, &held, &self.log)?;
        if let Some(private) = &mut self.private {
            private.kept |= ending.survivors;
        }
        self.end_capture();
        Ok(ending.status)
    }

    /// Asks the daemon, on the run's own connection.
    pub(crate) fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let answer = self.connection.call(request).map_err(target::explain);
        keeper::copy_log(&self.log);
        answer
    }

    /// What the run's processes have done so far.
    pub(crate) fn report(&mut self) -> Result<Report> {
        self.call(&Request::Report { run: self.run })
    }

    /// Ends the run, and returns the command's status as a shell would give it.
    pub(crate) fn finish(self, status: ExitStatus) -> ExitCode {
        drop(self);
        let Some(number) = status.signal() else {
            return ExitCode::from(status.code().unwrap_or_default().to_le_bytes()[0]);
        };
        match number {
            libc::SIGINT => keeper::die_of_interrupt(),
            libc::SIGPIPE => {}
            _ => say(format_args!("the command ended with {status}")),
        }
        ExitCode::from(128 | number.to_le_bytes()[0])
    }
}

impl PrivateDaemon {
    fn start(settings: &Settings) -> Result<Self> {
        let socket = home::private_socket()?;
        let spec = settings.spec(socket.clone(), Lifetime::WithStarter, &[])?;
        let spawned = softhca_daemon::spawn(&spec)?;
        Ok(Self {
            socket,
            spawned,
            kept: false,
        })
    }
}

impl Drop for PrivateDaemon {
    fn drop(&mut self) {
        if let Some(Spawned {
            mut process,
            lifeline,
        }) = self.spawned.take().filter(|_| !self.kept)
        {
            let _ = rustix::net::shutdown(&lifeline, rustix::net::Shutdown::Write);
            // The daemon's end of the lifeline closes when it exits.
            let _ = target::limit_waiting(&lifeline);
            let _ = rustix::io::read(&lifeline, &mut [0]);
            let _ = process.kill();
            let _ = process.wait();
            // A daemon that was killed has not tidied up.
            home::remove(&self.socket);
        }
    }
}
