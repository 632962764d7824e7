//! Memory regions, and copying through scatter lists under their keys.

use super::region::{Checked, Domain, ProtectionFault, Region};
use super::windows::{Binding, WINDOW_KEY, Windows};
use crate::fabric::Target;
use crate::port::MAX_OBJECTS;
use crate::{require, sys};
use rdma_sys::ibv_sge;
use slab::Slab;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

#[derive(Default)]
pub struct Regions {
    table: Slab<(u32, Region)>,
    pub windows: Windows,
    generation: u8,
}

#[derive(Clone)]
pub struct ScatterList {
    /// The first entry is kept apart, so that the usual list of one needs no allocation.
    first: ibv_sge,
    rest: Box<[ibv_sge]>,
}

impl ScatterList {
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
    /// Returns a key for a slot. A key is not soon reused, so a stale key causes a fault.
    fn new_key(&mut self, slot: usize) -> u32 {
        self.generation = self.generation % u8::MAX + 1;
        (slot as u32) << 8 | u32::from(self.generation)
    }

    /// Returns the region's key.
    ///
    /// # Safety
    /// Unless the region uses on-demand paging, its memory stays mapped until it is removed.
    pub unsafe fn insert(&mut self, region: Region) -> crate::Result<u32> {
        require(self.table.len() < MAX_OBJECTS, libc::ENOMEM)?;
        let key = self.new_key(self.table.vacant_key());
        self.table.insert((key, region));
        Ok(key)
    }

    /// # Safety
    /// The conditions of `insert` apply.
    pub unsafe fn replace(&mut self, key: u32, region: Region) -> crate::Result<()> {
        require(!self.windows.any_bound_to(key), libc::EBUSY)?;
        self.table[key as usize >> 8].1 = region;
        Ok(())
    }

    pub fn remove(&mut self, key: u32) -> crate::Result<()> {
        require(!self.windows.any_bound_to(key), libc::EBUSY)?;
        self.table.try_remove(key as usize >> 8).map(drop).ok_or(libc::EINVAL)
    }

    /// Returns the new window's first key.
    pub fn add_window(&mut self, domain: Domain, per_qp: bool) -> crate::Result<u32> {
        let key = WINDOW_KEY | self.new_key(self.windows.free_slot()?);
        self.windows.insert(domain, key, per_qp);
        Ok(key)
    }

    pub fn bind_window(&mut self, domain: Domain, qp: u32, binding: &Binding) -> Checked<()> {
        let region = self.get(binding.region).ok().copied();
        self.windows.bind(domain, qp, binding, region)
    }

    #[inline]
    fn get(&self, key: u32) -> Checked<&Region> {
        let entry = self.table.get(key as usize >> 8).filter(|entry| entry.0 == key);
        entry.map(|entry| &entry.1).ok_or(ProtectionFault)
    }

    /// Returns where an entry lies in this process, if `domain` may access the entry in that way.
    #[inline]
    pub fn locate(
        &self,
        domain: Domain,
        entry: &ibv_sge,
        write: bool,
    ) -> Checked<(usize, &Region)> {
        let region = self.get(entry.lkey)?;
        Ok((region.translate(domain, entry.addr, entry.length.into(), write)?, region))
    }

