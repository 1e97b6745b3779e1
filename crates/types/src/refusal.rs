//! Why a verb or request was refused.

use serde::{Deserialize, Serialize};

identifier! {
    /// A Linux error number.
    Errno(i32), "{}"
}

macro_rules! errnos {
    ($($name:ident = $value:literal),+) => {
        impl Errno {
            $(#[doc = concat!("`", stringify!($name), "`")] pub const $name: Self = Self($value);)+

            /// The numbers that verbs and the connection manager return, with their names.
            pub const NAMED: &[(&str, Self)] = &[$((stringify!($name), Self::$name)),+];
        }
    };
}

errnos! {
    EPERM = 1, ENOENT = 2, EINTR = 4, EIO = 5, ENXIO = 6, E2BIG = 7, EBADF = 9, EAGAIN = 11,
    ENOMEM = 12, EACCES = 13, EFAULT = 14, EBUSY = 16, EEXIST = 17, ENODEV = 19, EINVAL = 22,
    ENFILE = 23, EMFILE = 24, ENOSPC = 28, ERANGE = 34, ENOSYS = 38, ENODATA = 61, EPROTO = 71,
    EOVERFLOW = 75, EMSGSIZE = 90, EPROTONOSUPPORT = 93, EOPNOTSUPP = 95, EAFNOSUPPORT = 97,
    EADDRINUSE = 98, EADDRNOTAVAIL = 99, ENETDOWN = 100, ENETUNREACH = 101, ECONNABORTED = 103,
    ECONNRESET = 104, ENOBUFS = 105, EISCONN = 106, ENOTCONN = 107, ETIMEDOUT = 110,
    ECONNREFUSED = 111, EHOSTUNREACH = 113
}

impl Errno {
    /// The symbolic name, if it is one of [`Self::NAMED`].
    pub fn name(self) -> Option<&'static str> {
        Self::NAMED
            .iter()
            .find(|(_, errno)| *errno == self)
            .map(|(name, _)| *name)
    }
}

/// The errno that a program gets, and the sentence that an adapter would not give it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// What the C interface returns.
    pub errno: Errno,
    /// Which argument broke which rule.
    pub message: String,
}

impl Refusal {
    /// A failed system call, made while trying to do `what`.
    pub fn io(what: &str, error: impl Into<std::io::Error>) -> Self {
        let error = error.into();
        Self {
            errno: error.raw_os_error().map_or(Errno::EIO, Errno),
            message: format!("cannot {what}: {error}"),
        }
    }
}

/// Makes a [`Refusal`]: `refusal!(EINVAL, "port {port} does not exist")`.
#[macro_export]
macro_rules! refusal {
    ($errno:ident, $($message:tt)+) => {
        $crate::Refusal { errno: $crate::Errno::$errno, message: format!($($message)+) }
    };
}

/// Returns a [`Refusal`] unless a condition holds: `require!(port == 1, EINVAL, "...")`.
#[macro_export]
macro_rules! require {
    ($condition:expr, $errno:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::refusal!($errno, $($message)+).into());
        }
    };
}
