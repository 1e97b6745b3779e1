//! UDP messages in the form that both backends hand to the kernel.

#![expect(unsafe_code, reason = "builds and reads `struct msghdr`")]

use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::{io, mem, ptr};

use bytes::{Bytes, BytesMut};
use libc::{c_int, cmsghdr, iovec, msghdr};
use socket2::{SockAddr, SockAddrStorage};

/// The most that one receive returns, segments joined.
const MAX_DATAGRAM: usize = 65536;

/// A shorter datagram is copied, so that it does not keep a whole buffer alive.
const COPY_BELOW: usize = 1024;

/// Room for three control messages of one `int`.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
struct Control([[u64; 3]; 3]);

/// What the kernel is pointed to besides the bytes.
struct Parts {
    header: msghdr,
    control: Control,
}

impl Parts {
    fn new() -> Self {
        // SAFETY: both are C structures for which zero is a valid value.
        unsafe { mem::zeroed() }
    }

    fn point_to(
        &mut self,
        name: *mut libc::c_void,
        name_len: libc::socklen_t,
        vectors: &mut [iovec],
    ) {
        (self.header.msg_name, self.header.msg_namelen) = (name, name_len);
        (self.header.msg_iov, self.header.msg_iovlen) = (vectors.as_mut_ptr(), vectors.len());
        self.header.msg_control = (&raw mut self.control).cast();
        self.header.msg_controllen = size_of::<Control>();
    }
}

fn vector(bytes: &[u8]) -> iovec {
    iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    }
}

/// The bytes of one send. Long payloads stay where they are, and the kernel gathers them.
#[derive(Default)]
pub(crate) struct Gather {
    /// All but those payloads.
    pub(crate) bytes: Vec<u8>,
    /// For each of them its place in `bytes`, its owner, and where in that it lies.
    inserts: Vec<(usize, usize, Range<usize>)>,
    owners: Vec<Bytes>,
    inserted: usize,
    vectors: Vec<iovec>,
}

impl Gather {
    /// `place` is not before that of an earlier insert.
    #[inline]
    pub(crate) fn insert(&mut self, place: usize, owner: &Bytes, part: Range<usize>) {
        if !(self.owners.last()).is_some_and(|last| ptr::eq(&last[..], &owner[..])) {
            self.owners.push(owner.clone());
        }
        self.inserted += part.len();
        self.inserts.push((place, self.owners.len() - 1, part));
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len() + self.inserted
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.inserts.clear();
        self.owners.clear();
        self.inserted = 0;
    }

    fn vectors(&mut self) -> &mut [iovec] {
        self.vectors.clear();
        let mut start = 0;
        for (place, owner, part) in &self.inserts {
            let payload = &self.owners[*owner][part.clone()];
            let before = &self.bytes[std::mem::replace(&mut start, *place)..*place];
            self.vectors.extend([vector(before), vector(payload)]);
        }
        self.vectors.push(vector(&self.bytes[start..]));
        &mut self.vectors
    }
}

/// Datagrams to one address that leave in one call.
pub(crate) struct Outgoing {
    pub(crate) socket: Arc<OwnedFd>,
    pub(crate) to: SockAddr,
    pub(crate) content: Gather,
    /// The kernel cuts the content into datagrams of this length.
    pub(crate) segment: usize,
    pub(crate) traffic_class: u8,
    /// 0 leaves it to the system.
    pub(crate) hop_limit: u8,
    pub(crate) error: Option<io::Error>,
    parts: Parts,
}

impl Outgoing {
    /// `content` is empty, and is given for its room.
    pub(crate) fn new(
        socket: Arc<OwnedFd>,
        to: SocketAddr,
        content: Gather,
        segment: usize,
    ) -> Self {
        Self {
            socket,
            to: to.into(),
            content,
            segment,
            traffic_class: 0,
            hop_limit: 0,
            error: None,
            parts: Parts::new(),
        }
    }

    pub(super) fn fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Valid while `self` is neither moved nor changed.
    pub(super) fn header(&mut self) -> *mut msghdr {
        let (level, class, hops) = match self.to.is_ipv4() {
            true => (libc::IPPROTO_IP, libc::IP_TOS, libc::IP_TTL),
            false => (libc::IPPROTO_IPV6, libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT),
        };
        let segment = if self.content.len() > self.segment {
            self.segment as u16
        } else {
            0
        };
        let options = [
            (libc::SOL_UDP, libc::UDP_SEGMENT, &segment.to_ne_bytes()[..]),
            (
                level,
                class,
                &c_int::from(self.traffic_class).to_ne_bytes()[..],
            ),
            (level, hops, &c_int::from(self.hop_limit).to_ne_bytes()[..]),
        ];
        let parts = &mut self.parts;
        parts.point_to(
            self.to.as_ptr().cast_mut().cast(),
            self.to.len(),
            self.content.vectors(),
        );
        let given = options
            .into_iter()
            .filter(|(.., value)| value.iter().any(|byte| *byte != 0));
        let mut used = 0;
        for (room, (level, kind, value)) in parts.control.0.iter_mut().zip(given) {
            let message = room.as_mut_ptr().cast::<cmsghdr>();
            // SAFETY: `room` is aligned, and as long as a control message with up to eight bytes.
            unsafe {
                ((*message).cmsg_level, (*message).cmsg_type) = (level, kind);
                (*message).cmsg_len = libc::CMSG_LEN(value.len() as u32) as _;
                ptr::copy_nonoverlapping(value.as_ptr(), libc::CMSG_DATA(message), value.len());
            }
            used += size_of_val(room);
        }
        parts.header.msg_controllen = used;
        &raw mut parts.header
    }
}

