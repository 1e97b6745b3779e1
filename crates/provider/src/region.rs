//! Memory regions.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use softhca_control::{Backing, Keyed, Memory, Verb};
use softhca_queue::{Remote, Sge};
use softhca_types::{Access, Feature, Handle, Key, ObjectKind, refusal, require};

use crate::cq::Watched;
use crate::faults::About;
use crate::object::is_object;
use crate::sync::Mutex;
use crate::sys::mappings::{inspect, populate};
use crate::verb::Attempt;
use crate::{Buffer, Context, DeviceMemory, Object, Pd, Result};

/// The rights under which the device may change a region, and for which Linux pins it writable.
const WRITES: Access = Access::LOCAL_WRITE
    .union(Access::REMOTE_CHANGE)
    .union(Access::MW_BIND);

/// Some of this process's memory, and the address by which work requests are to know it.
#[derive(Clone, Debug)]
pub struct Span {
    addr: u64,
    length: u64,
    iova: u64,
    owner: Option<Buffer>,
}

impl Span {
    /// Any memory at all. With [`Access::ON_DEMAND`], 0 and `u64::MAX` mean the whole address space.
    ///
    /// # Safety
    ///
    /// The device reads and writes the memory as the access flags allow, at any time until the
    /// region is gone and its completions have been polled.
    #[expect(unsafe_code, reason = "lets the device write to the caller's memory")]
    pub unsafe fn from_raw(addr: u64, length: u64) -> Self {
        Self {
            addr,
            length,
            iova: addr,
            owner: None,
        }
    }

    /// The same memory, with its first byte known as `iova`.
    #[must_use]
    pub fn at(self, iova: u64) -> Self {
        Self { iova, ..self }
    }

    fn range(&self) -> Range<u64> {
        self.addr..self.addr.saturating_add(self.length)
    }

    /// Checks the memory as pinning it would.
    fn describe(&self, access: Access) -> Result<(Memory, Option<File>)> {
        let Self {
            addr, length, iova, ..
        } = *self;
        require!(
            addr.checked_add(length).is_some(),
            EINVAL,
            "{length} bytes from address {addr:#x} pass the end of the address space"
        );
        let (backing, file) = match access.contains(Access::ON_DEMAND) {
            // The mapping may change, so the daemon must not map what is there now.
            true => match inspect(self.range(), false) {
                Ok((Backing::File, _)) => (Backing::File, None),
                _ => (Backing::Anonymous, None),
            },
            false => inspect(self.range(), access.intersects(WRITES))?,
        };
        Ok((
            Memory::Process {
                addr,
                length,
                iova,
                backing,
            },
            file,
        ))
    }
}

impl From<&Buffer> for Span {
    fn from(buffer: &Buffer) -> Self {
        Self {
            addr: buffer.address(),
            length: buffer.size() as u64,
            iova: buffer.address(),
            owner: Some(buffer.clone()),
        }
    }
}

/// `enum ibv_advise_mr_advice`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Faults the pages in for reading.
    Prefetch,
    /// Faults them in for writing.
    PrefetchWrite,
    /// Only checks the ranges: the device sees whatever pages the process has.
    PrefetchNoFault,
}

/// A memory region.
#[derive(Clone)]
pub struct Region(Arc<Inner>);

struct Inner {
    object: Object,
    key: Key,
    state: Mutex<State>,
}

struct State {
    pd: Pd,
    access: Access,
    contents: Contents,
}

#[derive(Clone)]
enum Contents {
    Process(Span),
    Device { _memory: DeviceMemory },
    Null,
}

is_object!(Region, 0.object);

impl Pd {
    /// `ibv_reg_mr`, of a [`Buffer`] or any other [`Span`].
    pub fn register(&self, span: impl Into<Span>, access: Access) -> Result<Region> {
        let span = span.into();
        let about = About {
            qp: None,
            length: Some(span.length),
        };
        self.context.verb_about("ibv_reg_mr", about, || {
            let (memory, file) = span.describe(access)?;
            self.new_region(memory, file, access, Contents::Process(span))
        })
    }

