//! The sentences.

use std::fmt;
use std::sync::Arc;

use softhca_hca::{Incident, Subject};
use softhca_types::{Cause, Gid, Qpn, RunId, Topic};
use softhca_wire::{NakCode, Syndrome};

use crate::{End, Process};

/// An incident with all that is known about it. It shows as one sentence.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub(crate) incident: Incident,
    pub(crate) end: Option<End>,
    /// Whose QP or CQ it is.
    pub(crate) process: Process,
    /// Who sent a dropped packet.
    pub(crate) sender: Option<End>,
    /// The sender will never be told.
    pub(crate) is_silent: bool,
    pub(crate) evidence: Option<Evidence>,
}

/// What the QP itself could not know.
#[derive(Clone, Debug)]
pub(crate) enum Evidence {
    /// What the peer, or without a observer the link, found wrong with a request.
    Found {
        cause: Cause,
        observer: Option<End>,
    },
    Rule(Arc<str>),
    ConnectedElsewhere {
        peer: End,
        to: Qpn,
    },
    AnswersDropped(Cause),
    OtherDevice {
        qpn: Qpn,
        device: Arc<str>,
        address: Gid,
    },
    OtherHost(Gid),
}

impl Diagnosis {
    /// The runs that it concerns: the QP's, and that of a dropped packet's sender.
    pub fn runs(&self) -> impl Iterator<Item = RunId> + use<> {
        let (own, senders) = (
            self.process.run,
            self.sender.and_then(|end| end.process.run),
        );
        own.into_iter()
            .chain(senders.filter(|run| Some(*run) != own))
    }

    /// A sender that aims at something this fabric never had, and that would wait for ever.
    pub fn stray_sender(&self) -> Option<End> {
        let is_stray = matches!(
            self.incident.cause,
            Cause::ForeignQp { .. } | Cause::NoRoute { .. } | Cause::NoSuchLid { .. }
        );
        self.sender.filter(|_| is_stray && self.is_silent)
    }

    /// What in which process it is about.
    pub(crate) fn topic(&self) -> Option<(Process, Topic)> {
        let End { qp, process } = self.end.or(self.sender)?;
        let topic = match self.incident.subject {
            Subject::Completion { wr_id, .. } => Topic::Request(qp.qpn, wr_id),
            _ => Topic::Object(format!("QP {}", qp.qpn)),
        };
        Some((process, topic))
    }

