//! `softhca top`, on a terminal.

use rustix::process::Signal;

use crate::harness::{Fabric, Terminal, free_port};

/// The words of the first line that has `text`.
fn row<'a>(screen: &'a str, text: &str) -> Vec<&'a str> {
    let line = screen.lines().find(|line| line.contains(text));
    Vec::from_iter(line.unwrap_or_default().split_whitespace())
}

/// Says afterwards how top ended, and whether the terminal echoes again.
fn top(fabric: &Fabric) -> Terminal {
    let script = "softhca top --interval 100ms; echo status $?; stty -a | grep -o '.echo '";
    Terminal::open(fabric, &format!("sh -c \"{script}; read end\""))
}

#[test]
fn it_follows_traffic_and_faults() {
    let fabric = Fabric::new("");
    let mut terminal = top(&fabric);
    terminal.shows(|screen| row(screen, "softhca0").contains(&"ACTIVE"));

    fabric
        .execute("softhca fault add drop,p=0.02,name=lossy")
        .success();
    let port = free_port();
    let program = format!("ibv_rc_pingpong -g 0 -e -r 40 -n 100000000 -p {port}");
    let mut server = fabric.start(&format!("--label 'ser\x1b[2Jver' -- {program}"));
    server.wait_for_port(port);
    let _client = fabric.start(&format!("-- {program} 127.0.0.1"));
    let is_count = |word: &&str| word.starts_with(|c: char| ('1'..='9').contains(&c));
    let screen = terminal.shows(|screen| match &row(screen, "→")[..] {
        [
            "RC",
            _,
            "→",
            _,
            "127.0.0.1",
            "RTS",
            sent,
            received,
            packets,
            _,
            _,
            _,
            repeats,
            ..,
        ] => {
            [sent, received, packets, repeats].into_iter().all(is_count)
                && row(screen, "lossy").get(3).is_some_and(is_count)
                && screen.contains("ibv_rc_pingpong -g 0")
        }
        _ => false,
    });
    assert!(screen.contains(r"ser\u{1b}[2Jver"), "{screen}");

    // With such counts, two lines of the QP's description wrap.
    terminal.press("jj");
    terminal.shows(|screen| row(screen, "posted").get(4).is_some_and(|it| it.len() > 4));
    terminal.press(" ");
    terminal.shows(|screen| screen.contains("PAUSED") && screen.contains("expects PSN"));
    terminal.press("q");
    terminal.expect("status 0");
    terminal.expect(" echo ");
}

#[test]
fn it_gives_the_terminal_back_when_the_daemon_ends() {
    let fabric = Fabric::new("");
    let mut terminal = top(&fabric);
    terminal.shows(|screen| screen.contains("softhca0"));
    fabric.daemon.signal(Signal::TERM);
    terminal.expect("the daemon has ended");
    terminal.expect("status 125");
    terminal.expect(" echo ");
}

#[test]
fn without_a_terminal_it_points_to_status() {
    let outcome = Fabric::new("").execute("softhca top");
    outcome.exits_with(125).says("`softhca status`");
}
