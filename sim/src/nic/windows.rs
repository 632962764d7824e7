//! Memory windows: lending a part of a region under a key of its own.

use super::memory::{Domain, Keyed, ProtectionFault, Region, Regions};
use crate::port::MAX_OBJECTS;
use crate::{Result, require};
use rdma_sys::ibv_access_flags as Access;

/// Set in a window's key, and in no region's.
pub const WINDOW_KEY: u32 = (MAX_OBJECTS as u32) << 8;

pub struct Window {
    domain: Domain,
    key: u32,
    /// Of type 2: it serves only the QP that bound it, until it is invalidated.
    per_qp: bool,
    bound: Option<Bound>,
}

struct Bound {
    part: Region,
    region: u32,
    qp: u32,
}

/// A request to bind one.
#[derive(Clone, Copy)]
pub struct Binding {
    /// Any key that the window has had, and the one that it gets.
    pub window: u32,
    pub key: u32,
    pub region: u32,
    pub address: u64,
    pub length: u64,
    pub access: u32,
}

fn slot(key: u32) -> usize {
    (key ^ WINDOW_KEY) as usize >> 8
}

impl Regions {
    /// Returns its first key.
    pub fn add_window(&mut self, domain: Domain, per_qp: bool) -> Result<u32> {
        require(self.windows.len() < MAX_OBJECTS, libc::ENOMEM)?;
        let key = WINDOW_KEY | self.new_key(self.windows.vacant_key());
        self.windows.insert(Window { domain, key, per_qp, bound: None });
        Ok(key)
    }

    pub fn remove_window(&mut self, key: u32) {
        self.windows.try_remove(slot(key));
    }

    pub(super) fn has_windows(&self, region: u32) -> bool {
        let mut bound = self.windows.iter().filter_map(|(_, window)| window.bound.as_ref());
        bound.any(|bound| bound.region == region)
    }

    /// What a window's key opens to the peer of that QP.
    pub(super) fn behind_window(&self, key: u32, qp: u32) -> Keyed<&Region> {
        let window = self.windows.get(slot(key)).filter(|window| window.key == key);
        let bound =
            window.and_then(|one| one.bound.as_ref().filter(|to| !one.per_qp || to.qp == qp));
        bound.map(|bound| &bound.part).ok_or(ProtectionFault)
    }

    fn part_for(&self, domain: Domain, binding: &Binding, per_qp: bool) -> Keyed<Region> {
        let Binding { address, length, access, .. } = *binding;
        let has = |flags: Access| access & flags.0 != 0;
        let (region, zero_based) = (self.get(binding.region)?, has(Access::IBV_ACCESS_ZERO_BASED));
        let changes = has(Access::IBV_ACCESS_REMOTE_WRITE | Access::IBV_ACCESS_REMOTE_ATOMIC);
        let start = region.reach(domain, address, length, changes)?;
        let base = if zero_based { 0 } else { address };
        let part = Region { base, length, address: start, remote_rights: access, ..*region };
        let allowed = region.bindable && (per_qp || !zero_based);
        allowed.then_some(part).ok_or(ProtectionFault)
    }

    /// With no bytes, a window of type 1 is unbound.
    pub fn bind(&mut self, domain: Domain, qp: u32, binding: &Binding) -> Keyed<()> {
        let free = |window: &&Window| {
            window.domain == domain && !(window.per_qp && window.bound.is_some())
        };
        let window = self.windows.get(slot(binding.window)).filter(free).ok_or(ProtectionFault)?;
        let bound = match (binding.length, window.per_qp) {
            (0, true) => return Err(ProtectionFault),
            (0, false) => None,
            (_, per_qp) => Some(Bound {
                part: self.part_for(domain, binding, per_qp)?,
                region: binding.region,
                qp,
            }),
        };
        let window = &mut self.windows[slot(binding.window)];
        (window.key, window.bound) = (window.key & !0xff | binding.key & 0xff, bound);
        Ok(())
    }

    pub fn invalidate_for_peer(&mut self, domain: Domain, qp: u32, key: u32) -> Keyed<()> {
        self.behind_window(key, qp)?;
        self.invalidate(domain, key)
    }

    pub fn invalidate(&mut self, domain: Domain, key: u32) -> Keyed<()> {
        let named =
            |window: &&mut Window| window.key == key && window.per_qp && window.domain == domain;
        self.windows.get_mut(slot(key)).filter(named).ok_or(ProtectionFault)?.bound = None;
        Ok(())
    }
}
