//! Protection domains, and one registered region of any kind.

use super::adapter::Adapter;
use super::extended::{self, BufferVerbs};
use super::handle::{Owned, Plain, Result};
use super::loans::{Loans, Use};
use super::slots::{RemoteBuffer, Slots, Span};
use crate::diagnosis::{Verb, VerbError};
use crate::os;
use crate::settings::{Memory, Op};
use rdma_sys::{ibv_access_flags as Flags, *};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{ptr, slice};

pub(super) struct Domain {
    /// For unprotected memory, a parent domain. It then stands in for the plain one.
    pub parent: Owned<ibv_pd>,
    pub plain: Owned<ibv_pd>,
    pub adapter: Adapter,
    pub memory: Memory,
}

impl Domain {
    pub fn alloc(adapter: &Adapter, memory: Memory) -> Result<Self> {
        const ALLOW_CC_UNPROTECTED_ALLOC: u32 = 1 << 2;
        // SAFETY: the context is open, and outlasts both domains.
        unsafe {
            let (plain, mut parent) =
                (Owned::created(ibv_alloc_pd(adapter.raw()), Verb::AllocPd)?, Owned::NONE);
            if memory == Memory::Unprotected {
                let (pd, comp_mask) = (plain.raw(), ALLOW_CC_UNPROTECTED_ALLOC);
                let mut attr = ibv_parent_domain_init_attr { pd, comp_mask, ..Plain::zeroed() };
                let raw = extended::alloc_parent_domain(adapter.raw(), &mut attr);
                parent = Owned::created(raw, Verb::AllocParentDomain)?;
            }
            Ok(Self { parent, plain, adapter: adapter.clone(), memory })
        }
    }

    pub fn raw(&self) -> *mut ibv_pd {
        if self.memory == Memory::Unprotected { self.parent.raw() } else { self.plain.raw() }
    }
}

/// The right to make `op` on a region, or through a QP.
pub(super) fn remote_access(op: Op) -> u32 {
    match op {
        Op::Send => 0,
        Op::Write => Flags::IBV_ACCESS_REMOTE_WRITE.0,
        Op::Read => Flags::IBV_ACCESS_REMOTE_READ.0,
    }
}

/// Page-aligned memory comes from `malloc`, because C harnesses may free or replace it, or else
/// from the provider.
#[derive(Clone, Copy)]
pub struct Allocator(Option<(BufferVerbs, *mut c_void)>);

impl Allocator {
    fn alloc(domain: &Domain, bytes: usize) -> Result<(Self, *mut u8)> {
        let (mut start, mut handle) = (ptr::null_mut(), ptr::null_mut());
        if domain.memory != Memory::Unprotected {
            // SAFETY: the alignment is a power of two, and `start` outlives the call.
            let status = unsafe { libc::posix_memalign(&mut start, os::page_size(), bytes.max(1)) };
            return Verb::AllocBuffer.check(status).map(|()| (Self(None), start.cast()));
        }
        let verbs = BufferVerbs::find().ok_or(Verb::AllocBuffer.failed(libc::EOPNOTSUPP))?;
        // SAFETY: the domain is live, and `handle` outlives the call.
        start = unsafe { (verbs.alloc)(domain.raw(), bytes, &mut handle) };
        if start.is_null() {
            return Err(Verb::AllocBuffer.failed_with_errno());
        }
        Ok((Self(Some((verbs, handle))), start.cast()))
    }

    /// # Safety
    /// `start` came from this allocator, and nothing uses it any more.
    pub(super) unsafe fn free(self, start: *mut u8) {
        // SAFETY: the memory goes back to where it came from.
        unsafe {
            match self.0 {
                Some((verbs, handle)) => (verbs.free)(handle),
                None => libc::free(start.cast()),
            }
        }
    }
}

pub(super) struct Region {
    pub mr: Owned<ibv_mr>,
    /// With this, `start` is a copy on the host that reads and writes pass through.
    pub on_device: Owned<ibv_dm>,
    /// Null once the memory is no longer ours.
    pub start: *mut u8,
    pub allocator: Allocator,
    pub bytes: usize,
    pub slots: Slots,
    /// What the peer may do to it.
    pub exposed_to: Op,
    pub loans: Loans,
    pub remote: RemoteBuffer,
    local_key: u32,
}

