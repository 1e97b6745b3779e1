//! Regions and windows, and the checks between a key and memory.

mod window;

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;
use softhca_types::{Access, Cause, ContextId, Handle, Key, MwType, Qpn};
pub(crate) use window::Window;

use crate::device::Extent;
use crate::dma::Space;
use crate::objects::Owner;

/// On whose behalf memory is touched, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Authority {
    pub(crate) pd: Handle,
    pub(crate) qpn: Qpn,
    /// Empty for a local read, which every region allows.
    pub(crate) access: Access,
}

impl Authority {
    fn is_remote(&self) -> bool {
        !Access::LOCAL_WRITE.contains(self.access)
    }
}

/// Where a checked range lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) context: ContextId,
    pub(crate) region: Handle,
    pub(crate) space: Space,
    pub(crate) address: u64,
}

#[derive(Debug)]
pub(crate) struct Region {
    pub(crate) key: Key,
    pub(crate) handle: Handle,
    pub(crate) owner: Owner,
    pub(crate) pd: Handle,
    pub(crate) access: Access,
    pub(crate) extent: Extent,
    /// How many windows are bound to it.
    pub(crate) windows: u32,
}

impl Region {
    /// The address that requests give for the first byte.
    pub(crate) fn start(&self) -> u64 {
        if self.access.contains(Access::ZERO_BASED) {
            0
        } else {
            self.extent.iova
        }
    }

    /// The offset of a range that lies within the region.
    #[inline]
    pub(crate) fn offset_of(&self, address: u64, length: u64) -> Result<u64, Cause> {
        offset_within(self.key, self.start(), self.extent.length, address, length)
    }

    fn place(&self, offset: u64) -> Place {
        let address = self.extent.address.wrapping_add(offset);
        Place {
            context: self.owner.context,
            region: self.handle,
            space: self.extent.space,
            address,
        }
    }
}

#[inline]
fn offset_within(key: Key, start: u64, size: u64, address: u64, length: u64) -> Result<u64, Cause> {
    let offset = address.checked_sub(start).ok_or(Cause::BeforeRegion {
        key,
        address,
        start,
    })?;
    match offset.checked_add(length) {
        Some(end) if end <= size => Ok(offset),
        end => Err(Cause::OutOfBounds {
            key,
            start: offset,
            end: end.unwrap_or(u64::MAX),
            length: size,
        }),
    }
}

/// What regions and windows check alike.
#[inline]
fn admit(key: Key, current: Key, pd: Handle, access: Access, by: &Authority) -> Result<(), Cause> {
    if key != current {
        Err(Cause::StaleKey { key, current })
    } else if pd != by.pd {
        Err(Cause::WrongPd { key })
    } else if !access.contains(by.access) {
        Err(Cause::MissingAccess {
            key,
            needed: by.access.difference(access),
        })
    } else {
        Ok(())
    }
}

/// Every region and window of a device, by the index of its key.
#[derive(Debug, Default)]
pub(crate) struct Keys {
    regions: FxHashMap<u32, Region>,
    windows: FxHashMap<u32, Window>,
    /// Keys come from a keyed hash, so that one key says nothing about another.
    secret: RandomState,
    drawn: u64,
}

impl Keys {
    /// An unused key. At most a fraction of the indexes is ever in use, so the search is short.
    pub(crate) fn draw(&mut self) -> Key {
        loop {
            self.drawn += 1;
            let key = Key(self.secret.hash_one(self.drawn) as u32);
            let index = key.index();
            // Programs use 0 and all ones to mean "no key".
            let reserved = index == 0 || index == Key(u32::MAX).index();
            if !reserved && !self.regions.contains_key(&index) && !self.windows.contains_key(&index)
            {
                return key;
            }
        }
    }

    pub(crate) fn insert_region(&mut self, region: Region) {
        self.regions.insert(region.key.index(), region);
    }

    pub(crate) fn region(&self, key: Key) -> Option<&Region> {
        self.regions.get(&key.index())
    }

    pub(crate) fn region_mut(&mut self, key: Key) -> Option<&mut Region> {
        self.regions.get_mut(&key.index())
    }

    pub(crate) fn remove_region(&mut self, key: Key) -> Option<Region> {
        self.regions.remove(&key.index())
    }

    /// The region that an L_Key names, if `by` may use it so.
    #[inline]
    pub(crate) fn local(&self, key: Key, by: &Authority) -> Result<&Region, Cause> {
        let Some(region) = self.region(key) else {
            let is_window = self.windows.contains_key(&key.index());
            return Err(if is_window {
                Cause::WindowAsLkey { key }
            } else {
                Cause::UnknownKey { key }
            });
        };
        admit(key, region.key, region.pd, region.access, by)?;
        Ok(region)
    }

    /// Checks key, protection domain, rights and bounds, in that order.
    #[inline]
    pub(crate) fn resolve(
        &self,
        key: Key,
        address: u64,
        length: u64,
        by: &Authority,
    ) -> Result<Place, Cause> {
        match self.local(key, by) {
            Ok(region) => Ok(region.place(region.offset_of(address, length)?)),
            Err(Cause::WindowAsLkey { .. }) if by.is_remote() => {
                self.resolve_window(key, address, length, by)
            }
            Err(cause) => Err(cause),
        }
    }

    fn resolve_window(
        &self,
        key: Key,
        address: u64,
        length: u64,
        by: &Authority,
    ) -> Result<Place, Cause> {
        let window = self
            .windows
            .get(&key.index())
            .ok_or(Cause::UnknownKey { key })?;
        let binding = window
            .binding
            .as_ref()
            .ok_or(Cause::WindowNotBound { key })?;
        admit(key, window.key, window.pd, binding.access, by)?;
        if window.mw_type == MwType::Type2 && binding.qpn != by.qpn {
            return Err(Cause::WindowOfOtherQp {
                key,
                bound_by: binding.qpn,
            });
        }
        let offset = offset_within(key, binding.start, binding.length, address, length)?;
        // The region is gone if its process has ended.
        let region = self
            .region(binding.region)
            .filter(|region| region.handle == binding.region_handle);
        Ok(region
            .ok_or(Cause::WindowNotBound { key })?
            .place(binding.offset + offset))
    }
}
