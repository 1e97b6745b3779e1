//! The verbs that the daemon carries out. Posting, polling and arming never come here.

use serde::{Deserialize, Serialize};
use softhca_fault::Function;
use softhca_queue::{CqLayout, Doorbell, QpLayout, SrqLayout};
use softhca_types::{
    Access, AhAttr, Gid, Handle, Key, Lid, Misuse, MwType, ObjectKind, QpAttr, QpAttrMask, QpInit,
    Qpn, Refusal, Topic,
};

use crate::{PinnedRun, Source, Unpinned};

/// A request on a context's connection. Unless it says otherwise, the answer is `null`.
///
/// A handle that is stale, of another kind or another context's gives `ENOENT`. Parent and thread
/// domains are the provider's own: a parent domain has its protection domain's handle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(
    missing_docs,
    reason = "the fields are the arguments of the verbs of the same names"
)]
pub enum Verb {
    /// Answers [`PortAttr`](softhca_types::PortAttr).
    QueryPort { port: u8 },
    /// Answers a [`Handle`].
    AllocPd,
    /// Answers [`Keyed`].
    RegMr {
        pd: Handle,
        memory: Memory,
        access: Access,
        /// The caller copes with two keys, and with one that comes back.
        #[serde(default)]
        takes_any_keys: bool,
    },
    /// Changes what is given and keeps the keys.
    ReregMr {
        mr: Handle,
        pd: Option<Handle>,
        memory: Option<Memory>,
        access: Option<Access>,
    },
    /// Checks that the range lies in an on-demand region of this PD, writable if `write`.
    AdviseMr {
        pd: Handle,
        lkey: Key,
        addr: u64,
        length: u64,
        write: bool,
    },
    /// Answers [`Keyed`].
    AllocMw { pd: Handle, mw_type: MwType },
    /// Answers a [`Handle`], with the memory's descriptor. Its size is rounded up to whole words.
    AllocDm { length: u64 },
    /// Answers a [`Handle`]. The provider keeps the attributes and copies them into each WQE.
    CreateAh { pd: Handle, attr: AhAttr },
    /// Answers a [`Handle`], with the read end of a pipe of [`EventRecord`](softhca_queue::EventRecord)s.
    CreateCompChannel,
    /// Answers [`CreatedCq`], with the ring's descriptor.
    CreateCq {
        cqe: u32,
        channel: Option<Handle>,
        comp_vector: u32,
        ignore_overrun: bool,
    },
    /// Answers an optional [`RingPlace`], with the descriptor of the ring that the next verb will
    /// resize a queue into. So the provider can map it while a failure still changes nothing.
    ReserveRing { bytes: usize },
    /// Answers [`CreatedCq`], with a new ring that holds the pending entries.
    ResizeCq { cq: Handle, cqe: u32 },
    /// Answers [`CreatedSrq`], with the ring's descriptor.
    CreateSrq {
        pd: Handle,
        max_wr: u32,
        max_sge: u32,
        xrc: Option<XrcSrq>,
    },
    /// Answers [`CreatedSrq`]; with `max_wr`, also a new ring that holds the waiting requests.
    /// The provider neither posts to the SRQ nor retires its slots meanwhile.
    ModifySrq {
        srq: Handle,
        max_wr: Option<u32>,
        srq_limit: Option<u32>,
    },
    /// Answers [`SrqAttr`](softhca_types::SrqAttr).
    QuerySrq { srq: Handle },
    /// Answers a [`Handle`]. If `shared`, it carries the file whose inode names the domain.
    OpenXrcd {
        shared: bool,
        create: bool,
        exclusive: bool,
    },
    /// Answers [`CreatedQp`], with the rings' descriptor unless it is an XRC receive QP.
    CreateQp(QpInit),
    /// Answers [`CreatedQp`] for another handle to an XRC receive QP.
    OpenQp { xrcd: Handle, qp_num: Qpn },
    /// Going to RESET empties both rings. The provider holds the queue locks meanwhile, and
    /// purges the QP's CQs.
    ModifyQp {
        qp: Handle,
        attr: Box<QpAttr>,
        mask: QpAttrMask,
    },
    /// Answers [`QpAttr`].
    QueryQp { qp: Handle },
    /// Attaches a UD QP to a group.
    AttachMcast { qp: Handle, gid: Gid, lid: Lid },
    /// Detaches it again.
    DetachMcast { qp: Handle, gid: Gid, lid: Lid },
    /// Destroys an object that nothing uses. It answers when no copy touches the object any more.
    Destroy { kind: ObjectKind, handle: Handle },
    /// Asks whether a call may go ahead. A fault is the refusal. Otherwise it answers whether the
    /// call's QP need not ask again until the rules change.
    Ask(crate::RuleQuery),
    /// Says that a page fault of this process may wait for the process itself, as with userfaultfd.
    ServesFaults,
    /// Says that the provider itself refused a verb, so that `run` can tell why a command failed.
    Refused { verb: String, refusal: Refusal },
    /// Says that a QP has taken a send after refusing one, so that its being full is no reason.
    PostedAgain { qp_num: Qpn },
    /// Says where in the program something happened that a report may come to mention.
    Locate { topic: Topic, source: Source },
    /// Tells the checker something. Only a context whose page says that it is strict does.
    Check(Check),
    /// Ends this process's use of the context, and answers when its objects are gone. The
    /// provider closes its copies of the async pipe first.
    Close,
}

