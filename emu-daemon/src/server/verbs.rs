//! A connection that belongs to a context.

use std::os::fd::OwnedFd;

use softhca_control::Hello;
use softhca_types::{ClientId, Refusal, refusal};
use tokio::io::Interest;
use tokio::net::unix::pipe;

use super::connection::Connection;
use crate::plane::{Answer, Peer, Plane};

/// Opens `device`, or without one joins an inherited context. Returns at once if that is refused,
/// and otherwise when the connection has closed and no child can use the context any more.
pub(super) async fn serve(
    connection: &mut Connection,
    plane: &Plane,
    hello: Hello,
    device: Option<String>,
    fds: Vec<OwnedFd>,
) {
    let client = match admit(connection, plane, hello, device, fds).await {
        Ok(client) => client,
        Err(refusal) => return connection.reply(Err::<(), _>(refusal), &[]).await,
    };
    let context = plane.call(move |fabric| fabric.context_of(client)).await;
    while let Some((verb, mut fds)) = connection.request().await {
        match plane
            .call(move |fabric| fabric.verb(client, verb, fds.pop()))
            .await
        {
            Ok(Answer { line, fds, drained }) => {
                if let Some(drained) = drained {
                    connection.while_open(drained).await;
                }
                connection.send(&line, &fds).await;
            }
            Err(refusal) => connection.reply(Err::<(), _>(refusal), &[]).await,
        }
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

async fn admit(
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
