//! The connections that carry verbs.
//!
//! The data plane reads and answers them itself, since passing each call to another thread and
//! back would double its time. It never waits for one, and answers one call between two turns.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use softhca_control::{LineReader, Reply, Verb, encode, send_some};
use softhca_types::{ClientId, Errno, Refusal};
use tokio::sync::oneshot;

use super::Fabric;
use super::verbs::Answer;
use crate::io::Token;

#[derive(Default)]
pub(super) struct Callers {
    table: FxHashMap<ClientId, Caller>,
    /// Those whose sockets are not known to be empty, in turn.
    readable: VecDeque<ClientId>,
    /// Answers that wait for a worker's copies.
    draining: FxHashMap<ClientId, Answer>,
}

struct Caller {
    socket: Arc<OwnedFd>,
    reader: LineReader,
    is_readable: bool,
    /// Dropping it tells the control plane that the connection has closed.
    _ended: oneshot::Sender<()>,
}

/// What a client has sent.
pub(super) struct Asked(ClientId, Result<(Verb, Vec<OwnedFd>), Refusal>);

impl Callers {
    pub(super) fn handle_readable(&mut self, id: ClientId) {
        if let Some(caller) = self.table.get_mut(&id)
            && !std::mem::replace(&mut caller.is_readable, true)
        {
            self.readable.push_back(id);
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !self.readable.is_empty()
    }
}

impl Fabric {
    /// Answers a client's verbs from now on. `ended` is dropped when that is over.
    pub(crate) fn serve_verbs(
        &mut self,
        id: ClientId,
        socket: OwnedFd,
        reader: LineReader,
        ended: oneshot::Sender<()>,
    ) {
        let socket = Arc::new(socket);
        if let Err(error) = self.backend.watch(socket.clone(), Token::Caller(id.0)) {
            return tracing::warn!("cannot serve a client: {error}");
        }
        let caller = Caller {
            socket,
            reader,
            is_readable: false,
            _ended: ended,
        };
        self.callers.table.insert(id, caller);
        self.callers.handle_readable(id);
    }

    /// Reads from one connection, once.
    #[inline]
    pub(super) fn next_call(&mut self) -> Option<Asked> {
        let id = self.callers.readable.pop_front()?;
        let caller = self.callers.table.get_mut(&id)?;
        caller.is_readable = false;
        let mut request = caller.reader.next_request();
        if request.is_none() {
            match caller.reader.receive(&caller.socket) {
                Ok(()) => request = caller.reader.next_request(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                Err(_) => {
                    self.hang_up(id);
                    return None;
                }
            }
        }
        self.callers.handle_readable(id);
        Some(Asked(id, request?))
    }

    pub(super) fn answer_call(&mut self, Asked(id, request): Asked) {
        if self.callers.draining.contains_key(&id) {
            return self.expel(id, "it has called again without waiting for the answer");
        }
        self.idle.expect_call();
        match request.and_then(|(verb, mut fds)| self.verb(id, verb, fds.pop())) {
            Ok(answer) if self.device(answer.device).is_drained(&answer.drain) => {
                self.reply(id, &answer.line, &answer.fds)
            }
            Ok(answer) => drop(self.callers.draining.insert(id, answer)),
            Err(refusal) => {
                let is_too_long = refusal.errno == Errno::EMSGSIZE;
                self.reply(
                    id,
                    &encode(&Reply::<()>::Error(refusal)).unwrap_or_default(),
                    &[],
                );
                if is_too_long {
                    self.hang_up(id);
                }
            }
        }
    }

    /// Sends the answers that no longer wait for a copy.
    pub(super) fn answer_drained(&mut self) {
        let is_drained = |_: &ClientId, answer: &mut Answer| {
            self.devices[usize::from(answer.device.0)].is_drained(&answer.drain)
        };
        for (id, answer) in Vec::from_iter(self.callers.draining.extract_if(is_drained)) {
            self.reply(id, &answer.line, &answer.fds);
        }
    }

    /// A socket has room for hundreds of answers, and a caller waits for each.
    fn reply(&mut self, id: ClientId, line: &[u8], fds: &[OwnedFd]) {
        let Some(caller) = self.callers.table.get(&id) else {
            return;
        };
        let fds = Vec::from_iter(fds.iter().map(AsFd::as_fd));
        match send_some(&caller.socket, line, &fds)
            .as_ref()
            .map_err(io::Error::kind)
        {
            Ok(sent) if *sent == line.len() => {}
            Ok(_) | Err(ErrorKind::WouldBlock) => self.expel(id, "it does not read its answers"),
            Err(_) => self.hang_up(id),
        }
    }

    fn expel(&mut self, id: ClientId, why: &str) {
        if let Some(client) = self.clients.get(&id) {
            let (run, command) = (client.hello.run.map(|run| run.0), &client.hello.command);
            tracing::warn!(run, "{command:?} has lost its device, because {why}");
        }
        self.hang_up(id);
    }

    fn hang_up(&mut self, id: ClientId) {
        self.backend.unwatch(Token::Caller(id.0));
        self.callers.table.remove(&id);
        self.callers.draining.remove(&id);
    }
}
