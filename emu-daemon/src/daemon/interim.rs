//! Serves the admin protocol until the data plane exists.

#[path = "../server/admin.rs"]
mod admin;

use std::rc::Rc;

use softhca_control::{LineReader, Reply, encode};
use softhca_types::refusal;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;

pub(super) struct Server {
    admin: admin::Admin,
}

impl Server {
    pub(super) fn new(spec: super::Spec) -> anyhow::Result<Self> {
        let admin = admin::Admin::new(&spec);
        Ok(Self { admin })
    }
}

pub(super) async fn serve_connection(mut stream: UnixStream, server: Rc<Server>) {
    let (mut reader, mut session) = (LineReader::default(), admin::Session::new(server));
    loop {
        while let Some(line) = reader.next_line() {
            let reply = Reply::from(match serde_json::from_slice(&line.text) {
                Ok(request) => session.answer(request, line.fds).await,
                Err(error) => Err(refusal!(EINVAL, "{error}")),
            });
            let _ = stream.write_all(&encode(&reply).unwrap_or_default()).await;
        }
        let received = stream.async_io(Interest::READABLE, || reader.receive(&stream));
        if received.await.is_err() {
            return;
        }
    }
}