/// What one receive brought.
pub(crate) struct Received {
    pub(crate) from: SocketAddr,
    pub(crate) bytes: BytesMut,
    /// The length of each datagram in `bytes` but the last.
    pub(crate) segment: usize,
    pub(crate) traffic_class: u8,
    pub(crate) hop_limit: u8,
}

/// A buffer to receive into, which is used again and again.
pub(crate) struct Incoming {
    /// The caller keeps it open during the exchange.
    pub(crate) fd: RawFd,
    buffer: BytesMut,
    room: [iovec; 1],
    from: SockAddrStorage,
    parts: Parts,
}

impl Incoming {
    pub(crate) fn new() -> Self {
        Self {
            fd: -1,
            buffer: BytesMut::new(),
            room: [vector(&[])],
            from: SockAddrStorage::zeroed(),
            parts: Parts::new(),
        }
    }

    /// Valid while `self` is neither moved nor changed.
    pub(super) fn header(&mut self) -> *mut msghdr {
        self.buffer.clear();
        self.buffer.reserve(MAX_DATAGRAM);
        self.room = [iovec {
            iov_base: self.buffer.spare_capacity_mut().as_mut_ptr().cast(),
            iov_len: MAX_DATAGRAM,
        }];
        let name_len = self.from.size_of();
        self.parts
            .point_to((&raw mut self.from).cast(), name_len, &mut self.room);
        &raw mut self.parts.header
    }

    /// # Safety
    ///
    /// The kernel has received `length` bytes through [`Self::header`], and left that header or
    /// a copy of it in `header`.
    pub(super) unsafe fn filled(&mut self, length: usize, header: msghdr) {
        self.parts.header = header;
        // SAFETY: the kernel wrote this many bytes of the capacity.
        unsafe { self.buffer.set_len(length.min(MAX_DATAGRAM)) };
        self.fd = -1;
    }

    /// Whether the last exchange filled it.
    pub(crate) fn is_filled(&self) -> bool {
        self.fd == -1
    }

    /// Takes what a filled buffer holds.
    pub(crate) fn take(&mut self) -> Option<Received> {
        let storage = mem::replace(&mut self.from, SockAddrStorage::zeroed());
        // SAFETY: the kernel wrote an address of this length, or the storage is zero.
        let from = unsafe { SockAddr::new(storage, self.parts.header.msg_namelen) }.as_socket()?;
        let bytes = match self.buffer.len() {
            ..COPY_BELOW => BytesMut::from(&self.buffer[..]),
            _ => self.buffer.split(),
        };
        let mut received = Received {
            from,
            segment: bytes.len(),
            bytes,
            traffic_class: 0,
            hop_limit: 0,
        };
        // Every option that is enabled fits in eight bytes, so each message takes one row.
        let rows = self
            .parts
            .header
            .msg_controllen
            .div_ceil(size_of::<[u64; 3]>());
        for &[_, kind, value] in self.parts.control.0.iter().take(rows) {
            let ([level, kind], [value, _]) = (ints(kind), ints(value));
            match (level, kind) {
                (libc::SOL_UDP, libc::UDP_GRO) => received.segment = value.unsigned_abs() as usize,
                (libc::IPPROTO_IP, libc::IP_TOS) => received.traffic_class = value.to_ne_bytes()[0],
                (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                    received.traffic_class = value.unsigned_abs() as u8
                }
                (libc::IPPROTO_IP, libc::IP_TTL) | (libc::IPPROTO_IPV6, libc::IPV6_HOPLIMIT) => {
                    received.hop_limit = value.unsigned_abs() as u8;
                }
                _ => {}
            }
        }
        Some(received)
    }
}

fn ints(word: u64) -> [c_int; 2] {
    let [a, b, c, d, e, f, g, h] = word.to_ne_bytes();
    [
        c_int::from_ne_bytes([a, b, c, d]),
        c_int::from_ne_bytes([e, f, g, h]),
    ]
}

const _: () = assert!(
    size_of::<cmsghdr>() == 16,
    "a row of `Control` is a header and eight bytes"
);
