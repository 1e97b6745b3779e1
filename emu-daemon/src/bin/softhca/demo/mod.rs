//! Two processes that show the device at work, using the provider as any Rust program would.

mod channel;

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use softhca_provider::{Counters, Endpoint, QpType};

use self::channel::Channel;

const TRANSPORTS: [QpType; 3] = [QpType::Rc, QpType::Uc, QpType::Ud];

const PINGS: u64 = 2000;
const PING_BYTES: usize = 64;
const BURSTS: u64 = 16;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Role {
    /// Starts the server, measures and prints.
    Client,
    /// Answers, and checks what it receives.
    Server,
}

pub(crate) fn play(role: Role) -> Result<()> {
    match role {
        Role::Client => client(),
        Role::Server => server(),
    }
}

pub(crate) fn summarise(counters: &Counters) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "\nEvery byte arrived intact: {} MiB in {} RoCEv2 packets over UDP, {} of them sent again.",
        counters.bytes_sent >> 20,
        counters.udp_packets_sent,
        counters.retransmits
    )
}

/// Connects a channel to the other process, telling it our QP number and reading its own.
fn meet(qp_type: QpType, to: &mut impl Write, from: &mut impl BufRead) -> Result<Channel> {
    let context = Endpoint::from_env()?.open_first()?;
    Channel::connect(&context, qp_type, |own| {
        writeln!(to, "{own}")?;
        Ok(read_line(from)?.parse()?)
    })
}

fn read_line(from: &mut impl BufRead) -> Result<String> {
    Ok(from
        .lines()
        .next()
        .context("the other process has ended")??)
}

fn client() -> Result<()> {
    let mut server = Command::new(env::current_exe()?)
        .args(["demo", "--role=server"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let pipes = server
        .stdin
        .take()
        .zip(server.stdout.take().map(BufReader::new));
    let (mut to, mut from) = pipes.context("the server has no pipes")?;

    let mut out = io::stdout();
    let (own, other) = (std::process::id(), server.id());
    writeln!(
        out,
        "Process {own} sends to process {other} through an emulated adapter.\n"
    )?;
    writeln!(
        out,
        "transport   one-way latency ({PING_BYTES} B)   bandwidth"
    )?;
    for qp_type in TRANSPORTS {
        let channel = meet(qp_type, &mut to, &mut from)?;
        read_line(&mut from)?;
        let micros = latency(&channel)?.as_secs_f64() * 1e6;
        let (gbps, kib) = (
            bandwidth(&channel)? * 8.0 / 1e9,
            channel.message_bytes >> 10,
        );
        writeln!(
            out,
            "{qp_type:<9}   {micros:>19.1} µs   {gbps:.1} Gb/s in messages of {kib} KiB"
        )?;
    }
    drop(to);
    ensure!(server.wait()?.success(), "the server failed");
    Ok(())
}

/// Half of the median round trip.
fn latency(channel: &Channel) -> Result<Duration> {
    let mut trips = Vec::new();
    for ping in 0..PINGS {
        channel.fill(ping, 1, PING_BYTES);
        channel.expect(1)?;
        let start = Instant::now();
        channel.send(1, PING_BYTES)?;
        channel.receive(1)?;
        trips.push(start.elapsed());
        channel.verify(!ping, 1, PING_BYTES)?;
    }
    trips.sort_unstable();
    Ok(trips[trips.len() / 2] / 2)
}

/// Bytes per second, from the first send of each burst until the server says that it has all.
fn bandwidth(channel: &Channel) -> Result<f64> {
    let (count, bytes) = (channel.burst, channel.message_bytes);
    let mut sending = Duration::ZERO;
    for burst in 0..BURSTS {
        channel.fill(burst, count, bytes);
        channel.expect(2)?;
        let start = Instant::now();
        channel.send(count, bytes)?;
        channel.receive(1)?;
        sending += start.elapsed();
        // The server has compared the data and is ready again.
        channel.receive(1)?;
    }
    Ok(BURSTS as f64 * (count * bytes) as f64 / sending.as_secs_f64())
}

fn server() -> Result<()> {
    let (mut to, mut from) = (io::stdout(), io::stdin().lock());
    for qp_type in TRANSPORTS {
        let channel = meet(qp_type, &mut to, &mut from)?;
        let (count, bytes) = (channel.burst, channel.message_bytes);
        // UC and UD lose a message that finds no receive, so each answer comes after the post.
        channel.expect(1)?;
        writeln!(to, "ready")?;
        for ping in 0..PINGS {
            channel.fill(!ping, 1, PING_BYTES);
            channel.receive(1)?;
            channel.verify(ping, 1, PING_BYTES)?;
            channel.expect(if ping + 1 < PINGS { 1 } else { count })?;
            channel.send(1, PING_BYTES)?;
        }
        for burst in 0..BURSTS {
            channel.receive(count)?;
            channel.send(1, 0)?;
            channel.verify(burst, count, bytes)?;
            channel.expect(count)?;
            channel.send(1, 0)?;
        }
    }
    Ok(())
}
