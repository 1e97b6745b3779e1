//! The boundary with C: no panic crosses it one way and no cancellation the other, and a refusal
//! becomes what each verb returns.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use softhca_types::{Errno, Refusal};

pub(crate) fn set_errno(errno: Errno) {
    // SAFETY: the pointer is to this thread's errno.
    unsafe { *libc::__errno_location() = errno.0 };
}

unsafe extern "C-unwind" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// Runs Rust code that owns things, which cancellation must not unwind.
pub(crate) fn without_cancellation<T>(body: impl FnOnce() -> T) -> T {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut state = 0;
    // SAFETY: both calls only swap this thread's state.
    unsafe {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut state);
        let result = body();
        pthread_setcancelstate(state, &raw mut state);
        result
    }
}

/// Runs `body`. If that fails or panics, sets `errno` and returns what `failed` makes of it.
pub(crate) fn guard<T>(
    failed: impl FnOnce(c_int) -> T,
    body: impl FnOnce() -> Result<T, Refusal>,
) -> T {
    without_cancellation(|| fast_guard(failed, body))
}

/// Like [`guard`], for posting and polling, which reach no cancellation point.
#[inline]
pub(crate) fn fast_guard<T>(
    failed: impl FnOnce(c_int) -> T,
    body: impl FnOnce() -> Result<T, Refusal>,
) -> T {
    let errno = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return value,
        Ok(Err(refusal)) => refusal.errno,
        Err(_) => Errno::EIO,
    };
    set_errno(errno);
    failed(errno.0)
}

/// For a function that returns 0 or the errno.
#[inline]
pub(crate) fn or_errno(body: impl FnOnce() -> Result<(), Refusal>) -> c_int {
    guard(|errno| errno, || body().map(|()| 0))
}

/// Like [`or_errno`], with [`fast_guard`].
#[inline]
pub(crate) fn fast_errno(body: impl FnOnce() -> Result<(), Refusal>) -> c_int {
    fast_guard(|errno| errno, || body().map(|()| 0))
}

/// For a function that returns 0 or -1.
#[inline]
pub(crate) fn or_minus_one(body: impl FnOnce() -> Result<(), Refusal>) -> c_int {
    guard(|_| -1, || body().map(|()| 0))
}

/// For a function that returns an object or null.
#[inline]
pub(crate) fn or_null<T>(body: impl FnOnce() -> Result<T, Refusal>) -> Option<T> {
    guard(|_| None, || body().map(Some))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_eio() {
        assert_eq!(or_minus_one(|| panic!("planted")), -1);
        let errno = std::io::Error::last_os_error().raw_os_error();
        assert_eq!(errno, Some(libc::EIO));
    }
}