impl Region {
    /// # Safety
    /// The domain outlasts the result.
    pub unsafe fn new(
        domain: &Domain,
        slots: Slots,
        bytes: usize,
        fill: u8,
        exposed_to: Op,
    ) -> Result<Self> {
        let (allocator, start) = Allocator::alloc(domain, bytes)?;
        let (mr, on_device, loans, remote) =
            (Owned::NONE, Owned::NONE, Loans::new(slots.count), RemoteBuffer::default());
        let mut region = Self {
            mr,
            on_device,
            start,
            allocator,
            bytes,
            slots,
            exposed_to,
            loans,
            remote,
            local_key: 0,
        };
        let (pd, address) = (domain.raw(), start.cast());
        let access = Flags::IBV_ACCESS_LOCAL_WRITE.0 | remote_access(exposed_to);
        let on_demand = (access | Flags::IBV_ACCESS_ON_DEMAND.0) as i32;
        // SAFETY: the domain is live, and `start` has `bytes` that stay until the region is
        // deregistered. No request names them yet, and no peer has their key.
        unsafe {
            let mr = match (domain.memory, allocator.0) {
                (Memory::OnDevice, _) => {
                    let mut attr = ibv_alloc_dm_attr { length: bytes, ..Plain::zeroed() };
                    let raw = extended::alloc_dm(domain.adapter.raw(), &mut attr);
                    region.on_device = Owned::created(raw, Verb::AllocDm)?;
                    extended::reg_dm_mr(pd, raw, 0, bytes, access | Flags::IBV_ACCESS_ZERO_BASED.0)
                }
                (_, Some((verbs, handle))) => {
                    (verbs.register)(pd, handle, address, bytes, access as i32)
                }
                (Memory::ImplicitOnDemand, _) => {
                    ibv_reg_mr(pd, ptr::null_mut(), usize::MAX, on_demand)
                }
                (Memory::OnDemand, _) => ibv_reg_mr(pd, address, bytes, on_demand),
                _ => ibv_reg_mr(pd, address, bytes, access as i32),
            };
            region.mr = Owned::created(mr, Verb::RegisterMr)?;
            let address = if domain.memory == Memory::OnDevice { 0 } else { start as u64 };
            region.remote = RemoteBuffer { address, key: (*mr).rkey };
            region.local_key = (*mr).lkey;
            start.write_bytes(fill, bytes);
        }
        region.copy(Verb::CopyToDm, 0, bytes).map(|()| region)
    }

    /// Where `span` starts. Panics unless it lies in one slot.
    #[inline]
    fn offset(&self, span: Span) -> usize {
        let end = u64::from(span.offset) + u64::from(span.length);
        assert!(
            span.slot < self.slots.count && end <= self.slots.length.into(),
            "span outside its slot"
        );
        (u64::from(span.slot) * self.slots.stride()) as usize + span.offset as usize
    }

    #[inline]
    pub fn sge(&self, span: Span) -> ibv_sge {
        let addr = self.remote.address + self.offset(span) as u64;
        ibv_sge { addr, length: span.length, lkey: self.local_key }
    }

    /// Shows `span` to `look`. What the peer may be writing is shown as copies, a page at a time.
    pub fn read<E: From<VerbError>>(
        &mut self,
        span: Span,
        mut look: impl FnMut(usize, &[u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let (offset, length) = (self.offset(span), span.length as usize);
        if self.exposed_to != Op::Write {
            self.loans.assert_allow(span.slot, Use::Reading);
        } else if self.on_device.raw().is_null() {
            assert!(offset % 8 == 0, "a span that does not start a word");
            // SAFETY: the words are aligned and in the slot's stride. We touch them only so.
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

    pub fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        let (offset, length) = (self.offset(span), span.length as usize);
        self.loans.assert_allow(span.slot, Use::Writing);
        // SAFETY: the span is in bounds, and not lent to the device.
        edit(unsafe { slice::from_raw_parts_mut(self.start.add(offset), length) });
        self.copy(Verb::CopyToDm, offset, length)
    }

    /// Between device memory, if that is what this is, and the host's copy.
    fn copy(&mut self, way: Verb, offset: usize, length: usize) -> Result<()> {
        // mlx5 copies only whole, aligned 4-byte words.
        let (dm, from) = (self.on_device.raw(), offset & !3);
        let length = (offset + length).next_multiple_of(4).min(self.bytes) - from;
        // SAFETY: the range lies in the region, on the host and on the device.
        way.check(unsafe {
            let host = self.start.add(from).cast();
            match dm.as_ref().map(|dm| (dm.memcpy_to_dm, dm.memcpy_from_dm)) {
                Some((Some(copy), _)) if way == Verb::CopyToDm => {
                    copy(dm, from as u64, host, length)
                }
                Some((_, Some(copy))) if way == Verb::CopyFromDm => {
                    copy(host, dm, from as u64, length)
                }
                _ => 0,
            }
        })
    }

    /// Memory that stays registered is never freed, since the device may still write it.
    pub fn release(&mut self) -> Result<()> {
        let start = std::mem::replace(&mut self.start, ptr::null_mut());
        self.mr.release()?;
        if !start.is_null() {
            // SAFETY: the memory is ours, and is no longer registered.
            unsafe { self.allocator.free(start) };
        }
        self.on_device.release()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
