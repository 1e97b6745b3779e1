//! Fabrics for pairs of programs, and for verbs calls made by a test itself.

use std::env;
use std::ops::Deref;
use std::os::unix::net::UnixStream;

use softhca_control::Connection;

use super::{Outcome, Process, Sandbox, free_port};

/// The options that choose each wire.
pub(crate) const WIRES: [&str; 2] = ["--wire auto", "--wire udp"];

/// A sandbox with a daemon, which `softhca` joins unless it is given fabric options.
pub(crate) struct Fabric {
    pub(crate) daemon: Process,
    sandbox: Sandbox,
}

impl Fabric {
    /// Starts `softhca daemon OPTIONS`.
    #[track_caller]
    pub(crate) fn new(options: &str) -> Self {
        Self::with_daemon(Sandbox::new(), &format!("softhca daemon {options}"))
    }

    /// Starts a daemon by a whole command line.
    #[track_caller]
    pub(crate) fn with_daemon(mut sandbox: Sandbox, command: &str) -> Self {
        let daemon = sandbox.spawn(command);
        sandbox.socket = Some(daemon.wait_for("SOFTHCA_SOCKET="));
        Self { daemon, sandbox }
    }

    pub(crate) fn socket(&self) -> &str {
        self.sandbox.socket.as_deref().unwrap()
    }

    /// A connection in the admin protocol, as the user who runs the tests.
    pub(crate) fn connect(&self) -> Connection {
        UnixStream::connect(self.socket()).unwrap().into()
    }
}

impl Sandbox {
    /// Runs `program` as a server and then, with `host` added, as its client. They meet on the TCP
    /// port that `{port}` stands for, and both must succeed.
    #[track_caller]
    pub(crate) fn pair(&self, program: &str, host: &str) -> [Outcome; 2] {
        self.serve(
            &format!("-- {program}"),
            self,
            &format!("-- {program} {host}"),
        )
    }

    /// Like [`Self::pair`], given all arguments of `softhca run` and the client's place.
    #[track_caller]
    pub(crate) fn serve(&self, server: &str, place: &Sandbox, client: &str) -> [Outcome; 2] {
        let port = free_port();
        let with_port = |arguments: &str| arguments.replace("{port}", &port.to_string());
        let mut server = self.start(&with_port(server));
        server.wait_for_port(port);
        let client = place.run(&with_port(client)).success();
        [server.finish().success(), client]
    }

    /// Like [`Self::serve`], for programs that meet through the connection manager.
    #[track_caller]
    pub(crate) fn serve_cm(&self, server: &str, client: &str) -> [Outcome; 2] {
        let server = self.start_listener(server);
        let client = self.run(client).success();
        [server.finish().success(), client]
    }
}

impl Deref for Fabric {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// Runs the calling test again under `softhca run --private OPTIONS`, where it calls `body`.
/// A test calls this or [`on_both_wires`] once, before anything else.
#[track_caller]
pub(crate) fn in_fabric(options: &str, body: impl FnOnce()) -> Outcome {
    let [outcome] = rerun([options.to_owned()], body);
    outcome
}

/// Like [`in_fabric`], once for each of [`WIRES`].
#[track_caller]
pub(crate) fn on_both_wires(options: &str, body: impl FnOnce()) -> [Outcome; 2] {
    rerun(WIRES.map(|wire| format!("{wire} {options}")), body)
}

#[track_caller]
fn rerun<const N: usize>(fabrics: [String; N], body: impl FnOnce()) -> [Outcome; N] {
    const DONE: &str = "the body of the test has passed";
    let asked = fabrics.join(";");
    if let Ok(first) = env::var("SOFTHCA_TEST_FABRICS") {
        assert_eq!(first, asked, "a test can be run again only once");
        body();
        println!("{DONE}");
        std::process::exit(0);
    }
    let sandbox = Sandbox::new();
    let tests = sandbox.stage(&env::current_exe().unwrap());
    let thread = std::thread::current();
    let (tests, test) = (tests.display(), thread.name().unwrap());
    let variable = format!("SOFTHCA_TEST_FABRICS={asked}");
    let variable = shlex::try_quote(&variable).unwrap();
    let command = format!("env {variable} {tests} --exact {test} --nocapture");
    fabrics.map(|options| {
        sandbox
            .run(&format!("--private {options} -- {command}"))
            .success()
            .says(DONE)
    })
}
