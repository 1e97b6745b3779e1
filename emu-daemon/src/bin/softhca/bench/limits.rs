//! What this machine allows any device in user space: the bare system calls, with no protocol.
//!
//! The copies go through the kernel to this process's own memory, which is no slower than
//! another's.

use std::fs::File;
use std::hint::{black_box, spin_loop};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Result, ensure};
use rustix::event::{EventfdFlags, eventfd};
use softhca_provider::Buffer;

use super::{BIG, beside, median_time, rate};
use crate::sys::{OwnMemory, set_udp_option};

const PAGE: usize = 4096;

/// Page-aligned bytes within `room`, which has a page to spare.
fn aligned(room: &mut [u8]) -> &mut [u8] {
    let (start, length) = (room.as_ptr().align_offset(PAGE), room.len() - PAGE);
    &mut room[start..start + length]
}

fn touched(length: usize) -> Result<Buffer> {
    let buffer = Buffer::new(length)?;
    buffer.write(0, &vec![1; length]);
    Ok(buffer)
}

/// Big messages per second, read and then written eight to a call.
pub(super) fn batched_copies() -> Result<f64> {
    let (from, to, mut room, memory) = (
        touched(BIG)?,
        touched(BIG)?,
        vec![0; 8 * BIG + PAGE],
        OwnMemory::new(),
    );
    let staging = aligned(&mut room);
    let batches = rate(|| {
        memory.read([&from; 8], staging)?;
        memory.write([&to; 8], staging)?;
        Ok(())
    });
    Ok(batches? * 8.0)
}

/// Big messages per second through `/proc/self/mem`.
pub(super) fn descriptor_copies() -> Result<f64> {
    let (from, to, mut room) = (touched(BIG)?, touched(BIG)?, vec![0; BIG + PAGE]);
    let (memory, staging) = (
        File::options()
            .read(true)
            .write(true)
            .open("/proc/self/mem")?,
        aligned(&mut room),
    );
    rate(|| {
        memory.read_exact_at(staging, from.address())?;
        Ok(memory.write_all_at(staging, to.address())?)
    })
}

/// Big messages per second.
pub(super) fn memcpy() -> Result<f64> {
    let mut room = vec![1; 2 * BIG + PAGE];
    let (from, to) = aligned(&mut room).split_at_mut(BIG);
    rate(|| {
        black_box(&mut *to).copy_from_slice(from);
        Ok(())
    })
}

/// How often per second one thread sends `length` bytes and receives them.
fn udp(length: usize, segmented: bool) -> Result<f64> {
    let (sender, receiver) = (
        UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?,
        UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?,
    );
    if segmented {
        set_udp_option(&sender, libc::UDP_SEGMENT, 4096)?;
        set_udp_option(&receiver, libc::UDP_GRO, 1)?;
    }
    let (to, message, mut room) = (receiver.local_addr()?, vec![1; length], vec![0; BIG]);
    rate(|| {
        sender.send_to(&message, to)?;
        ensure!(
            receiver.recv(&mut room)? == length,
            "a datagram came in pieces"
        );
        Ok(())
    })
}

/// Datagrams per second, one to a call.
pub(super) fn datagrams() -> Result<f64> {
    udp(24, false)
}

/// Bytes per second, fifteen datagrams to a call.
pub(super) fn segmented_udp() -> Result<f64> {
    Ok(udp(15 * PAGE, true)? * (15 * PAGE) as f64)
}

/// Half the round trip of two threads that spin on their own memory, through a third that sleeps
/// until it is needed and moves each word with two calls.
pub(super) fn model_latency() -> Result<f64> {
    let (outboxes, inboxes) = ([touched(8)?, touched(8)?], [touched(8)?, touched(8)?]);
    let (posted, asleep) = (
        [AtomicBool::new(false), AtomicBool::new(false)],
        AtomicBool::new(false),
    );
    let (bell, memory) = (eventfd(0, EventfdFlags::CLOEXEC)?, OwnMemory::new());
    let ring = || rustix::io::write(&bell, &1_u64.to_ne_bytes());
    let post = |side: usize, count: u64| {
        outboxes[side].words()[0].store(count, SeqCst);
        posted[side].store(true, SeqCst);
        asleep.swap(false, SeqCst).then(ring).transpose()
    };
    let has = |side: usize, count: u64| inboxes[side].words()[0].load(SeqCst) == count;
    let stopping = AtomicBool::new(false);

    let device = |_: &dyn Fn() -> bool| {
        let mut word = [0; 8];
        while !stopping.load(SeqCst) {
            for side in (0..2).filter(|side| posted[*side].swap(false, SeqCst)) {
                memory.read([&outboxes[side]], &mut word)?;
                memory.write([&inboxes[1 - side]], &word)?;
            }
            asleep.store(true, SeqCst);
            if !posted.iter().any(|posted| posted.load(SeqCst)) {
                rustix::io::read(&bell, &mut word)?;
            }
            asleep.store(false, SeqCst);
        }
        Ok(())
    };
    let echo = |done: &dyn Fn() -> bool| {
        let mut count = 1;
        while !done() {
            if has(1, count) {
                post(1, count)?;
                count += 1;
            }
        }
        Ok(())
    };
    let ping = |count| {
        post(0, count)?;
        while !has(0, count) {
            spin_loop();
        }
        Ok(())
    };
    // Without these calls the device could not answer, and the others would spin for ever.
    memory.read([&outboxes[0]], &mut [0; 8])?;
    beside(device, || {
        let round_trip = beside(echo, || median_time(ping));
        stopping.store(true, SeqCst);
        ring()?;
        Ok(round_trip? / 2.0)
    })
}
