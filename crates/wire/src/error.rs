//! Why bytes are not a packet.

use thiserror::Error;

/// Why bytes could not be read as what they were taken for.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum ParseError {
    /// The bytes end too early.
    #[error("{what} needs at least {needed} bytes, but there are {len}")]
    Truncated {
        /// What was being read.
        what: &'static str,
        /// Its shortest length.
        needed: usize,
        /// The length found.
        len: usize,
    },
    /// Headers and padded payload always fill whole words.
    #[error("a length of {0} bytes is not a multiple of 4")]
    Unaligned(usize),
    /// A field holds a value that is reserved, or that belongs to another protocol.
    #[error("{field} {value:#x} is not supported")]
    Unsupported {
        /// The field's name.
        field: &'static str,
        /// What it holds.
        value: u32,
    },
    /// The packet was damaged, or was sent with another outer header.
    #[error("the ICRC is {found:#010x}, but the packet's bytes give {computed:#010x}")]
    Icrc {
        /// The packet's last four bytes.
        found: u32,
        /// What they should be with the expected IPv4 identification.
        computed: u32,
    },
    /// An IPv4 header does not sum to zero.
    #[error("the IPv4 header checksum is wrong")]
    Ipv4Checksum,
}

impl ParseError {
    pub(crate) fn unsupported(field: &'static str, value: impl Into<u32>) -> Self {
        let value = value.into();
        Self::Unsupported { field, value }
    }
}

/// The one check that makes the reads after it safe.
#[inline]
pub(crate) fn require(what: &'static str, needed: usize, bytes: &[u8]) -> Result<(), ParseError> {
    match bytes.len() {
        len if len < needed => Err(ParseError::Truncated { what, needed, len }),
        _ => Ok(()),
    }
}
