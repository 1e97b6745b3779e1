//! The structures of `<infiniband/verbs.h>`, under their C names, as of rdma-core 65.
//!
//! Enumerations are `u32`, since a program may store any number in them. So are the `int`s that
//! cannot be negative. Nested structures that are never looked into are arrays.

#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::{c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};
use softhca_provider::Sge;

use crate::object::Obj;

/// Declares C structures, and for the layout test a list of their fields.
macro_rules! c_structs {
    ($($(#[$meta:meta])* $name:ident { $($field:ident: $type:ty,)+ })+) => {
        $(
            #[repr(C)]
            $(#[$meta])*
            pub(crate) struct $name {
                $(pub(crate) $field: $type,)+
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is a number, a nullable pointer or a pthread lock.
                    unsafe { std::mem::zeroed() }
                }
            }
        )+

        #[cfg(test)]
        pub(super) const LAYOUTS: &[super::tests::Layout] = &[$(super::tests::Layout {
            name: stringify!($name),
            size: size_of::<$name>(),
            fields: &[$(
                (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),
            )+],
        },)+];
    };
}

mod context;
mod cq;
mod device;
mod kern;
mod memory;
mod qp;
#[cfg(test)]
mod tests;
mod wr;

pub(crate) use self::{context::*, cq::*, device::*, kern::*, memory::*, qp::*, wr::*};
