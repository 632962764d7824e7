//! Protection domains, and registered buffers of every kind.

use super::extended::{self, BufferVerbs};
use super::handle::{Owned, Plain};
use super::{Adapter, Result};
use crate::diagnosis::Verb;
use crate::os;
use crate::settings::Features;
use rdma_sys::{ibv_access_flags as Flags, *};
use serde::{Deserialize, Serialize};
use std::ffi::c_void;
use std::{ptr, slice};

pub(super) struct Domain {
    parent: Owned<ibv_pd>,
    pub(super) plain: Owned<ibv_pd>,
}

impl Domain {
    pub fn alloc(context: &Adapter, unprotected: bool) -> Result<Self> {
        const ALLOW_CC_UNPROTECTED_ALLOC: u32 = 1 << 2;
        // SAFETY: the context is open.
        let plain = Owned::created(unsafe { ibv_alloc_pd(context.raw.0) }, Verb::AllocPd)?;
        let mut parent = Owned::NONE;
        if unprotected {
            let mut attr = ibv_parent_domain_init_attr {
                pd: plain.0,
                comp_mask: ALLOW_CC_UNPROTECTED_ALLOC,
                ..Plain::zeroed()
            };
            // SAFETY: the context is open and the PD is its own.
            let raw = unsafe { extended::alloc_parent_domain(context.raw.0, &mut attr) };
            parent = Owned::created(raw, Verb::AllocParentDomain)?;
        }
        Ok(Self { parent, plain })
    }

    pub fn raw(&self) -> *mut ibv_pd {
        self.parent().unwrap_or(self.plain.0)
    }

    pub fn parent(&self) -> Option<*mut ibv_pd> {
        self.parent.get().map(|_| self.parent.0)
    }

    pub fn release(&mut self) -> Result<()> {
        self.parent.release(Verb::DeallocPd)?;
        self.plain.release(Verb::DeallocPd)
    }
}

/// What the peer may do to a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    None,
    Write,
    Read,
}

impl Access {
    pub(super) fn flags(self) -> u32 {
        match self {
            Self::None => 0,
            Self::Write => Flags::IBV_ACCESS_REMOTE_WRITE.0,
            Self::Read => Flags::IBV_ACCESS_REMOTE_READ.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionId(pub(super) usize);

impl RegionId {
    /// The buffer that every set of resources starts with.
    pub const FIRST: Self = Self(0);
}

/// A part of a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub buffer: RegionId,
    pub slot: u32,
    pub offset: usize,
    pub length: u32,
}

impl Span {
    pub fn after(self, bytes: u32) -> Self {
        Self { offset: self.offset + bytes as usize, length: self.length - bytes, ..self }
    }

    pub fn first(self, length: u32) -> Self {
        Self { length: length.min(self.length), ..self }
    }
}

/// How a peer names a buffer that it may read or write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteBuffer {
    pub address: u64,
    pub key: u32,
}

/// Page-aligned memory: from `malloc`, because C harnesses may free or replace it, or else from
/// the provider.
pub(super) struct HostMemory {
    pub(super) start: *mut u8,
    provided: Option<(BufferVerbs, *mut c_void)>,
}

impl HostMemory {
    fn alloc(domain: &Domain, length: usize) -> Result<Self> {
        let mut start = ptr::null_mut();
        if domain.parent().is_none() {
            // SAFETY: the alignment is a power of two, and `start` outlives the call.
            let status =
                unsafe { libc::posix_memalign(&mut start, os::page_size(), length.max(1)) };
            return Verb::AllocBuffer
                .check(status)
                .map(|()| Self { start: start.cast(), provided: None });
        }
        let verbs = BufferVerbs::find().ok_or(Verb::AllocBuffer.failed(libc::EOPNOTSUPP))?;
        let mut handle = ptr::null_mut();
        // SAFETY: the domain is live, and `handle` outlives the call.
        start = unsafe { (verbs.alloc)(domain.raw(), length, &mut handle) };
        if start.is_null() {
            return Err(Verb::AllocBuffer.failed_with_errno());
        }
        Ok(Self { start: start.cast(), provided: Some((verbs, handle)) })
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and goes back to the allocator that it came from.
        unsafe {
            match self.provided {
                Some((verbs, handle)) => (verbs.free)(handle),
                None => libc::free(self.start.cast()),
            }
        }
    }
}

/// Registered memory. With device memory, `host` is a copy that reads and writes pass through.
pub(super) struct Buffer {
    pub(super) region: Owned<ibv_mr>,
    pub(super) on_device: Owned<ibv_dm>,
    pub(super) host: HostMemory,
    length: usize,
}

impl Buffer {
    pub fn new(
        domain: &Domain,
        length: usize,
        fill: u8,
        features: Features,
        remote: Access,
    ) -> Result<Self> {
        let host = HostMemory::alloc(domain, length)?;
        let (pd, start) = (domain.raw(), host.start.cast::<c_void>());
        let mut access = Flags::IBV_ACCESS_LOCAL_WRITE.0 | remote.flags();
        if features.on_demand() {
            access |= Flags::IBV_ACCESS_ON_DEMAND.0;
        }
        let mut on_device = Owned::NONE;
        // SAFETY: the domain is live, and `host` has `length` bytes that outlive the region.
        let region = unsafe {
            if features.device_memory {
                let mut attr = ibv_alloc_dm_attr { length, ..Plain::zeroed() };
                on_device =
                    Owned::created(extended::alloc_dm((*pd).context, &mut attr), Verb::AllocDm)?;
                extended::reg_dm_mr(
                    pd,
                    on_device.0,
                    0,
                    length,
                    access | Flags::IBV_ACCESS_ZERO_BASED.0,
                )
            } else if let Some((verbs, handle)) = host.provided {
                (verbs.register)(pd, handle, start, length, access as i32)
            } else if features.implicit_odp {
                ibv_reg_mr(pd, ptr::null_mut(), usize::MAX, access as i32)
            } else {
                ibv_reg_mr(pd, start, length, access as i32)
            }
        };
        let mut buffer =
            Self { region: Owned::created(region, Verb::RegisterMr)?, on_device, host, length };
        // SAFETY: `host` has `length` bytes.
        unsafe { buffer.host.start.write_bytes(fill, length) };
        buffer.write(0, length, |_| ())?;
        Ok(buffer)
    }