    /// `ibv_reg_dm_mr`. The region must be zero-based.
    pub fn register_device_memory(
        &self,
        memory: &DeviceMemory,
        offset: u64,
        length: u64,
        access: Access,
    ) -> Result<Region> {
        self.context.verb("ibv_reg_dm_mr", || {
            let dm = memory.handle;
            let contents = Contents::Device {
                _memory: memory.clone(),
            };
            self.new_region(
                Memory::Device { dm, offset, length },
                None,
                access,
                contents,
            )
        })
    }

    /// `ibv_alloc_null_mr`: a local region that reads as zeros and discards writes.
    pub fn alloc_null_region(&self) -> Result<Region> {
        self.context.verb("ibv_alloc_null_mr", || {
            self.new_region(Memory::Null, None, Access::LOCAL_WRITE, Contents::Null)
        })
    }

    fn new_region(
        &self,
        memory: Memory,
        file: Option<File>,
        access: Access,
        contents: Contents,
    ) -> Attempt<Region> {
        let register = Verb::RegMr {
            pd: self.handle,
            memory,
            access,
        };
        let Keyed { handle, key } = self.context.call_with_file(&register, file)?;
        let state = State {
            pd: self.clone(),
            access,
            contents,
        };
        let object = Object::new(&self.context, ObjectKind::Mr, handle);
        object.lock_memory(softhca_fault::Verb::RegMr, state.pinned())?;
        state.announce(handle, key);
        Ok(Region(Arc::new(Inner {
            object,
            key,
            state: Mutex::new(state),
        })))
    }

    /// `ibv_advise_mr`, for ranges of on-demand regions. It always finishes before it returns,
    /// but only with `flush` is a page that cannot be had an error.
    pub fn advise(&self, advice: Advice, flush: bool, sges: &[Sge]) -> Result<()> {
        self.context.verb("ibv_advise_mr", || {
            self.context.needs(Feature::Odp)?;
            require!(!sges.is_empty(), EINVAL, "num_sge is 0");
            let write = advice == Advice::PrefetchWrite;
            for sge in sges {
                self.context.call::<()>(&Verb::AdviseMr {
                    pd: self.handle,
                    lkey: Key(sge.lkey),
                    addr: sge.addr,
                    length: sge.length.into(),
                    write,
                })?;
                let range = self.context.0.regions.locate(sge).unwrap_or_default();
                if advice != Advice::PrefetchNoFault
                    && let Err(Errno::NOMEM | Errno::FAULT) = populate(range.clone(), write)
                    && flush
                {
                    return Err(refusal!(EFAULT, "not all of {range:#x?} is mapped").into());
                }
            }
            Ok(())
        })
    }
}

impl Region {
    /// Both its L_Key and its R_Key.
    pub fn key(&self) -> Key {
        self.0.key
    }

    /// The address that work requests give for its first byte.
    pub fn iova(&self) -> u64 {
        self.0.state.lock().iova()
    }

    /// These bytes of the region, for a local request.
    pub fn sge(&self, range: Range<usize>) -> Sge {
        Sge {
            addr: self.remote(range.start).addr,
            length: range
                .len()
                .try_into()
                .expect("an SGE is shorter than 4 GiB"),
            lkey: self.key().0,
        }
    }

    /// This byte of the region, for a peer's request.
    pub fn remote(&self, offset: usize) -> Remote {
        Remote {
            addr: self.iova().wrapping_add(offset as u64),
            rkey: self.key(),
        }
    }

    /// `ibv_rereg_mr`: changes what is given and keeps the key. A refusal changes nothing.
    pub fn reregister(
        &self,
        pd: Option<&Pd>,
        span: Option<Span>,
        access: Option<Access>,
    ) -> Result<()> {
        self.context.verb("ibv_rereg_mr", || {
            let mut state = self.0.state.lock();
            let new = State {
                pd: pd.unwrap_or(&state.pd).clone(),
                access: access.unwrap_or(state.access),
                contents: span
                    .clone()
                    .map_or(state.contents.clone(), Contents::Process),
            };
            // New rights must fit the old memory too.
            let described = match &new.contents {
                Contents::Process(span) => Some(span.describe(new.access)?),
                _ => None,
            };
            let (memory, file) = span.and(described).unzip();
            let reregister = Verb::ReregMr {
                mr: self.handle,
                pd: pd.map(|pd| pd.handle),
                memory,
                access,
            };
            self.lock_memory(softhca_fault::Verb::ReregMr, new.pinned())?;
            let changed = self
                .context
                .call_with_file::<()>(&reregister, file.flatten());
            changed.inspect_err(|_| self.locked.set(state.pinned()))?;
            state.withdraw(self.key());
            new.announce(self.handle, self.key());
            *state = new;
            Ok(())
        })
    }

