//! Bytes to be written, which may lie where a client can change them.
#![expect(unsafe_code, reason = "points into clients' shared memory")]

use std::marker::PhantomData;

/// Like `&[u8]`, but the bytes may change meanwhile, so they are only ever copied. It is laid out
/// as `struct iovec`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Chunk<'a> {
    start: *const u8,
    length: usize,
    owner: PhantomData<&'a [u8]>,
}

impl<'a> From<&'a [u8]> for Chunk<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self {
            start: bytes.as_ptr(),
            length: bytes.len(),
            owner: PhantomData,
        }
    }
}

impl Chunk<'_> {
    /// # Safety
    ///
    /// The bytes must stay mapped for the chunk's lifetime.
    #[inline]
    pub(super) unsafe fn new(start: *const u8, length: usize) -> Self {
        Self {
            start,
            length,
            owner: PhantomData,
        }
    }

    #[inline]
    pub(super) fn as_ptr(self) -> *const u8 {
        self.start
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.length
    }

    /// The bytes as they are now, if they fit in `room`.
    #[inline]
    pub(super) fn copy_to(self, room: &mut [u8]) -> Option<&[u8]> {
        let room = room.get_mut(..self.length)?;
        // SAFETY: the chunk is mapped, and cannot overlap what is borrowed mutably.
        unsafe {
            self.start
                .copy_to_nonoverlapping(room.as_mut_ptr(), self.length)
        };
        Some(room)
    }

    /// Takes off up to `count` bytes from the front.
    #[inline]
    pub(super) fn take(&mut self, count: usize) -> Self {
        let first = Self {
            length: count.min(self.length),
            ..*self
        };
        (self.start, self.length) = (
            self.start.wrapping_add(first.length),
            self.length - first.length,
        );
        first
    }
}