    /// The address by which the device knows the first byte.
    fn base(&self) -> u64 {
        if self.on_device.get().is_some() { 0 } else { self.host.start as u64 }
    }

    fn assert_holds(&self, offset: usize, length: usize) {
        assert!(offset <= self.length && length <= self.length - offset, "span outside its buffer");
    }

    pub fn sge(&self, offset: usize, length: u32) -> ibv_sge {
        self.assert_holds(offset, length as usize);
        let lkey = self.region.get().map_or(0, |region| region.lkey);
        ibv_sge { addr: self.base() + offset as u64, length, lkey }
    }

    pub fn remote(&self) -> RemoteBuffer {
        RemoteBuffer {
            address: self.base(),
            key: self.region.get().map_or(0, |region| region.rkey),
        }
    }

    pub fn prefetch(&self, domain: &Domain) -> Result<()> {
        const PREFETCH_WRITE: u32 = 1;
        const FLUSH: u32 = 1;
        let mut whole = self.sge(0, self.length as u32);
        // SAFETY: the domain is live, and the list is one entry long.
        Verb::Prefetch.check(unsafe {
            extended::advise_mr(domain.raw(), PREFETCH_WRITE, FLUSH, &mut whole, 1)
        })
    }

    pub fn read(&mut self, offset: usize, length: usize) -> Result<&[u8]> {
        self.assert_holds(offset, length);
        // SAFETY: the range lies in the buffer, on the host and on the device.
        unsafe {
            let start = self.host.start.add(offset);
            if let Some(copy) = self.on_device.get().and_then(|memory| memory.memcpy_from_dm) {
                let (offset, length) = self.whole_words(offset, length);
                let host = self.host.start.add(offset).cast();
                Verb::CopyFromDm.check(copy(host, self.on_device.0, offset as u64, length))?;
            }
            Ok(slice::from_raw_parts(start, length))
        }
    }

    pub fn write(
        &mut self,
        offset: usize,
        length: usize,
        edit: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        self.assert_holds(offset, length);
        // SAFETY: the range lies in the buffer, on the host and on the device.
        unsafe {
            edit(slice::from_raw_parts_mut(self.host.start.add(offset), length));
            if let Some(copy) = self.on_device.get().and_then(|memory| memory.memcpy_to_dm) {
                let (offset, length) = self.whole_words(offset, length);
                let host = self.host.start.add(offset).cast();
                Verb::CopyToDm.check(copy(self.on_device.0, offset as u64, host, length))?;
            }
        }
        Ok(())
    }

    /// mlx5 copies to and from device memory only in whole, aligned 4-byte words.
    fn whole_words(&self, offset: usize, length: usize) -> (usize, usize) {
        let start = offset & !3;
        (start, (offset + length).next_multiple_of(4).min(self.length) - start)
    }

    pub fn release(&mut self) -> Result<()> {
        self.region.release(Verb::DeregisterMr)?;
        self.on_device.release(Verb::FreeDm)
    }
}
