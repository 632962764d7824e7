//! Protection domains, and one registered region of any kind.

use super::allocator::Allocator;
use super::extended;
use super::handle::{Owned, Plain};
use super::loans::{Loans, Use};
use super::{Adapter, Look, Rights, Slots, Span};
use crate::diagnosis::{Result, Verb, VerbResult};
use crate::settings::Memory;
use rdma_sys::{ibv_access_flags as Flags, *};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{mem, ptr, slice};

/// mlx5 copies device memory only in whole, aligned words.
const DEVICE_WORD: usize = 4;

pub(super) struct Domain {
    /// For unprotected memory, a parent domain. It then stands in for the plain one.
    pub parent: Owned<ibv_pd>,
    pub plain: Owned<ibv_pd>,
    pub adapter: Adapter,
    pub memory: Memory,
}

impl Domain {
    pub fn alloc(adapter: &Adapter, memory: Memory) -> VerbResult<Self> {
        const ALLOW_CC_UNPROTECTED_ALLOC: u32 = 1 << 2;
        // SAFETY: the context is open, and outlasts both domains.
        unsafe {
            let verb =
                if memory == Memory::Unprotected { Verb::AllocBasePd } else { Verb::AllocPd };
            let (plain, mut parent) =
                (Owned::create(verb, || ibv_alloc_pd(adapter.raw()))?, Owned::NONE);
            if memory == Memory::Unprotected {
                let (pd, comp_mask) = (plain.raw(), ALLOW_CC_UNPROTECTED_ALLOC);
                let mut attr = ibv_parent_domain_init_attr { pd, comp_mask, ..Plain::zeroed() };
                let alloc = || extended::alloc_parent_domain(adapter.raw(), &mut attr);
                parent = Owned::create(Verb::AllocParentDomain, alloc)?;
            }
            Ok(Self { parent, plain, adapter: adapter.clone(), memory })
        }
    }

    pub fn raw(&self) -> *mut ibv_pd {
        if self.memory == Memory::Unprotected { self.parent.raw() } else { self.plain.raw() }
    }
}

pub(super) struct Region {
    pub mr: Owned<ibv_mr>,
    /// With this, `start` is a copy on the host that reads and writes pass through.
    pub dm: Owned<ibv_dm>,
    /// Null once the memory is no longer ours.
    pub start: *mut u8,
    /// How many bytes were allocated there.
    room: usize,
    pub allocator: Allocator,
    pub slots: Slots,
    pub rights: Rights,
    pub loans: Loans,
    /// The address by which the device knows it, and its local and remote keys.
    pub base: u64,
    pub keys: [u32; 2],
}

impl Region {
    /// # Safety
    /// The domain outlasts the result.
    pub unsafe fn new(domain: &Domain, slots: Slots, fill: u8, rights: Rights) -> VerbResult<Self> {
        let too_long = Verb::AllocBuffer.failed(libc::ENOMEM);
        let bytes = isize::try_from(slots.bytes()).map_err(|_| too_long)? as usize;
        // It is read in whole words, and region 0 may end in the middle of one.
        let room = bytes.next_multiple_of(size_of::<u64>());
        // SAFETY: the domain is live.
        let (allocator, start) = unsafe { Allocator::alloc(domain.memory, domain.raw(), room) }?;
        let (mr, dm, loans) = (Owned::NONE, Owned::NONE, Loans::new(slots.count));
        let mut region =
            Self { mr, dm, start, room, allocator, slots, rights, loans, base: 0, keys: [0; 2] };
        let (pd, address) = (domain.raw(), start.cast());
        let paging = matches!(domain.memory, Memory::OnDemand | Memory::ImplicitOnDemand);
        let mut access = (Flags::IBV_ACCESS_LOCAL_WRITE.0 | rights.flags()) as i32;
        access |= if paging { Flags::IBV_ACCESS_ON_DEMAND.0 as i32 } else { 0 };
        // SAFETY: the domain is live, and `start` has `bytes` that stay until the region is
        // deregistered. No request names them yet, and no peer has their key.
        unsafe {
            if domain.memory == Memory::OnDevice {
                let mut attr = ibv_alloc_dm_attr {
                    length: bytes.next_multiple_of(DEVICE_WORD),
                    ..Plain::zeroed()
                };
                let alloc = || extended::alloc_dm(domain.adapter.raw(), &mut attr);
                region.dm = Owned::create(Verb::AllocDm, alloc)?;
                access |= Flags::IBV_ACCESS_ZERO_BASED.0 as i32;
            }
            let dm = region.dm.raw();
            region.mr = Owned::create(Verb::RegisterMr, || match (domain.memory, allocator) {
                (Memory::OnDevice, _) => extended::reg_dm_mr(pd, dm, 0, bytes, access as u32),
                (_, Allocator::Provider(verbs, handle)) => {
                    (verbs.register)(pd, handle, address, bytes, access)
                }
                (Memory::ImplicitOnDemand, _) => {
                    ibv_reg_mr(pd, ptr::null_mut(), usize::MAX, access)
                }
                _ => ibv_reg_mr(pd, address, bytes, access),
            })?;
            let mr = region.mr.raw();
            region.base = if domain.memory == Memory::OnDevice { 0 } else { start as u64 };
            region.keys = [(*mr).lkey, (*mr).rkey];
            start.write_bytes(fill, room);
        }
        // It may be added when the QPs are connected already.
        if rights.sink {
            region.loans.keep(Use::Writing);
        }
        region.copy(Verb::CopyToDm, 0, bytes).map(|()| region)
    }

