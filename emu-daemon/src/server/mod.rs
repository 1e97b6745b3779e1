//! The control plane: answers the requests on the control socket.

mod admin;
mod cm;
mod connection;
mod faults;
mod sysfs;
mod verbs;

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Context;
use connection::Connection;
use softhca_control::Request;
use tokio::net::UnixStream;

use crate::daemon::Spec;
use crate::plane::{Plane, PlaneThread};

/// What all connections share.
pub(crate) struct Server {
    admin: admin::Admin,
    sysfs: RefCell<sysfs::Sysfs>,
    plane: Plane,
    _thread: PlaneThread,
}

impl Server {
    pub(crate) fn new(spec: Spec) -> anyhow::Result<Self> {
        let admin = admin::Admin::new(&spec);
        let sysfs = sysfs::Sysfs::create(&crate::daemon::home::sysfs(&spec.socket), &spec.fabric);
        let sysfs = sysfs.context("cannot write the sysfs tree")?.into();
        let (plane, _thread) = Plane::start(spec.fabric, spec.allow)?;
        Ok(Self {
            admin,
            sysfs,
            plane,
            _thread,
        })
    }
}

/// Serves one connection until it closes. Nothing that it sends can harm another.
pub(crate) async fn serve_connection(stream: UnixStream, server: Rc<Server>) {
    let mut connection = Connection::new(stream);
    let mut session = admin::Session::new(server.clone());
    let plane = &server.plane;
    while let Some((request, fds)) = connection.request().await {
        let (hello, device) = match request {
            Request::Open { hello, device } => (hello, Some(device)),
            Request::Join { hello } => (hello, None),
            Request::CmChannel { hello } => return cm::serve(connection, plane, hello).await,
            Request::Devices { hello } => {
                let welcome = plane.call(move |fabric| fabric.list_devices(&hello)).await;
                connection.reply(welcome, &[]).await;
                continue;
            }
            Request::RefreshSysfs => {
                connection.reply(server.refresh_sysfs().await, &[]).await;
                continue;
            }
            request => {
                // A request may wait, and its sender may give up.
                let Some(answer) = connection.while_open(session.answer(request, fds)).await else {
                    break;
                };
                connection.reply(answer, &[]).await;
                continue;
            }
        };
        match verbs::admit(&mut connection, plane, hello, device, fds).await {
            Ok(client) => return verbs::serve(connection, plane, client).await,
            Err(refusal) => connection.reply(Err::<(), _>(refusal), &[]).await,
        }
    }
}
