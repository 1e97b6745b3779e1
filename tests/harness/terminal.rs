//! A command on a pseudo-terminal, as its session's leader.

use std::fs::File;
use std::io::Write;
use std::process::{Child, Command};

use super::Sandbox;
use super::process::Transcript;

pub(crate) struct Terminal {
    child: Child,
    keyboard: File,
    screen: Transcript,
    /// How much of the screen earlier expectations have consumed.
    seen: usize,
}

impl Terminal {
    pub(crate) fn open(sandbox: &Sandbox, line: &str) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        // Copies are closed on exec, which the originals are not.
        let [keyboard, tty] =
            [pty.master, pty.slave].map(|end| File::from(end.try_clone().unwrap()));
        let mut command: Command = sandbox.command(&format!("setsid --ctty {line}"));
        let end = || tty.try_clone().unwrap();
        command
            .env("TERM", "dumb")
            .stdin(end())
            .stdout(end())
            .stderr(end());
        Self {
            child: command.spawn().unwrap(),
            screen: Transcript::of(keyboard.try_clone().unwrap()),
            keyboard,
            seen: 0,
        }
    }

    pub(crate) fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text` to appear after what was last expected, and returns what came between.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> String {
        let screen = self
            .screen
            .until(|screen| screen[self.seen..].contains(text));
        let Some((before, _)) = screen[self.seen..].split_once(text) else {
            panic!("no {text:?} after byte {} of:\n{screen}", self.seen);
        };
        self.seen += before.len() + text.len();
        before.to_owned()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
