//! The calls that can be made to fail.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::syntax::{Parsed, Word};

macro_rules! verbs {
    ($($prefix:literal { $($variant:ident $name:literal,)+ })+) => {
        /// A function of libibverbs or librdmacm, together with its extended forms.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Verb {
            $($(#[doc = concat!("`", $prefix, $name, "`")] #[serde(rename = $name)] $variant,)+)+
        }

        impl Verb {
            /// Every verb.
            pub const ALL: &[Self] = &[$($(Self::$variant,)+)+];

            /// The name in rules.
            pub const fn name(self) -> &'static str {
                match self { $($(Self::$variant => $name,)+)+ }
            }

            /// The verb that the C function of this name counts as.
            #[inline]
            pub fn from_function(function: &str) -> Option<Self> {
                match function {
                    $($(concat!($prefix, $name) => Some(Self::$variant),)+)+
                    "ibv_reg_dm_mr" | "ibv_alloc_null_mr" => Some(Self::RegMr),
                    "ibv_alloc_parent_domain" => Some(Self::AllocPd),
                    _ => None,
                }
            }

            /// The name in C.
            pub const fn function(self) -> &'static str {
                match self { $($(Self::$variant => concat!($prefix, $name),)+)+ }
            }
        }
    };
}

verbs! {
    "ibv_" {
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
    "rdma_" {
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

impl Verb {
    /// The verbs that are called on a QP, and that its selectors can pick.
    pub const ON_A_QP: VerbSet = VerbSet::of(Self::PostSend)
        .union(VerbSet::of(Self::PostRecv))
        .union(VerbSet::of(Self::BindMw))
        .union(VerbSet::of(Self::ModifyQp))
        .union(VerbSet::of(Self::QueryQp))
        .union(VerbSet::of(Self::AttachMcast))
        .union(VerbSet::of(Self::DetachMcast));
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.function())
    }
}

/// Some verbs, a bit for each, so that the set fits a word of shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct VerbSet(pub u64);

const _: () = assert!(Verb::ALL.len() <= 62, "the top two bits are not verbs");

impl VerbSet {
    /// `verb=any`. How often a program polls depends on timing, so `poll_cq` must be named.
    const ANY: Self = Self(((1 << Verb::ALL.len()) - 1) & !Self::of(Verb::PollCq).0);

    /// Not a verb: it asks to be told whenever memory is locked.
    pub const LOCKING: Self = Self(1 << 63);

    /// Nor is this: it asks for the site of each call.
    pub const SITES: Self = Self(1 << 62);

    /// The set of one verb.
    pub const fn of(verb: Verb) -> Self {
        Self(1 << verb as u64)
    }

    /// Whether `verb` is in the set.
    #[inline]
    pub const fn contains(self, verb: Verb) -> bool {
        self.overlaps(Self::of(verb))
    }

    /// Whether the sets have a member in common.
    #[inline]
    pub const fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(crate) const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn parse(word: Word) -> Parsed<Self> {
        let mut names: Vec<_> = Verb::ALL
            .iter()
            .map(|&verb| (verb.name(), Self::of(verb)))
            .collect();
        names.push(("any", Self::ANY));
        word.alternatives().try_fold(Self(0), |set, word| {
            Ok(set.union(
                match Verb::ALL.iter().find(|verb| word.is(verb.function())) {
                    Some(&verb) => Self::of(verb),
                    None => word.one_of("verb", &names)?,
                },
            ))
        })
    }
}
