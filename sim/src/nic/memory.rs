//! Memory regions, and copying through scatter lists under their keys.

use crate::port::MAX_OBJECTS;
use crate::{Result, require, sys};
use rdma_sys::ibv_sge;
use slab::Slab;
use std::io::{self, Write};
use std::ptr;

/// A protection domain's identity.
pub type Domain = u32;

pub struct Region {
    pub domain: Domain,
    /// What work requests call the first byte.
    pub base: u64,
    pub length: u64,
    /// Where the first byte is in this process.
    pub address: usize,
    pub writable: bool,
    pub on_demand: bool,
}

/// A bad key, a range outside its region, or an access that the region forbids.
#[derive(Debug)]
pub struct ProtectionFault;

#[derive(Default)]
pub struct Regions {
    table: Slab<(u32, Region)>,
    generation: u8,
}

#[derive(Clone)]
pub struct Scatter {
    /// Kept apart, so that the usual list of one needs no allocation.
    first: ibv_sge,
    rest: Box<[ibv_sge]>,
}

impl Scatter {
    #[inline]
    pub fn new(list: &[ibv_sge]) -> Self {
        match list {
            [] => Self { first: ibv_sge { addr: 0, length: 0, lkey: 0 }, rest: Box::default() },
            [first] => Self { first: *first, rest: Box::default() },
            [first, rest @ ..] => Self { first: *first, rest: rest.into() },
        }
    }

    #[inline]
    pub fn length(&self) -> u64 {
        self.rest
            .iter()
            .fold(self.first.length.into(), |total, entry| total + u64::from(entry.length))
    }
}

impl Regions {
    /// Returns the region's key. A key is not soon reused, so a stale one faults.
    ///
    /// # Safety
    /// Unless it is on demand, the memory stays mapped until the region is removed.
    pub unsafe fn insert(&mut self, region: Region) -> Result<u32> {
        require(self.table.len() < MAX_OBJECTS, libc::ENOMEM)?;
        self.generation = self.generation % u8::MAX + 1;
        let key = (self.table.vacant_key() as u32) << 8 | u32::from(self.generation);
        self.table.insert((key, region));
        Ok(key)
    }

    pub fn remove(&mut self, key: u32) {
        self.table.try_remove(key as usize >> 8);
    }

    /// Where an entry lies in this process, if `domain` may access it so.
    #[inline]
    pub fn locate(
        &self,
        domain: Domain,
        entry: &ibv_sge,
        write: bool,
    ) -> std::result::Result<(usize, &Region), ProtectionFault> {
        let (key, region) = self.table.get(entry.lkey as usize >> 8).ok_or(ProtectionFault)?;
        let offset = entry.addr.wrapping_sub(region.base);
        let inside = offset <= region.length && u64::from(entry.length) <= region.length - offset;
        let allowed = *key == entry.lkey && region.domain == domain && (region.writable || !write);
        if inside && allowed {
            Ok((region.address + offset as usize, region))
        } else {
            Err(ProtectionFault)
        }
    }

    /// Calls `copy` with each address, position and length that make up `length` bytes of `list`
    /// from `skip` on.
    #[inline(always)]
    fn walk(
        &self,
        (domain, list, write): (Domain, &Scatter, bool),
        mut skip: usize,
        length: usize,
        mut copy: impl FnMut(*mut u8, usize, usize),
    ) -> std::result::Result<(), ProtectionFault> {
        let (mut done, mut entry, mut rest) = (0, &list.first, list.rest.iter());
        while done < length {
            let count = (entry.length as usize).saturating_sub(skip).min(length - done);
            if count > 0 {
                let (address, region) = self.locate(domain, entry, write)?;
                if region.on_demand {
                    sys::populate(address + skip, count, write).map_err(|_| ProtectionFault)?;
                }
                copy((address + skip) as *mut u8, done, count);
            }
            (done, skip) = (done + count, skip.saturating_sub(entry.length as usize));
            if done < length {
                entry = rest.next().ok_or(ProtectionFault)?;
            }
        }
        Ok(())
    }

    /// As a provider does that takes an entry's address for a pointer.
    #[cold]
    pub fn crash_unless_virtual(&self, domain: Domain, list: &Scatter) {
        if self.locate(domain, &list.first, true).is_ok_and(|(at, _)| at as u64 != list.first.addr)
        {
            let line = "sim0: mlx5 would copy this small message to the address in its SGE, and crash; \
                MLX5_SCATTER_TO_CQE=0 prevents that";
            let _ = writeln!(io::stderr(), "{line}");
            std::process::abort();
        }
    }

    pub fn is_readable(&self, domain: Domain, list: &Scatter) -> bool {
        self.walk((domain, list, false), 0, list.length() as usize, |_, _, _| ()).is_ok()
    }

    #[inline(always)]
    pub fn gather(
        &self,
        domain: Domain,
        list: &Scatter,
        skip: usize,
        into: &mut [u8],
    ) -> std::result::Result<(), ProtectionFault> {
        self.walk((domain, list, false), skip, into.len(), |address, position, count| {
            // SAFETY: the range lies in a region, and `walk` stays within the length of `into`.
            unsafe { ptr::copy_nonoverlapping(address, into.as_mut_ptr().add(position), count) }
        })
    }

    #[inline(always)]
    pub fn scatter(
        &self,
        domain: Domain,
        list: &Scatter,
        skip: usize,
        bytes: &[u8],
    ) -> std::result::Result<(), ProtectionFault> {
        self.walk((domain, list, true), skip, bytes.len(), |address, position, count| {
            // SAFETY: the range lies in a writable region, and `walk` stays within `bytes`.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr().add(position), address, count) }
        })
    }
}
