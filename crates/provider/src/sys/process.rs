//! What belongs to one process and must not survive `fork`: its connections, and the means by
//! which the daemon reaches its memory.

use std::fs::File;
use std::mem::forget;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::{env, io};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use rustix::param::page_size;
use rustix::process::{DumpableBehavior, dumpable_behavior, set_dumpable_behavior};
use rustix::rand::{GetRandomFlags, getrandom};
use softhca_control::{Connection, Guard};
use softhca_types::{Refusal, require};

use super::sync::{Mutex, MutexGuard};
use crate::Result;

type Slot = Mutex<Option<Connection>>;

// Locks are taken in this order: SLOTS, each slot, IDENTITY.
static SLOTS: Mutex<Vec<Arc<Slot>>> = Mutex::new(Vec::new());
static IDENTITY: Mutex<Option<Identity>> = Mutex::new(None);
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Differs between a process and all its ancestors, without a system call.
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Holds a connection, and is empty in a forked child.
pub(crate) struct ConnectionSlot(Arc<Slot>);

impl ConnectionSlot {
    pub(crate) fn new() -> Self {
        watch_forks();
        let slot = Arc::default();
        SLOTS.lock().push(Arc::clone(&slot));
        Self(slot)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Option<Connection>> {
        self.0.lock()
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        SLOTS.lock().retain(|slot| !Arc::ptr_eq(slot, &self.0));
    }
}

fn watch_forks() {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers are a matching set, and the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
}

extern "C" fn before_fork() {
    let slots = SLOTS.lock();
    slots.iter().for_each(|slot| forget(slot.lock()));
    forget((slots, IDENTITY.lock()));
}

extern "C" fn in_parent() {
    after_fork(false);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    after_fork(true);
}

fn after_fork(in_child: bool) {
    // SAFETY: `before_fork` took these locks on this thread.
    let (slots, mut identity) = unsafe { (SLOTS.resume(), IDENTITY.resume()) };
    identity.take_if(|_| in_child);
    for slot in slots.iter() {
        // SAFETY: as above.
        unsafe { slot.resume() }.take_if(|_| in_child);
    }
}

/// What the daemon needs to reach this address space.
pub(crate) struct Identity {
    pub(crate) memory: File,
    pub(crate) guard: Option<Guard>,
}

/// Runs `body` with the identity. That is made at the first verb, while the process may still do it.
pub(crate) fn with_identity<T>(body: impl FnOnce(&Identity) -> T) -> Result<T> {
    watch_forks();
    let mut identity = IDENTITY.lock();
    Ok(body(match &mut *identity {
        Some(identity) => identity,
        none => none.insert(Identity {
            // Otherwise the program could only say "Permission denied".
            memory: open_memory()
                .inspect_err(|refusal| crate::log::warn(format_args!("{refusal}")))?,
            guard: map_guard(),
        }),
    }))
}

fn open_memory() -> Result<File> {
    let open = || {
        let file = File::options()
            .read(true)
            .write(true)
            .open("/proc/self/mem");
        file.map_err(|error| {
            Refusal::io("open /proc/self/mem, through which the device works", error)
        })
    };
    open().or_else(|refusal| {
        if dumpable_behavior() == Ok(DumpableBehavior::Dumpable) {
            return Err(refusal);
        }
        require!(
            env::var_os("SOFTHCA_DUMPABLE").is_some_and(|value| value == "1"),
            EACCES,
            "{refusal}. The process is not dumpable, as after changing its user. \
             `softhca run --dumpable` makes it so for a moment, during which it can be traced"
        );
        let set = |behavior| {
            set_dumpable_behavior(behavior).map_err(|error| Refusal::io("set dumpable", error))
        };
        set(DumpableBehavior::Dumpable)?;
        let file = open();
        set(DumpableBehavior::NotDumpable).and(file)
    })
}

/// Without a guard page the daemon uses the descriptor alone, which is only slower.
fn map_guard() -> Option<Guard> {
    // The second size suits small address spaces, and those that a sanitizer has mostly reserved.
    let mut address_bits = [46, 38].into_iter().cycle().take(16);
    address_bits.find_map(|bits| try_guard(bits).ok())
}

fn try_guard(address_bits: u32) -> io::Result<Guard> {
    let mut random = [[0; 8]; 2];
    getrandom(random.as_flattened_mut(), GetRandomFlags::empty())?;
    let [address, value] = random.map(u64::from_ne_bytes);
    let size = page_size();
    let address = address >> (64 - address_bits) & !(size as u64 - 1);
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the address is only a hint, so the page is new, and nothing else knows of it.
    unsafe {
        let page = mmap_anonymous(address as _, size, protection, MapFlags::PRIVATE)?;
        if page as u64 != address || madvise(page, size, Advice::LinuxDontFork).is_err() {
            munmap(page, size)?;
            return Err(io::ErrorKind::AddrInUse.into());
        }
        page.cast::<u64>().write(value);
    }
    Ok(Guard { address, value })
}
