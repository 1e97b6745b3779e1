//! An input as a script: records of a tag byte, a length of two bytes, and a body.

/// Keeps each run short.
const MAX_RECORDS: usize = 64;

/// The tag and body of each record. The last may be cut short.
pub(crate) fn records(mut input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let next = move || {
        let (&[tag, low, high], rest) = input.split_first_chunk()?;
        let length = usize::from(u16::from_le_bytes([low, high]));
        let body;
        (body, input) = rest.split_at(length.min(rest.len()));
        Some((tag, body))
    };
    std::iter::from_fn(next).take(MAX_RECORDS)
}

pub(crate) fn record(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u16).to_le_bytes(), body].concat()
}

/// The first bytes of a body, with zeros for those that it lacks.
pub(crate) fn padded<const N: usize>(body: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| body.get(at).copied().unwrap_or(0))
}