    /// Whether a connection can get over it.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(
            self.incident.subject,
            Subject::Dropped { .. }
                | Subject::Unreadable { .. }
                | Subject::Nak {
                    syndrome: Syndrome::RnrNak { .. } | Syndrome::Nak(NakCode::PsnSequenceError)
                }
        )
    }

    /// The cause at the bottom of it.
    pub(crate) fn root(&self) -> Cause {
        match (&self.evidence, self.incident.cause) {
            (Some(Evidence::Found { cause, .. } | Evidence::AnswersDropped(cause)), _) => *cause,
            (Some(Evidence::Rule(_)), _) => Cause::Injected,
            (Some(Evidence::OtherDevice { qpn, .. }), _) => Cause::ForeignQp { qpn: *qpn },
            (_, Cause::RnrRetriesExhausted { .. }) => Cause::NoReceive,
            (_, cause) => cause,
        }
    }

    fn what(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = fmt::from_fn(|f| match self.end {
            Some(end) => write!(f, "{end}"),
            None => f.write_str("a QP"),
        });
        match self.incident.subject {
            Subject::Completion {
                wr_id,
                opcode,
                status,
            } => {
                let request = match (opcode, self.incident.cause) {
                    (Some(opcode), _) => opcode.to_string().replace('_', " "),
                    (None, Cause::MalformedWqe) => "request".into(),
                    (None, _) => "RECV".into(),
                };
                // A large wr_id is a pointer or a set of fields.
                match wr_id >> 32 {
                    0 => write!(f, "{request} wr_id {wr_id}"),
                    _ => write!(f, "{request} wr_id {wr_id:#x}"),
                }?;
                write!(f, " on {end} failed with {status}")
            }
            Subject::Nak { syndrome } => match self.incident.peer {
                Some((_, peer)) => write!(f, "{end} answered QP {peer} with {syndrome}"),
                None => write!(f, "{end} answered with {syndrome}"),
            },
            Subject::Dropped {
                opcode,
                route,
                dest_qp,
                ..
            } => {
                let opcode = opcode.name().to_ascii_uppercase();
                match self.sender {
                    Some(sender) => write!(f, "{opcode} from {sender}"),
                    None => write!(f, "{opcode} from {}", route.src.ip()),
                }?;
                match self.end.filter(|end| end.qp.qpn == dest_qp) {
                    Some(end) => write!(f, " to {end} was dropped"),
                    None => write!(f, " to QP {dest_qp} at {} was dropped", route.dst.ip()),
                }
            }
            Subject::Unreadable { route } => write!(
                f,
                "a datagram from {} to {} was dropped",
                route.src.ip(),
                route.dst.ip()
            ),
            Subject::Fatal => write!(f, "{end} went to the error state"),
            Subject::Cq { .. } => write!(f, "a CQ{} failed, and its QPs with it", self.process),
        }
    }

    fn why(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.incident.cause;
        let Some(evidence) = &self.evidence else {
            return write!(f, "{}", Advised(cause));
        };
        if let Cause::RetriesExhausted { .. } = cause {
            f.write_str("retries exhausted: ")?;
        }
        if let Cause::RnrRetriesExhausted { rnr_retry: 0, .. } = cause {
            write!(f, "{NO_RNR_RETRY}. This one was ")?;
        }
        match evidence {
            Evidence::Found {
                cause: cause @ (Cause::QpNotReady { .. } | Cause::QpInError { .. }),
                observer: Some(End { process, .. }),
            } => write!(f, "peer {cause}{process}"),
            Evidence::Found {
                cause: cause @ Cause::NoSuchQp { .. },
                ..
            } => write!(f, "peer {cause}, or its process has ended"),
            Evidence::Found {
                cause,
                observer: Some(observer),
            } if Some(*observer) != self.end => write!(f, "at peer {observer}, {cause}"),
            Evidence::Found { cause, .. } => write!(f, "{}", Advised(*cause)),
            Evidence::Rule(rule) => write!(f, "injected by the fault rule `{rule}`"),
            Evidence::ConnectedElsewhere { peer, to } => {
                write!(f, "peer {peer} is connected to QP {to}, and answers there")
            }
            Evidence::AnswersDropped(cause) => {
                write!(f, "the peer's answers were dropped: {cause}")
            }
            Evidence::OtherDevice {
                qpn,
                device,
                address,
            } => write!(
                f,
                "QP {qpn} is on {device}, and address {} is another device's",
                address.ip()
            ),
            Evidence::OtherHost(address) => write!(
                f,
                "nothing came back from {}, which is outside this fabric",
                address.ip()
            ),
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.what(f)?;
        f.write_str(": ")?;
        self.why(f)
    }
}

/// What to do about two programs that are on different fabrics.
pub const JOIN: &str = "A run with a fabric option gets a fabric of its own, unless both runs have the same --fabric NAME";

const NO_RNR_RETRY: &str = "rnr_retry 0 makes the first RNR NAK fatal; set it to 7, which with the connection manager is the peer's rnr_retry_count";

/// A cause, and what to do about those that come from one setting or from how softhca was started.
struct Advised(Cause);

impl fmt::Display for Advised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            cause @ Cause::ForeignQp { .. } => write!(f, "{cause} {JOIN}"),
            cause @ (Cause::NoRoute { .. } | Cause::NoSuchLid { .. }) => {
                write!(f, "{cause}; is the peer on another fabric? {JOIN}")
            }
            cause @ Cause::PortDown => write!(f, "{cause}, by a fault rule or `softhca port`"),
            cause @ Cause::RnrRetriesExhausted { rnr_retry: 0, .. } => {
                write!(f, "{cause}. {NO_RNR_RETRY}")
            }
            cause => write!(f, "{cause}"),
        }
    }
}
