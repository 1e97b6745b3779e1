//! TCP over loopback with blocking calls, as qperf measures it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use anyhow::Result;

use super::{BIG, beside, median_time, rate};

fn pair() -> Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    Ok((
        TcpStream::connect(listener.local_addr()?)?,
        listener.accept()?.0,
    ))
}

/// Half the round trip of eight bytes.
pub(super) fn latency() -> Result<f64> {
    let (mut client, mut server) = pair()?;
    let echo = move |_: &dyn Fn() -> bool| {
        let mut word = [0; 8];
        while server.read_exact(&mut word).is_ok() {
            server.write_all(&word)?;
        }
        Ok(())
    };
    let ping = move |count: u64| {
        client.write_all(&count.to_ne_bytes())?;
        Ok(client.read_exact(&mut [0; 8])?)
    };
    Ok(beside(echo, || median_time(ping))? / 2.0)
}

/// Big messages per second.
pub(super) fn message_rate() -> Result<f64> {
    let (mut client, mut server) = pair()?;
    let sink = move |_: &dyn Fn() -> bool| {
        let mut message = vec![0; BIG];
        while server.read_exact(&mut message).is_ok() {}
        Ok(())
    };
    let message = vec![1; BIG];
    beside(sink, || rate(move || Ok(client.write_all(&message)?)))
}