    /// `ibv_dereg_mr`
    pub fn destroy(&self) -> Result<()> {
        self.0.object.destroy()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.object.dispose();
        self.state.lock().withdraw(self.key);
    }
}

impl State {
    fn iova(&self) -> u64 {
        match &self.contents {
            Contents::Process(span) if !self.access.contains(Access::ZERO_BASED) => span.iova,
            _ => 0,
        }
    }

    /// The bytes of the pages that Linux would pin.
    fn pinned(&self) -> u64 {
        let page = rustix::param::page_size() as u64;
        match &self.contents {
            Contents::Process(span) if !self.access.contains(Access::ON_DEMAND) => {
                (span.addr % page + span.length).next_multiple_of(page)
            }
            _ => 0,
        }
    }

    fn announce(&self, handle: Handle, key: Key) {
        let context = &self.pd.context.0;
        let mut shift = None;
        if let Contents::Process(span) = &self.contents {
            shift = Some(span.addr.wrapping_sub(self.iova()));
            let remote = self
                .access
                .intersects(WRITES.difference(Access::LOCAL_WRITE));
            if remote && span.length != u64::MAX {
                context.tools.written(span.range());
            }
            if let Some(checker) = self.pd.context.checker() {
                let pins = !self.access.contains(Access::ON_DEMAND);
                checker.registered(handle, key, span.range(), self.iova(), pins);
            }
        }
        if shift != Some(0) {
            context.regions.shifts.lock().insert(key, shift);
        }
    }

    fn withdraw(&self, key: Key) {
        let regions = &self.pd.context.0.regions;
        regions.shifts.lock().remove(&key);
        if let Some(checker) = self.pd.context.checker() {
            checker.deregistered(key);
        }
        if let Contents::Process(Span {
            owner: Some(buffer),
            ..
        }) = &self.contents
        {
            regions.outlive_completions(buffer);
        }
    }
}

/// What a context remembers of its regions.
#[derive(Default)]
pub(crate) struct Regions {
    /// For the keys whose addresses are not the process's own: what to add to one, or `None` if
    /// the memory is not the process's at all.
    shifts: Mutex<FxHashMap<Key, Option<u64>>>,
    /// The CQs whose entries may hold data, and the buffers that such an entry may still name.
    scattering: Mutex<(Vec<Watched>, Vec<Buffer>)>,
}

impl Regions {
    /// Where an SGE's bytes lie in this process.
    fn locate(&self, sge: &Sge) -> Option<Range<u64>> {
        let shift = self.shifts.lock().get(&Key(sge.lkey)).copied();
        let start = sge.addr.wrapping_add(shift.unwrap_or(Some(0))?);
        Some(start..start.saturating_add(sge.length.into()))
    }

    pub(crate) fn watch(&self, cq: Watched) {
        let cqs = &mut self.scattering.lock().0;
        cqs.retain(|cq| cq.strong_count() > 0);
        cqs.push(cq);
    }

    /// A message in a CQE is copied when polled, even if its region has gone meanwhile.
    fn outlive_completions(&self, buffer: &Buffer) {
        let (cqs, buffers) = &mut *self.scattering.lock();
        match cqs
            .iter()
            .flat_map(Watched::upgrade)
            .all(|cq| cq.lock().is_empty())
        {
            true => buffers.clear(),
            false => buffers.push(buffer.clone()),
        }
    }
}

impl Context {
    fn call_with_file<T: DeserializeOwned>(&self, verb: &Verb, file: Option<File>) -> Attempt<T> {
        let fd = file.as_ref().map(File::as_fd);
        Ok(self.0.link.call(verb, fd.as_slice())?.0)
    }

    /// Tells memcheck that the device has written the first `length` bytes of `sges`.
    pub(crate) fn announce_written(&self, sges: &[Sge], mut length: u32) {
        for sge in sges {
            let part = Sge {
                length: sge.length.min(length),
                ..*sge
            };
            length -= part.length;
            self.0
                .tools
                .written(self.0.regions.locate(&part).unwrap_or_default());
        }
    }
}