    /// Returns the memory that the peer of `qp` names, if the peer has `right` to all of it. A
    /// request for no bytes is always allowed.
    pub fn span(&self, domain: Domain, qp: u32, target: &Target, right: u32) -> Checked<Span<'_>> {
        let Target { key, address, length, .. } = *target;
        let mut start = ptr::dangling_mut();
        let mut on_demand = false;
        if length > 0 {
            let region = if key & WINDOW_KEY == 0 {
                self.get(key)
            } else {
                self.windows.range_for(key, qp)
            }?;
            if region.remote_rights & right == 0 {
                return Err(ProtectionFault);
            }
            start = region.translate(domain, address, length.into(), false)? as *mut u8;
            on_demand = region.on_demand;
        }
        Ok(Span { start, length: length as usize, on_demand, regions: PhantomData })
    }

    /// Calls `copy` with the address, position and length of each piece of `list`, for `length`
    /// bytes from offset `skip` on.
    #[inline(always)]
    fn walk(
        &self,
        domain: Domain,
        list: &ScatterList,
        write: bool,
        mut skip: usize,
        length: usize,
        mut copy: impl FnMut(*mut u8, usize, usize),
    ) -> Checked<()> {
        let mut done = 0;
        let mut entry = &list.first;
        let mut rest = list.rest.iter();
        while done < length {
            let count = (entry.length as usize).saturating_sub(skip).min(length - done);
            if count > 0 {
                let (address, region) = self.locate(domain, entry, write)?;
                if region.on_demand {
                    sys::populate(address + skip, count, write).map_err(|_| ProtectionFault)?;
                }
                copy((address + skip) as *mut u8, done, count);
            }
            done += count;
            skip = skip.saturating_sub(entry.length as usize);
            if done < length {
                entry = rest.next().ok_or(ProtectionFault)?;
            }
        }
        Ok(())
    }

    /// Aborts the process unless the first entry's address is a virtual address. A provider that
    /// uses the address as a pointer would crash.
    #[cold]
    pub fn crash_unless_virtual(&self, domain: Domain, list: &ScatterList) {
        if self.locate(domain, &list.first, true).is_ok_and(|(at, _)| at as u64 != list.first.addr)
        {
            let line = "sim0: mlx5 would copy this small message to the address in its SGE, \
                and crash; MLX5_SCATTER_TO_CQE=0 prevents that";
            let _ = writeln!(io::stderr(), "{line}");
            std::process::abort();
        }
    }

    pub fn is_readable(&self, domain: Domain, list: &ScatterList) -> bool {
        self.walk(domain, list, false, 0, list.length() as usize, |_, _, _| ()).is_ok()
    }

    #[inline(always)]
    pub fn gather(
        &self,
        domain: Domain,
        list: &ScatterList,
        skip: usize,
        into: &mut [u8],
    ) -> Checked<()> {
        self.walk(domain, list, false, skip, into.len(), |address, position, count| {
            // SAFETY: the range lies in a region, and `walk` stays within the length of `into`.
            unsafe { ptr::copy_nonoverlapping(address, into.as_mut_ptr().add(position), count) }
        })
    }

    #[inline(always)]
    pub fn scatter(
        &self,
        domain: Domain,
        list: &ScatterList,
        skip: usize,
        bytes: &[u8],
    ) -> Checked<()> {
        self.walk(domain, list, true, skip, bytes.len(), |address, position, count| {
            // SAFETY: the range lies in a writable region, and `walk` stays within `bytes`.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr().add(position), address, count) }
        })
    }
}

/// Registered memory that a peer has a right to.
pub struct Span<'regions> {
    start: *mut u8,
    length: usize,
    on_demand: bool,
    regions: PhantomData<&'regions Regions>,
}

impl Span<'_> {
    fn part(&self, offset: u32, length: usize, write: bool) -> Checked<*mut u8> {
        assert!(offset as usize + length <= self.length);
        let start = self.start.wrapping_add(offset as usize);
        if self.on_demand {
            sys::populate(start as usize, length, write).map_err(|_| ProtectionFault)?;
        }
        Ok(start)
    }

    pub fn read(&self, offset: u32, into: &mut [u8]) -> Checked<()> {
        let start = self.part(offset, into.len(), false)?;
        // SAFETY: the part lies in a region.
        unsafe { start.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Writes `bytes` at `offset`. Programs watch the end of a write, so the end is stored last,
    /// and as one word if possible.
    pub fn write(&self, offset: u32, bytes: &[u8]) -> Checked<()> {
        let start = self.part(offset, bytes.len(), true)?;
        let ends_word =
            |size: &usize| *size <= bytes.len() && (start as usize + bytes.len()) % size == 0;
        let end_size = [8, 4, 1].into_iter().find(ends_word).unwrap_or(0);
        let (body, end) = bytes.split_at(bytes.len() - end_size);
        // SAFETY: the part lies in a writable region, and its end is aligned for `end_size`.
        unsafe {
            start.copy_from_nonoverlapping(body.as_ptr(), body.len());
            let last = start.add(body.len());
            if let Ok(word) = end.try_into() {
                AtomicU64::from_ptr(last.cast()).store(u64::from_ne_bytes(word), Release);
            } else if let Ok(word) = end.try_into() {
                AtomicU32::from_ptr(last.cast()).store(u32::from_ne_bytes(word), Release);
            } else if let [byte] = *end {
                AtomicU8::from_ptr(last).store(byte, Release);
            }
        }
        Ok(())
    }

    /// Changes the span's one word atomically, and returns the old value.
    pub fn update(&self, change: impl FnMut(u64) -> Option<u64>) -> Checked<u64> {
        let word = self.part(0, 8, true)?;
        // The address in a request may be aligned although the memory behind it is not.
        if word as usize % 8 != 0 {
            return Err(ProtectionFault);
        }
        // SAFETY: the word is aligned, and lies in a writable region.
        let changed =
            unsafe { AtomicU64::from_ptr(word.cast()) }.fetch_update(SeqCst, SeqCst, change);
        Ok(changed.unwrap_or_else(|old| old))
    }
}
