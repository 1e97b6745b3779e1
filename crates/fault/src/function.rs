//! The functions that rules can make fail.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::syntax::{Parsed, Word};
use softhca_types::ObjectKind;

#[derive(PartialEq)]
pub(crate) enum Library {
    Ibverbs,
    Rdmacm,
}

macro_rules! verbs {
    ($($library:ident $prefix:literal { $($variant:ident $name:literal,)+ })+) => {
        /// A function of libibverbs or librdmacm, together with its extended forms.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Function {
            $($(#[doc = concat!("`", $prefix, $name, "`")] #[serde(rename = $name)] $variant,)+)+
        }

        impl Function {
            /// Every verb.
            pub const ALL: &[Self] = &[$($(Self::$variant,)+)+];

            /// The name in rules.
            pub const fn name(self) -> &'static str {
                match self { $($(Self::$variant => $name,)+)+ }
            }

            /// The name in C.
            pub const fn c_name(self) -> &'static str {
                match self { $($(Self::$variant => concat!($prefix, $name),)+)+ }
            }

            pub(crate) const fn library(self) -> Library {
                match self { $($(Self::$variant)|+ => Library::$library,)+ }
            }
        }
    };
}

// A function's place here is its bit in the context page, so a new one goes at the end.
verbs! {
    Ibverbs "ibv_" {
        GetDeviceList "get_device_list",
        OpenDevice "open_device",
        QueryDevice "query_device",
        QueryPort "query_port",
        QueryGid "query_gid",
        QueryPkey "query_pkey",
        GetAsyncEvent "get_async_event",
        AllocPd "alloc_pd",
        DeallocPd "dealloc_pd",
        RegMr "reg_mr",
        ReregMr "rereg_mr",
        AdviseMr "advise_mr",
        DeregMr "dereg_mr",
        AllocMw "alloc_mw",
        BindMw "bind_mw",
        DeallocMw "dealloc_mw",
        AllocDm "alloc_dm",
        FreeDm "free_dm",
        CreateCompChannel "create_comp_channel",
        DestroyCompChannel "destroy_comp_channel",
        CreateCq "create_cq",
        ResizeCq "resize_cq",
        ReqNotifyCq "req_notify_cq",
        GetCqEvent "get_cq_event",
        PollCq "poll_cq",
        DestroyCq "destroy_cq",
        CreateSrq "create_srq",
        ModifySrq "modify_srq",
        QuerySrq "query_srq",
        DestroySrq "destroy_srq",
        CreateQp "create_qp",
        OpenQp "open_qp",
        ModifyQp "modify_qp",
        QueryQp "query_qp",
        DestroyQp "destroy_qp",
        CreateAh "create_ah",
        DestroyAh "destroy_ah",
        AttachMcast "attach_mcast",
        DetachMcast "detach_mcast",
        OpenXrcd "open_xrcd",
        CloseXrcd "close_xrcd",
        PostSend "post_send",
        PostRecv "post_recv",
        PostSrqRecv "post_srq_recv",
    }
    Rdmacm "rdma_" {
        CreateEventChannel "create_event_channel",
        CreateId "create_id",
        DestroyId "destroy_id",
        MigrateId "migrate_id",
        SetOption "set_option",
        BindAddr "bind_addr",
        ResolveAddr "resolve_addr",
        ResolveRoute "resolve_route",
        Listen "listen",
        Connect "connect",
        Accept "accept",
        Reject "reject",
        Notify "notify",
        Disconnect "disconnect",
        GetCmEvent "get_cm_event",
        JoinMulticast "join_multicast",
        LeaveMulticast "leave_multicast",
    }
}

impl Function {
    /// The verbs that are called on a QP, and that its selectors can pick.
    pub const ON_A_QP: &[Self] = &[
        Self::PostSend,
        Self::PostRecv,
        Self::BindMw,
        Self::ModifyQp,
        Self::QueryQp,
        Self::AttachMcast,
        Self::DetachMcast,
    ];

    /// What a C function is a form of, such as `ibv_create_qp` for `ibv_create_qp_ex`.
    pub fn of_form(c_name: &str) -> Option<Self> {
        (Self::ALL.iter().copied()).find(|function| c_name.starts_with(function.c_name()))
    }

    /// The function that destroys this kind of object.
    pub const fn destroying(kind: ObjectKind) -> Self {
        match kind {
            ObjectKind::Pd => Self::DeallocPd,
            ObjectKind::Mr => Self::DeregMr,
            ObjectKind::Mw => Self::DeallocMw,
            ObjectKind::Dm => Self::FreeDm,
            ObjectKind::Ah => Self::DestroyAh,
            ObjectKind::Channel => Self::DestroyCompChannel,
            ObjectKind::Cq => Self::DestroyCq,
            ObjectKind::Srq => Self::DestroySrq,
            ObjectKind::Qp => Self::DestroyQp,
            ObjectKind::Xrcd => Self::CloseXrcd,
        }
    }

    /// Its bit in a [`FunctionSet`].
    #[inline]
    pub const fn bit(self) -> usize {
        let place = self as usize;
        if place < FunctionSet::SITES_BIT {
            place
        } else {
            place + FunctionSet::FLAGS
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.c_name())
    }
}

/// Some functions, as the words of the context page hold them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FunctionSet(pub [u64; 2]);

const _: () = assert!(Function::ALL.len() + FunctionSet::FLAGS <= 8 * size_of::<FunctionSet>());

impl FunctionSet {
    /// Not a function: it asks for the site of each call.
    pub const SITES_BIT: usize = 62;
    /// Nor is this: it asks to be told whenever memory is locked.
    pub const LOCKING_BIT: usize = 63;
    /// Nor this: it asks to be told when a watched call is about to return.
    pub const RETURNS_BIT: usize = 64;
    const FLAGS: usize = 3;

    pub(crate) const EMPTY: Self = Self([0; _]);
    pub(crate) const SITES: Self = Self::EMPTY.with(Self::SITES_BIT);
    pub(crate) const LOCKING: Self = Self::EMPTY.with(Self::LOCKING_BIT);

    pub(crate) const RETURNS: Self = Self::EMPTY.with(Self::RETURNS_BIT);

    const fn with(mut self, bit: usize) -> Self {
        self.0[bit / 64] |= 1 << (bit % 64);
        self
    }

    pub(crate) fn has(self, bit: usize) -> bool {
        self.with(bit) == self
    }

    /// Whether `function` is in the set.
    pub fn contains(self, function: Function) -> bool {
        self.has(function.bit())
    }

    /// What is in either set.
    pub fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub(crate) fn of(functions: &[Function]) -> Self {
        (functions.iter()).fold(Self::EMPTY, |set, function| set.with(function.bit()))
    }

    pub(crate) fn parse(word: Word) -> Parsed<Self> {
        let of = |function| Self::of(&[function]);
        let all = || Function::ALL.iter().copied();
        // How often a program polls depends on timing, so `poll_cq` must be named.
        let any = all().filter(|function| *function != Function::PollCq);
        let mut names = Vec::from_iter(all().map(|function| (function.name(), of(function))));
        names.push(("any", any.map(of).fold(Self::EMPTY, Self::union)));
        word.alternatives().try_fold(Self::EMPTY, |set, word| {
            let in_c = all().find(|function| word.is(function.c_name())).map(of);
            Ok(set.union(in_c.map_or_else(|| word.one_of("verb", &names), Ok)?))
        })
    }
}
