//! The invariant CRC: a CRC-32 over everything from the IP header on that no router may change.
//!
//! It covers the IPv4 identification, which a UDP socket does not reveal. A CRC is linear, so the
//! difference between the ICRC found and the one computed for a guess tells how far off the guess
//! was. That uses up 16 of the 32 bits, and the other 16 still check the packet.

use std::sync::LazyLock;

use crc32fast::Hasher;

use crate::envelope::{IPV6_LEN, UDP_LEN};
use crate::error::require;
use crate::{BTH_LEN, Envelope, ParseError};

/// The length of the ICRC.
pub const ICRC_LEN: usize = 4;

/// Ones stand in for the local route header, which RoCE does not have.
const LRH_LEN: usize = 8;
const IPV4_ID_OFFSET: usize = 4;

/// Making a hasher probes the processor; copying one does not.
static HASHER: LazyLock<Hasher> = LazyLock::new(Hasher::new);

/// The ICRC of `body`: a packet from its BTH to its pad. It travels low byte first.
pub fn compute(envelope: &Envelope, body: &[u8]) -> u32 {
    compute_in_parts(envelope, body, &[], &[])
}

/// Like [`compute`], for a body that goes on in `payload` and `pad`.
#[inline]
pub(crate) fn compute_in_parts(
    envelope: &Envelope,
    start: &[u8],
    payload: &[u8],
    pad: &[u8],
) -> u32 {
    // Short packets are hashed in one piece.
    let mut head = [0xff; 128];
    const _: () = assert!(LRH_LEN + IPV6_LEN + UDP_LEN + BTH_LEN <= 128);
    let bth = LRH_LEN + envelope.wire_len();
    let length = start.len() + payload.len() + pad.len() + ICRC_LEN;
    envelope.put(length, &mut head[LRH_LEN..bth]);
    let (near, far) = start.split_at(start.len().min(head.len() - bth));
    head[bth..][..near.len()].copy_from_slice(near);

    let ip = &mut head[LRH_LEN..];
    if envelope.is_ipv4() {
        // Type of service, time to live and header checksum.
        [ip[1], ip[8], ip[10], ip[11]] = [0xff; 4];
    } else {
        // Traffic class, flow label and hop limit.
        [ip[0], ip[1], ip[2], ip[3], ip[7]] = [0x6f, 0xff, 0xff, 0xff, 0xff];
    }
    // The UDP checksum, and the BTH's congestion bits.
    [head[bth - 2], head[bth - 1], head[bth + 4]] = [0xff; 3];

    let mut hasher = HASHER.clone();
    hasher.update(&head[..bth + near.len()]);
    for part in [far, payload, pad] {
        if !part.is_empty() {
            hasher.update(part);
        }
    }
    hasher.finalize()
}

/// Checks all 32 bits of a UDP payload's ICRC, for when the whole envelope is known.
pub fn verify_exact(envelope: &Envelope, datagram: &[u8]) -> Result<(), ParseError> {
    require("a packet", BTH_LEN + ICRC_LEN, datagram)?;
    let (body, mut tail) = datagram.split_at(datagram.len() - ICRC_LEN);
    let (found, computed) = (bytes::Buf::get_u32_le(&mut tail), compute(envelope, body));
    match found == computed {
        true => Ok(()),
        false => Err(ParseError::Icrc { found, computed }),
    }
}

/// Checks a UDP payload's ICRC, and returns the IPv4 identification that it was sent with.
/// `envelope.ip_id` is only the first guess.
pub fn verify(envelope: &Envelope, datagram: &[u8]) -> Result<u16, ParseError> {
    match verify_exact(envelope, datagram) {
        Ok(()) => Ok(envelope.ip_id),
        Err(error @ ParseError::Icrc { found, computed }) if envelope.is_ipv4() => {
            let distance = envelope.wire_len() - IPV4_ID_OFFSET + datagram.len() - ICRC_LEN;
            let difference = u16::try_from(rewind(found ^ computed, distance)).or(Err(error))?;
            Ok(envelope.ip_id ^ difference.swap_bytes())
        }
        Err(error) => Err(error),
    }
}

// Polynomials over GF(2) are held as the CRC register holds them: the top bit is x^0.
const POLYNOMIAL: u32 = 0xedb8_8320;
const ONE: u32 = 1 << 31;

const fn multiply(mut a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    while a != 0 {
        product ^= b & (a >> 31).wrapping_neg();
        b = b >> 1 ^ POLYNOMIAL & (b & 1).wrapping_neg();
        a <<= 1;
    }
    product
}

/// The register as it was before `bytes` zero bytes were fed to it.
fn rewind(register: u32, bytes: usize) -> u32 {
    /// Entry k is x^(-8 * 2^k).
    const STEPS: [u32; usize::BITS as usize] = {
        let mut power = (ONE ^ POLYNOMIAL) << 1 | 1; // x^-1
        let mut steps = [0; usize::BITS as usize];
        let mut squarings = 0;
        while squarings < steps.len() + 3 {
            if squarings >= 3 {
                steps[squarings - 3] = power;
            }
            power = multiply(power, power);
            squarings += 1;
        }
        steps
    };
    (0..(usize::BITS - bytes.leading_zeros()) as usize)
        .filter(|bit| bytes >> bit & 1 != 0)
        .fold(register, |register, bit| multiply(register, STEPS[bit]))
}