    /// Where `span` starts. Panics unless it lies in one slot.
    #[inline]
    fn offset(&self, span: Span) -> usize {
        let (Slots { count, length, .. }, Span { slot, offset, .. }) = (self.slots, span);
        assert!(slot < count && offset <= length && span.length <= length - offset, "{span:?}");
        (u64::from(slot) * self.slots.stride()) as usize + offset as usize
    }

    #[inline]
    pub fn sge(&self, span: Span) -> ibv_sge {
        ibv_sge {
            addr: self.base + self.offset(span) as u64,
            length: span.length,
            lkey: self.keys[0],
        }
    }

    /// Shows `span` to `look`. What the peer may be writing is shown as copies, a page at a time.
    pub fn read(&mut self, span: Span, mut look: impl Look) -> Result<()> {
        let (offset, length) = (self.offset(span), span.length as usize);
        if !self.rights.let_it_change() {
            self.loans.assert_allow(span.slot, Use::Reading);
        } else if self.dm.raw().is_null() {
            assert!(offset % 8 == 0, "a span that does not start a word");
            assert!((offset + length).next_multiple_of(8) <= self.room);
            // SAFETY: the words are aligned and were allocated. We touch them only so.
            let words: &[AtomicU64] =
                unsafe { slice::from_raw_parts(self.start.add(offset).cast(), length.div_ceil(8)) };
            let mut page = [[0; 8]; 512];
            for (skipped, words) in (0..).step_by(size_of_val(&page)).zip(words.chunks(page.len()))
            {
                for (copy, word) in page.iter_mut().zip(words) {
                    *copy = word.load(Ordering::Relaxed).to_ne_bytes();
                }
                look(skipped, &page.as_flattened()[..size_of_val(words).min(length - skipped)])?;
            }
            return Ok(());
        }
        self.copy(Verb::CopyFromDm, offset, length)?;
        // SAFETY: the span is in bounds, and the device does not write it: it is not lent for
        // that, or it is the host's copy.
        look(0, unsafe { slice::from_raw_parts(self.start.add(offset), length) })
    }

    #[inline]
    pub fn last_byte(&self, span: Span) -> u8 {
        assert!(self.rights.let_it_change() && span.length > 0);
        let at = self.offset(span) + span.length as usize - 1;
        // SAFETY: the word is aligned and was allocated. We touch it only so.
        let word = unsafe { AtomicU64::from_ptr(self.start.add(at - at % 8).cast()) };
        word.load(Ordering::Acquire).to_ne_bytes()[at % 8]
    }

    #[inline]
    pub fn set_last_byte(&mut self, span: Span, byte: u8) {
        assert!(self.dm.raw().is_null() && span.length > 0);
        self.loans.assert_allow(span.slot, Use::Reading);
        let at = self.offset(span) + span.length as usize - 1;
        // SAFETY: the byte is in bounds, no reference to it is held, and the device only reads it.
        unsafe { self.start.add(at).write_volatile(byte) };
    }

    pub fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        let (offset, length) = (self.offset(span), span.length as usize);
        self.loans.assert_allow(span.slot, Use::Writing);
        // SAFETY: the span is in bounds, and not lent to the device.
        edit(unsafe { slice::from_raw_parts_mut(self.start.add(offset), length) });
        Ok(self.copy(Verb::CopyToDm, offset, length)?)
    }

    /// Between device memory, if that is what this is, and the host's copy.
    fn copy(&mut self, way: Verb, offset: usize, length: usize) -> VerbResult<()> {
        let (dm, from) = (self.dm.raw(), offset - offset % DEVICE_WORD);
        let length = (offset + length).next_multiple_of(DEVICE_WORD) - from;
        // SAFETY: device memory and its copy on the host are both whole words long.
        way.check(unsafe {
            let (host, at) = (self.start.add(from).cast(), from as u64);
            match dm.as_ref().map(|dm| (dm.memcpy_to_dm, dm.memcpy_from_dm)) {
                Some((Some(copy), _)) if way == Verb::CopyToDm => copy(dm, at, host, length),
                Some((_, Some(copy))) if way == Verb::CopyFromDm => copy(host, dm, at, length),
                _ => 0,
            }
        })
    }

    /// Memory that stays registered is never freed, since the device may still write it.
    pub fn release(&mut self) -> VerbResult<()> {
        let mut start = mem::replace(&mut self.start, ptr::null_mut());
        self.mr.release()?;
        // SAFETY: the memory is ours, and is no longer registered.
        unsafe { self.allocator.free(&mut start) };
        self.dm.release()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