impl Verb {
    /// The QP whose state it reads or changes.
    pub fn qp(&self) -> Option<Handle> {
        if let Self::ModifyQp { qp, .. }
        | Self::QueryQp { qp }
        | Self::Destroy {
            kind: ObjectKind::Qp,
            handle: qp,
        } = self
        {
            return Some(*qp);
        }
        None
    }

    /// The C function that this stands for, or `None` for a request that is no verb.
    pub fn function(&self) -> Option<Function> {
        Some(match self {
            Self::QueryPort { .. } => Function::QueryPort,
            Self::Ask(query) => query.verb,
            Self::AllocPd => Function::AllocPd,
            Self::RegMr { .. } => Function::RegMr,
            Self::ReregMr { .. } => Function::ReregMr,
            Self::AdviseMr { .. } => Function::AdviseMr,
            Self::AllocMw { .. } => Function::AllocMw,
            Self::AllocDm { .. } => Function::AllocDm,
            Self::CreateAh { .. } => Function::CreateAh,
            Self::CreateCompChannel => Function::CreateCompChannel,
            Self::CreateCq { .. } => Function::CreateCq,
            Self::ResizeCq { .. } => Function::ResizeCq,
            Self::CreateSrq { .. } => Function::CreateSrq,
            Self::ModifySrq { .. } => Function::ModifySrq,
            Self::QuerySrq { .. } => Function::QuerySrq,
            Self::OpenXrcd { .. } => Function::OpenXrcd,
            Self::CreateQp(_) => Function::CreateQp,
            Self::OpenQp { .. } => Function::OpenQp,
            Self::ModifyQp { .. } => Function::ModifyQp,
            Self::QueryQp { .. } => Function::QueryQp,
            Self::AttachMcast { .. } => Function::AttachMcast,
            Self::DetachMcast { .. } => Function::DetachMcast,
            Self::Destroy { kind, .. } => Function::destroying(*kind),
            Self::ReserveRing { .. }
            | Self::ServesFaults
            | Self::Refused { .. }
            | Self::PostedAgain { .. }
            | Self::Locate { .. }
            | Self::Check(_)
            | Self::Close => return None,
        })
    }
}

/// How the refusal begins that [`Verb::PostedAgain`] takes back.
pub fn full_send_queue(qp_num: Qpn) -> String {
    format!("the send queue of QP {qp_num} is full")
}

