//! Memory windows, which expose a part of a region under a key of their own.

use super::region::{Checked, Domain, ProtectionFault, Region};
use crate::port::MAX_OBJECTS;
use crate::{Result, require};
use rdma_sys::ibv_access_flags as Access;
use slab::Slab;

/// The bit that is set in every window's key, and in no region's key.
pub const WINDOW_KEY: u32 = (MAX_OBJECTS as u32) << 8;

struct Window {
    domain: Domain,
    key: u32,
    /// Whether the window is of type 2, which serves only the QP that bound it, until it is
    /// invalidated.
    per_qp: bool,
    bound: Option<Bound>,
}

struct Bound {
    part: Region,
    region: u32,
    qp: u32,
}

/// A request to bind a window.
#[derive(Clone, Copy)]
pub struct Binding {
    /// Any key that the window has had.
    pub window: u32,
    /// The key that the window gets.
    pub key: u32,
    pub region: u32,
    pub address: u64,
    pub length: u64,
    pub access: u32,
}

fn slot(key: u32) -> usize {
    (key ^ WINDOW_KEY) as usize >> 8
}

impl Binding {
    /// Returns the part of `region` that the window will expose.
    fn part_of(&self, region: Region, domain: Domain, per_qp: bool) -> Checked<Region> {
        let Self { address, length, access, .. } = *self;
        let has = |flags: Access| access & flags.0 != 0;
        let zero_based = has(Access::IBV_ACCESS_ZERO_BASED);
        let writes = has(Access::IBV_ACCESS_REMOTE_WRITE | Access::IBV_ACCESS_REMOTE_ATOMIC);
        let start = region.translate(domain, address, length, writes)?;
        if !region.bindable || (zero_based && !per_qp) {
            return Err(ProtectionFault);
        }
        let base = if zero_based { 0 } else { address };
        Ok(Region { base, length, address: start, remote_rights: access, ..region })
    }
}

#[derive(Default)]
pub struct Windows(Slab<Window>);

impl Windows {
    /// Returns the slot that the next window will take. The window's key must name that slot.
    pub(super) fn free_slot(&self) -> Result<usize> {
        require(self.0.len() < MAX_OBJECTS, libc::ENOMEM)?;
        Ok(self.0.vacant_key())
    }

    pub(super) fn insert(&mut self, domain: Domain, key: u32, per_qp: bool) {
        self.0.insert(Window { domain, key, per_qp, bound: None });
    }

    pub fn remove(&mut self, key: u32) {
        self.0.try_remove(slot(key));
    }

    pub(super) fn any_bound_to(&self, region: u32) -> bool {
        let mut bound = self.0.iter().filter_map(|(_, window)| window.bound.as_ref());
        bound.any(|bound| bound.region == region)
    }

    /// Returns the memory that a window's key exposes to the peer of `qp`.
    pub(super) fn range_for(&self, key: u32, qp: u32) -> Checked<&Region> {
        let window = self.0.get(slot(key)).ok_or(ProtectionFault)?;
        match &window.bound {
            Some(bound) if window.key == key && (!window.per_qp || bound.qp == qp) => {
                Ok(&bound.part)
            }
            _ => Err(ProtectionFault),
        }
    }

    /// Binds a window to a part of `region`, which is the region that `binding` names, if it
    /// exists. A length of zero unbinds a window of type 1.
    pub(super) fn bind(
        &mut self,
        domain: Domain,
        qp: u32,
        binding: &Binding,
        region: Option<Region>,
    ) -> Checked<()> {
        let window = self.0.get_mut(slot(binding.window)).ok_or(ProtectionFault)?;
        if window.domain != domain || (window.per_qp && window.bound.is_some()) {
            return Err(ProtectionFault);
        }
        window.bound = match (binding.length, window.per_qp) {
            (0, true) => return Err(ProtectionFault),
            (0, false) => None,
            (_, per_qp) => {
                let part = binding.part_of(region.ok_or(ProtectionFault)?, domain, per_qp)?;
                Some(Bound { part, region: binding.region, qp })
            }
        };
        window.key = window.key & !0xff | binding.key & 0xff;
        Ok(())
    }

    pub fn invalidate_for_peer(&mut self, domain: Domain, qp: u32, key: u32) -> Checked<()> {
        self.range_for(key, qp)?;
        self.invalidate(domain, key)
    }

    pub fn invalidate(&mut self, domain: Domain, key: u32) -> Checked<()> {
        let window = self.0.get_mut(slot(key)).ok_or(ProtectionFault)?;
        if window.key != key || !window.per_qp || window.domain != domain {
            return Err(ProtectionFault);
        }
        window.bound = None;
        Ok(())
    }
}
