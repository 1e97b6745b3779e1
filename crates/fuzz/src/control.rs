//! A stream on the control socket: cut into lines, parsed as each kind of message, and carried out.

use std::fmt::Debug;
use std::io::Write;
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;
use softhca_control::{LineReader, Request, Verb, encode};
use softhca_types::cm::{Call, PortSpace};

use crate::Target;
use crate::cm_net::{A, B, Net, SERVER};
use crate::mad::assert_nothing_lingers;
use crate::stranger::Stranger;

/// No byte is lost or moved to another line, a message encodes to itself, and a client's verbs
/// neither touch another's objects nor outlive it.
pub const CONTROL: Target = Target { check, seeds };

fn check(input: &[u8]) -> bool {
    let (mut stranger, mut net, mut succeeded) = (None, None, false);
    for line in lines(input) {
        succeeded |= parse::<Request>(&line).is_some();
        if let Some(verb) = parse::<Verb>(&line) {
            succeeded |= stranger
                .get_or_insert_with(Stranger::new)
                .call(verb)
                .is_ok();
        }
        if let Some(call) = parse::<Call>(&line) {
            let net = net.get_or_insert_with(listening);
            let answer = net
                .try_call(A, call.clone())
                .or_else(|_| net.try_call(B, call));
            succeeded |= answer.inspect(assert_survives_the_socket).is_ok();
        }
    }
    stranger.into_iter().for_each(Stranger::leave);
    net.into_iter().for_each(assert_nothing_lingers);
    succeeded
}

fn listening() -> Net {
    let mut net = Net::new();
    net.listen(B, PortSpace::Tcp, SERVER, 2);
    net
}

/// Sends the input through a socket, in pieces whose size depends on its length.
fn lines(input: &[u8]) -> Vec<Vec<u8>> {
    let (mut near, far) = UnixStream::pair().unwrap();
    let (mut reader, mut lines) = (LineReader::default(), Vec::new());
    for piece in input.chunks((input.len() / (1 + input.len() % 7)).clamp(1, 4096)) {
        near.write_all(piece).unwrap();
        reader.receive(&far).unwrap();
        lines.extend(std::iter::from_fn(|| reader.next_line()).map(|line| line.text));
    }
    let mut expected = Vec::from_iter(input.split_inclusive(|byte| *byte == b'\n'));
    let unfinished = expected.pop_if(|last| !last.ends_with(b"\n"));
    assert_eq!(lines, expected);
    assert_eq!(reader.buffered(), unfinished.map_or(0, <[u8]>::len));
    lines
}

fn parse<T: Serialize + DeserializeOwned + PartialEq + Debug>(line: &[u8]) -> Option<T> {
    serde_json::from_slice(line)
        .ok()
        .inspect(assert_survives_the_socket)
}

pub(crate) fn assert_survives_the_socket<T>(message: &T)
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    let line = encode(message).unwrap();
    assert_eq!(
        line.iter().position(|byte| *byte == b'\n'),
        Some(line.len() - 1)
    );
    assert_eq!(serde_json::from_slice::<T>(&line).unwrap(), *message);
}

/// Each paragraph of the file is one client's stream.
fn seeds() -> Vec<Vec<u8>> {
    let streams = include_str!("control.txt").trim_end().split("\n\n");
    streams.map(|stream| format!("{stream}\n").into()).collect()
}

#[test]
fn every_line_of_the_seeds_is_understood() {
    for seed in seeds() {
        let (mut stranger, mut net) = (Stranger::new(), listening());
        for line in lines(&seed) {
            let result = match (parse::<Verb>(&line), parse::<Call>(&line)) {
                (Some(verb), _) => stranger.call(verb),
                (_, Some(call)) => net
                    .try_call(A, call.clone())
                    .or_else(|_| net.try_call(B, call))
                    .map(drop),
                _ => parse::<Request>(&line)
                    .map(drop)
                    .ok_or(softhca_types::refusal!(EINVAL, "unknown")),
            };
            assert_eq!(result, Ok(()), "{}", String::from_utf8_lossy(&line));
        }
    }
}
