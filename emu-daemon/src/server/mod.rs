//! The control plane: answers the requests on the control socket.

mod access;
mod cm;
mod connection;
mod requests;
mod sysfs;
mod verbs;

use std::cell::RefCell;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

pub(crate) use access::Socket;
use anyhow::Context;
use connection::Connection;
pub(crate) use requests::Requests;
use serde_json::Value;
use softhca_control::Request;
use softhca_fabric::{Response, Session};
use softhca_types::Refusal;
use tokio::net::UnixStream;

use crate::plane::{Plane, PlaneThread};
use crate::spec::Spec;

/// How far the sysfs tree may lag for readers that do not ask for it to be written: when work
/// begins, and once that has gone on.
const SYSFS_LAG: Range<Duration> = Duration::from_millis(30)..Duration::from_millis(500);

/// What all connections share.
pub(crate) struct Server {
    /// The trees beside each socket.
    sysfs: RefCell<Vec<sysfs::Sysfs>>,
    plane: Plane,
    _thread: PlaneThread,
}

impl Server {
    pub(crate) fn new(spec: Spec, sysfs: &[PathBuf]) -> anyhow::Result<Self> {
        let create = |root: &PathBuf| sysfs::Sysfs::create(root, &spec.fabric);
        let sysfs: std::io::Result<Vec<_>> = sysfs.iter().map(create).collect();
        let sysfs = sysfs.context("cannot write the sysfs tree")?.into();
        let (plane, _thread) = Plane::start(spec)?;
        Ok(Self {
            sysfs,
            plane,
            _thread,
        })
    }

    fn refresh_sysfs(&self, ports: &[softhca_control::PortReading]) -> Result<(), Refusal> {
        self.sysfs
            .borrow_mut()
            .iter_mut()
            .try_for_each(|sysfs| sysfs.refresh(ports.to_vec()))
    }

    /// For requests that come over no connection.
    pub(crate) fn requests(&self) -> Requests {
        Requests::new(self.plane.clone())
    }
}

/// Writes the sysfs tree a moment after the data plane has done anything, and so never while idle.
pub(crate) async fn keep_sysfs_current(server: Rc<Server>) {
    let mut lag = Duration::ZERO;
    loop {
        let read = server.plane.call(|plane| {
            let ports = Session::default().answer(&mut plane.fabric, Request::RefreshSysfs);
            (ports, plane.next_activity())
        });
        let (ports, activity) = read.await;
        if let Ok(Response::Ports(ports)) = ports
            && let Err(refusal) = server.refresh_sysfs(&ports)
        {
            tracing::debug!("{refusal}");
        }
        let written = std::time::Instant::now();
        let _ = activity.await;
        let goes_on = written.elapsed() < SYSFS_LAG.start;
        lag = (lag * 2 * u32::from(goes_on)).clamp(SYSFS_LAG.start, SYSFS_LAG.end);
        tokio::time::sleep(lag).await;
    }
}

/// Serves one connection until it closes. Nothing that it sends can harm another.
pub(crate) async fn serve_connection(stream: UnixStream, socket: Socket, server: Rc<Server>) {
    let mut requests = server.requests();
    serve(Connection::new(stream), socket, &server, &mut requests).await;
    requests.end().await;
}

async fn serve(
    mut connection: Connection,
    socket: Socket,
    server: &Server,
    requests: &mut Requests,
) {
    let plane = &server.plane;
    while let Some((request, mut fds)) = connection.request().await {
        let response = match socket.admit(request) {
            Ok(request) => requests.answer(request, &mut fds).await,
            Err(refusal) => Err(refusal),
        };
        let answer: Result<Value, Refusal> = match response {
            Err(refusal) => Err(refusal),
            Ok(Response::Json(value)) => Ok(value),
            Ok(Response::RunStarted(run)) => Ok(run.0.into()),
            Ok(Response::CaptureStarted(_) | Response::CaptureEnded(_)) => Ok(Value::Null),
            Ok(Response::Ports(ports)) => server.refresh_sysfs(&ports).map(|()| Value::Null),
            Ok(Response::CmChannel(hello)) => return cm::serve(connection, plane, hello).await,
            Ok(Response::Wait(rule, wait)) => {
                // Its sender may give up.
                if let Some(status) = connection
                    .while_open(requests::await_rule(plane, rule, wait))
                    .await
                {
                    connection.reply(status, &[]).await;
                    continue;
                }
                return;
            }
            Ok(Response::Open(hello, device)) => {
                match verbs::admit(&mut connection, plane, hello.clone(), device, fds).await {
                    Ok(owner) => return verbs::serve(connection, plane, owner, hello).await,
                    Err(refusal) => Err(refusal),
                }
            }
        };
        connection.reply(answer, &[]).await;
    }
}
