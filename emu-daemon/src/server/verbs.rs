//! A connection that belongs to a context.

use std::os::fd::OwnedFd;

use softhca_control::Hello;
use softhca_types::{ClientId, Refusal, refusal};
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::connection::Connection;
use crate::plane::{Peer, Plane};

/// Returns when the connection has closed and no child can use the context any more.
pub(super) async fn serve(connection: Connection, plane: &Plane, client: ClientId) {
    let context = plane.call(move |fabric| fabric.context_of(client)).await;
    if let Some((socket, reader)) = connection.into_parts() {
        let (ended, end) = oneshot::channel();
        plane.post(move |fabric| fabric.serve_verbs(client, socket, reader, ended));
        let _ = end.await;
    }
    plane.post(move |fabric| fabric.disconnect(client));
    while let Some(pipe) = plane.call(move |fabric| fabric.reap(context?)).await {
        let Ok(pipe) = pipe::Sender::from_owned_fd_unchecked(pipe) else {
            break;
        };
        if pipe.ready(Interest::ERROR).await.is_err() {
            break;
        }
    }
}

/// Opens `device`, or without one joins an inherited context. It answers unless it refuses.
pub(super) async fn admit(
    connection: &mut Connection,
    plane: &Plane,
    hello: Hello,
    device: Option<String>,
    fds: Vec<OwnedFd>,
) -> Result<ClientId, Refusal> {
    softhca_control::ABI.negotiate(hello.abi)?;
    let mut fds = fds.into_iter();
    let mut next = |what: &str| {
        fds.next()
            .ok_or_else(|| refusal!(EBADF, "the request does not carry {what}"))
    };
    let peer = Peer {
        pid: connection.pid(),
        hello,
        memory: next("/proc/self/mem")?,
    };
    if let Some(device) = device {
        let (client, opened, fds) = plane.call(move |fabric| fabric.open(peer, &device)).await?;
        connection.reply(Ok(opened), &fds).await;
        return Ok(client);
    }
    let cmd_fd = next("cmd_fd")?;
    let client = plane.call(move |fabric| fabric.join(peer, &cmd_fd)).await?;
    connection.reply(Ok(()), &[]).await;
    Ok(client)
}