/// What a provider tells the checker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// It has seen misuse.
    Found {
        /// One of the cases.
        misuse: Misuse,
        /// How many there were since it last told of this kind.
        count: u64,
    },
    /// It is about to mark mappings, which would hide that they are new.
    Marking,
    /// It has marked the mappings under a region. This carries its `/proc/self/smaps`.
    Marked {
        /// The region.
        mr: Handle,
        /// Where its memory is mapped.
        addr: u64,
        /// Its length.
        length: u64,
    },
    /// A library has made this object for itself, so it is not the program's to destroy.
    Lent {
        /// The object.
        handle: Handle,
    },
    /// The program is done with the context.
    Leaving {
        /// It has called `exit`, not `ibv_close_device`.
        exits: bool,
    },
}

/// What a region is made of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    /// Memory of the calling process, which the provider has checked. Implicit on-demand paging
    /// is address 0 with length `u64::MAX`.
    Process {
        /// Where it is mapped.
        addr: u64,
        /// Its length.
        length: u64,
        /// The address that work requests give for its first byte. `ZERO_BASED` makes it 0.
        iova: u64,
        /// What lies behind it.
        backing: Backing,
    },
    /// Part of a device memory allocation.
    Device {
        /// The allocation.
        dm: Handle,
        /// Where the region starts in it.
        offset: u64,
        /// The region's length.
        length: u64,
    },
    /// Reads as zeros and discards writes.
    Null,
}

/// What lies behind a process's memory, which decides how the daemon reaches it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backing {
    /// RAM: a page fault is quick.
    Anonymous,
    /// A file on a file system that may be slow, so copies run on a worker.
    File,
    /// One shared mapping of a file in RAM. The request carries the file, and the daemon maps it.
    Shared {
        /// Where the region starts in the file.
        offset: u64,
        /// The file's device and inode. The descriptor is the program's own, and may have changed.
        #[serde(default)]
        file: Option<(u64, u64)>,
    },
    /// RAM on a fabric with `--pin`. If it has runs, the request carries their file.
    Pinned {
        /// What the daemon maps, in ascending order. It reaches the rest by address.
        runs: Vec<PinnedRun>,
        /// Why that is not all of its whole pages.
        unpinned: Option<Unpinned>,
    },
}

/// What makes an SRQ an XRC SRQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct XrcSrq {
    /// The domain whose receive QPs may use it.
    pub xrcd: Handle,
    /// Takes its completions.
    pub cq: Handle,
}

/// A new region or window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyed {
    /// The object.
    pub handle: Handle,
    /// Its L_Key, and its R_Key unless that differs.
    pub key: Key,
    /// Its R_Key, if that differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rkey: Option<Key>,
}

/// Where a ring lies in a block of memory that holds many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingPlace {
    /// Tells a connection's blocks apart, so that each is mapped once.
    pub block: u64,
    /// The ring's first byte in it.
    pub offset: usize,
}

/// A new or resized CQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatedCq {
    /// The CQ.
    pub handle: Handle,
    /// Its ring.
    pub layout: CqLayout,
    /// Where in the descriptor, unless it is all of it.
    pub place: Option<RingPlace>,
}

/// A new or modified SRQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatedSrq {
    /// The SRQ.
    pub handle: Handle,
    /// What senders call an XRC SRQ; otherwise 0.
    pub srq_num: u32,
    /// Its ring.
    pub layout: SrqLayout,
    /// Where in the descriptor, unless it is all of it.
    pub place: Option<RingPlace>,
}

/// A new or opened QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatedQp {
    /// The QP.
    pub handle: Handle,
    /// Its number.
    pub qp_num: Qpn,
    /// Its bit in the context page.
    pub doorbell: Doorbell,
    /// Its granted capabilities and rings.
    pub layout: QpLayout,
    /// Where in the descriptor, unless it is all of it.
    pub place: Option<RingPlace>,
}
