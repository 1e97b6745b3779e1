//! libibverbs' helpers for reading sysfs.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use softhca_types::{Refusal, require};

use crate::guard::guard;

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Stores a file's text without its line end, and returns the length.
#[unsafe(no_mangle)]
extern "C" fn ibv_read_sysfs_file(
    directory: *const c_char,
    file: *const c_char,
    to: *mut u8,
    size: usize,
) -> c_int {
    let read = || {
        // SAFETY: both are C strings.
        let parts = [directory, file].map(|part| unsafe { CStr::from_ptr(part) }.to_bytes());
        let text = std::fs::read(OsStr::from_bytes(&parts.join(&b'/')));
        let text = text.map_err(|error| Refusal::io("read the file", error))?;
        let text = text.strip_suffix(b"\n").unwrap_or(&text);
        require!(text.len() < size, EOVERFLOW, "the buffer is too short");
        // SAFETY: the buffer has `size` bytes.
        unsafe {
            to.copy_from_nonoverlapping(text.as_ptr(), text.len());
            to.add(text.len()).write(0);
        }
        Ok((text.len() as u32).cast_signed())
    };
    guard(|_| -1, read)
}
