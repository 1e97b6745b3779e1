//! Tells whether a buffer has changed.

use std::hash::Hasher;
use std::ops::Range;

use rustc_hash::FxHasher;

use crate::sys::process::with_identity;

const BLOCK: u64 = 4096;

/// Of a longer buffer this many blocks are read, evenly spread from its first to its last.
const MAX_BLOCKS: u64 = 256;

/// `None` if the memory is not mapped. It is read as the device reads it, so that neither a bad
/// address nor a sanitizer can object.
pub(super) fn fingerprint(range: &Range<u64>) -> Option<u64> {
    let blocks = (range.end - range.start).div_ceil(BLOCK);
    let sampled = blocks.min(MAX_BLOCKS);
    let mut hasher = FxHasher::default();
    let mut buffer = vec![0; BLOCK as usize];
    let read = with_identity(|identity| {
        (0..sampled).try_for_each(|sample| {
            let start = range.start + sample * (blocks - 1) / (sampled - 1).max(1) * BLOCK;
            let block = &mut buffer[..BLOCK.min(range.end - start) as usize];
            let length = rustix::io::pread(&identity.memory, &mut *block, start).ok()?;
            (length == block.len()).then(|| hasher.write(block))
        })
    });
    read.ok()?.map(|()| hasher.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_end_of_any_buffer_counts() {
        for length in [1, 4096, 4097, 1 << 20, (5 << 20) + 3] {
            let mut bytes = vec![0_u8; length];
            let print = |bytes: &mut [u8]| {
                let Range { start, end } = std::hint::black_box(bytes).as_mut_ptr_range();
                fingerprint(&(start as u64..end as u64)).unwrap()
            };
            for place in [0, length - 1] {
                let before = print(&mut bytes);
                assert_eq!(print(&mut bytes), before);
                bytes[place] += 1;
                assert_ne!(print(&mut bytes), before, "byte {place} of {length}");
            }
        }
        assert_eq!(fingerprint(&(8..16)), None);
    }
}
