//! The order in which the bytes of a message become visible.
//!
//! One copy may show its bytes in any order, but x86 finishes one before it shows the next. So
//! order is made by cutting the source into chunks, which costs no further system call.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::IoSlice;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use smallvec::SmallVec;
use softhca_hca::Piece;
use softhca_types::Placement;

use super::process::{Range, Reach, append};

/// `IOV_MAX`, less the guard's place.
const MAX_CHUNKS: usize = 1023;

/// An aligned word becomes visible at once.
const WORD: usize = 8;

/// A scrambled message lands in about this many blocks.
const BLOCKS: usize = 16;

/// How long a scrambled message's last byte stands alone. Sleeping lets a reader that shares the
/// core see it too.
const GAP: Duration = Duration::from_micros(20);

#[derive(Clone)]
pub(super) struct Placer {
    placement: Placement,
    seed: u64,
    ranges: Vec<Range>,
}

/// Chunks on their way into one call.
struct Writer<'a> {
    reach: &'a dyn Reach,
    ranges: &'a mut Vec<Range>,
    chunks: SmallVec<[IoSlice<'a>; 80]>,
    wanted: usize,
    written: usize,
}

impl<'a> Writer<'a> {
    #[inline]
    fn push(&mut self, address: u64, bytes: &'a [u8]) {
        if self.chunks.len() == MAX_CHUNKS {
            self.flush();
        }
        if !bytes.is_empty() {
            append(
                self.ranges,
                Range {
                    address,
                    length: bytes.len(),
                },
            );
            self.chunks.push(IoSlice::new(bytes));
        }
    }

    /// What is pushed after this becomes visible after all before it.
    #[inline]
    fn order(&mut self) {
        if !cfg!(target_arch = "x86_64") {
            self.flush();
            fence(Ordering::SeqCst);
        }
    }

    /// Nothing is written after a hole.
    fn flush(&mut self) {
        if self.written == self.wanted && !self.chunks.is_empty() {
            self.written += self.reach.write(self.ranges, &mut self.chunks);
        }
        self.wanted += self
            .ranges
            .drain(..)
            .map(|range| range.length)
            .sum::<usize>();
        self.chunks.clear();
    }
}

impl Placer {
    pub(super) fn new(placement: Placement, seed: u64) -> Self {
        Self {
            placement,
            seed,
            ranges: Vec::new(),
        }
    }

    /// Writes pieces of one space, and returns how many bytes from their start are in place.
    pub(super) fn place(&mut self, pieces: &[Piece], reach: &dyn Reach) -> usize {
        let mut writer = Writer {
            reach,
            ranges: &mut self.ranges,
            chunks: SmallVec::new(),
            wanted: 0,
            written: 0,
        };
        match self.placement {
            Placement::TailLast => pieces
                .iter()
                .for_each(|piece| tail_last(&mut writer, piece)),
            Placement::Ordered => pieces.iter().for_each(|piece| ordered(&mut writer, piece)),
            Placement::Scrambled => {
                for message in pieces.split_inclusive(|piece| piece.ends) {
                    let before = writer.written;
                    scrambled(&mut writer, message, self.seed);
                    if writer.written < writer.wanted {
                        return before;
                    }
                }
            }
        }
        writer.flush();
        writer.written
    }
}

#[inline]
fn tail_last<'a>(writer: &mut Writer<'a>, piece: &'a Piece) {
    if !piece.ends {
        return writer.push(piece.address, &piece.data);
    }
    // A program that polls a whole last word must not see it torn.
    let length = piece.data.len();
    let ends_in_word =
        length >= WORD && (piece.address + length as u64).is_multiple_of(WORD as u64);
    let (body, tail) = piece
        .data
        .split_at(length - if ends_in_word { WORD } else { 1 });
    writer.push(piece.address, body);
    writer.order();
    writer.push(piece.address + body.len() as u64, tail);
    writer.order();
}

fn ordered<'a>(writer: &mut Writer<'a>, piece: &'a Piece) {
    let (mut address, mut rest) = (piece.address, &piece.data[..]);
    while !rest.is_empty() {
        let is_word = rest.len() >= WORD && address.is_multiple_of(WORD as u64);
        let chunk;
        (chunk, rest) = rest.split_at(if is_word { WORD } else { 1 });
        writer.push(address, chunk);
        writer.order();
        address += chunk.len() as u64;
    }
}

/// `message` is as much of one message as the transfer holds.
fn scrambled<'a>(writer: &mut Writer<'a>, message: &'a [Piece], seed: u64) {
    let length: usize = message.iter().map(|piece| piece.data.len()).sum();
    let mut blocks = Vec::new();
    for piece in message {
        let (body, last) = piece
            .data
            .split_at(piece.data.len() - usize::from(piece.ends));
        if piece.ends {
            writer.push(piece.address + body.len() as u64, last);
            writer.flush();
            if length > 1 {
                std::thread::sleep(GAP);
            }
        }
        let size = length.div_ceil(BLOCKS);
        blocks.extend((piece.address..).step_by(size).zip(body.chunks(size)));
    }
    let mut order: Vec<_> = (0..blocks.len()).collect();
    order.sort_by_key(|index| {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, length, *index))
    });
    for index in order {
        writer.push(blocks[index].0, blocks[index].1);
        writer.flush();
    }
}
