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
    while let Some((request, fds)) = connection.request().await {
        match request {
            Request::Devices { hello } => {
                let welcome = server
                    .plane
                    .call(move |fabric| fabric.list_devices(&hello))
                    .await;
                connection.reply(welcome, &[]).await;
            }
            Request::Open { hello, device } => {
                verbs::serve(&mut connection, &server.plane, hello, Some(device), fds).await
            }
            Request::Join { hello } => {
                verbs::serve(&mut connection, &server.plane, hello, None, fds).await
            }
            Request::CmChannel { hello } => {
                return cm::serve(connection, &server.plane, hello).await;
            }
            Request::RefreshSysfs => connection.reply(server.refresh_sysfs().await, &[]).await,
            request => {
                // A request may wait, and its sender may give up.
                let Some(answer) = connection.while_open(session.answer(request, fds)).await else {
                    break;
                };
                connection.reply(answer, &[]).await;
            }
        }
    }
}
