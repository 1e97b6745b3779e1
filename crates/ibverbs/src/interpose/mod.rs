//! Stands between other code and the C library, so that a process finds what a kernel with RDMA
//! would show it.
//!
//! `paths` exports functions under libc's names, and so acts on the whole process. All else is
//! narrower: it changes the imports of one library, and only once the process has asked for devices.

mod imports;
mod paths;

use std::ffi::c_int;

pub(crate) use imports::Import;

use crate::ucma;

/// Redirects the libraries that are loaded now. Both ask for the device list before they need it.
pub(crate) fn install() {
    imports::replace(|library| match library {
        _ if library.starts_with(b"librdmacm") => ucma::IMPORTS,
        _ if library.starts_with(b"libfabric") || library.starts_with(b"libverbs-fi") => {
            const { &[Import::new(c"getifaddrs", getifaddrs_for_libfabric as _)] }
        }
        _ => &[],
    });
}

/// libfabric offers connected endpoints only on interfaces that are not loopback, since no real
/// adapter sits on one. Ours does.
unsafe extern "C" fn getifaddrs_for_libfabric(list: *mut *mut libc::ifaddrs) -> c_int {
    // SAFETY: the caller's pointer is passed on. After success it leads to a list that we may change.
    unsafe {
        let result = libc::getifaddrs(list);
        let mut next = if result == 0 { (*list).as_mut() } else { None };
        while let Some(interface) = next {
            interface.ifa_flags &= !libc::IFF_LOOPBACK.cast_unsigned();
            next = interface.ifa_next.as_mut();
        }
        result
    }
}
