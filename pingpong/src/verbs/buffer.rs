//! Memory of any kind that can be registered, filled and verified.
//!
//! The CPU always works on host memory. Where the buffer itself is elsewhere, the host memory is a
//! staging copy, which `upload` and `download` keep in step with it.

use super::allocator::Allocator;
use super::domain::Domain;
use super::handle::{Owned, Plain};
use super::{extended, gpu_direct};
use crate::diagnosis::{Error, Result, Verb, VerbError, VerbResult};
use crate::gpu::GpuMemory;
use crate::settings::Memory;
use rdma_sys::{ibv_access_flags as Flags, *};
use std::ops::Range;
use std::{ptr, slice};

/// mlx5 copies device memory only in whole, aligned words.
const DEVICE_WORD: usize = 4;

pub(super) struct Buffer {
    /// The start of the host memory, or null once that memory is no longer ours.
    pub host: *mut u8,
    pub allocator: Allocator,
    /// The device memory, if the buffer is there.
    pub dm: Owned<ibv_dm>,
    gpu_memory: Option<GpuMemory>,
    /// The buffer is on the device, and nothing can copy to or from it.
    is_sealed: bool,
    bytes: usize,
}

impl Buffer {
    /// # Safety
    /// The domain outlasts the result.
    unsafe fn alloc(domain: &Domain, bytes: usize) -> VerbResult<Self> {
        // SAFETY: the domain is live.
        let (allocator, host) =
            unsafe { Allocator::alloc(domain.memory, domain.raw(), whole_words(bytes)) }?;
        let mut buffer =
            Self { host, allocator, dm: Owned::NONE, gpu_memory: None, is_sealed: false, bytes };
        if domain.memory == Memory::OnDevice {
            buffer.is_sealed = !domain.adapter.capabilities()?.copies_device_memory();
            let length = bytes.next_multiple_of(DEVICE_WORD);
            // SAFETY: the context is open, and outlasts the domain.
            buffer.dm = unsafe {
                let mut attr = ibv_alloc_dm_attr { length, ..Plain::zeroed() };
                Owned::create(Verb::AllocDm, || extended::alloc_dm(domain.adapter.raw(), &mut attr))
            }?;
        }
        Ok(buffer)
    }

    /// Returns a buffer that is registered for local writes, and for the peer's `remote_access`.
    /// With it, the run has `total` bytes. `explain` adds the cause to the failure of a verb.
    ///
    /// # Safety
    /// The domain outlasts the buffer, and the buffer outlasts its registration.
    pub unsafe fn registered(
        domain: &Domain,
        bytes: usize,
        remote_access: u32,
        total: u64,
        explain: impl Fn(VerbError) -> Error,
    ) -> Result<(Self, Owned<ibv_mr>)> {
        let access = Flags::IBV_ACCESS_LOCAL_WRITE.0 | remote_access;
        // SAFETY: the caller keeps each for as long as these calls need.
        unsafe {
            let mut buffer = Self::alloc(domain, bytes).map_err(&explain)?;
            let mr = match &domain.gpu {
                Some(gpu) => {
                    let memory = buffer.gpu_memory.insert(gpu.allocate(bytes)?);
                    gpu_direct::register(domain, gpu, memory, bytes.max(1), access, total)?
                }
                None => buffer.register(domain, access).map_err(explain)?,
            };
            Ok((buffer, mr))
        }
    }

    /// # Safety
    /// The domain is the buffer's own, and the buffer outlasts the result.
    unsafe fn register(&self, domain: &Domain, mut access: u32) -> VerbResult<Owned<ibv_mr>> {
        if domain.memory.is_on_demand() {
            access |= Flags::IBV_ACCESS_ON_DEMAND.0;
        }
        let pd = domain.raw();
        // SAFETY: the domain is live, and the memory stays until it is deregistered.
        unsafe {
            Owned::create(Verb::RegisterMr, || match (domain.memory, self.allocator) {
                (Memory::OnDevice, _) => {
                    let access = access | Flags::IBV_ACCESS_ZERO_BASED.0;
                    extended::reg_dm_mr(pd, self.dm.raw(), 0, self.bytes, access)
                }
                (_, Allocator::Provider(verbs, handle)) => {
                    (verbs.register)(pd, handle, self.host.cast(), self.bytes, access as i32)
                }
                (Memory::ImplicitOnDemand, _) => {
                    extended::reg_mr(pd, ptr::null_mut(), usize::MAX, access)
                }
                _ => extended::reg_mr(pd, self.host, self.bytes, access),
            })
        }
    }

    /// Returns how many bytes of host memory there are.
    pub fn host_bytes(&self) -> usize {
        whole_words(self.bytes)
    }

    /// Returns whether the host memory is only a staging copy, which the device never touches.
    #[inline]
    pub fn is_staged(&self) -> bool {
        !self.dm.raw().is_null() || self.gpu_memory.is_some()
    }

    /// Returns the address by which the device knows the first byte.
    pub fn device_address(&self) -> u64 {
        match &self.gpu_memory {
            Some(memory) => memory.address(),
            None if self.is_staged() => 0,
            None => self.host as u64,
        }
    }

    /// # Safety
    /// No request that is outstanding names the buffer, and no peer can reach it.
    pub unsafe fn fill(&mut self, byte: u8) -> Result<()> {
        // SAFETY: that much was allocated, and nothing else is using it.
        unsafe { self.host.write_bytes(byte, self.host_bytes()) };
        // Only a check needs the contents, and that fails when it asks for them.
        if self.is_sealed { Ok(()) } else { self.upload(0..self.bytes) }
    }

    /// Copies `range` from the staging copy to the device, if the buffer is staged.
    pub fn upload(&mut self, range: Range<usize>) -> Result<()> {
        match &self.gpu_memory {
            // SAFETY: the range lies in the staging copy, which only we touch.
            Some(memory) => memory.upload(range.start, unsafe {
                slice::from_raw_parts(self.host.add(range.start), range.len())
            }),
            None => Ok(self.copy_to_dm(range)?),
        }
    }

    /// Copies `range` from the device to the staging copy, if the buffer is staged.
    pub fn download(&mut self, range: Range<usize>) -> Result<()> {
        match &self.gpu_memory {
            // SAFETY: the range lies in the staging copy, which only we touch.
            Some(memory) => memory.download(range.start, unsafe {
                slice::from_raw_parts_mut(self.host.add(range.start), range.len())
            }),
            None => Ok(self.copy_from_dm(range)?),
        }
    }

    fn copy_to_dm(&mut self, range: Range<usize>) -> VerbResult<()> {
        if self.is_sealed {
            return Err(Verb::CopyToDm.failed(libc::EOPNOTSUPP));
        }
        let dm = self.dm.raw();
        let (start, length) = in_device_words(range);
        // SAFETY: device memory and its staging copy are both whole words long.
        Verb::CopyToDm.check(unsafe {
            let copy = dm.as_ref().and_then(|dm| dm.memcpy_to_dm);
            copy.map_or(0, |copy| copy(dm, start as u64, self.host.add(start).cast(), length))
        })
    }

    fn copy_from_dm(&mut self, range: Range<usize>) -> VerbResult<()> {
        if self.is_sealed {
            return Err(Verb::CopyFromDm.failed(libc::EOPNOTSUPP));
        }
        let dm = self.dm.raw();
        let (start, length) = in_device_words(range);
        // SAFETY: device memory and its staging copy are both whole words long.
        Verb::CopyFromDm.check(unsafe {
            let copy = dm.as_ref().and_then(|dm| dm.memcpy_from_dm);
            copy.map_or(0, |copy| copy(self.host.add(start).cast(), dm, start as u64, length))
        })
    }

    /// Gives up the host's and the GPU's memory without freeing it.
    pub fn leak_memory(&mut self) {
        self.host = ptr::null_mut();
        std::mem::forget(self.gpu_memory.take());
    }

    /// # Safety
    /// The buffer is not registered.
    pub unsafe fn free(&mut self) -> VerbResult<()> {
        // SAFETY: the memory is null, or ours and out of the device's reach.
        unsafe { self.allocator.free(&mut self.host) };
        self.gpu_memory = None;
        self.dm.release()
    }
}

/// Memory that a peer may be writing is read in 64-bit words, so it must end with a whole one.
fn whole_words(bytes: usize) -> usize {
    bytes.next_multiple_of(size_of::<u64>())
}

/// Returns the start and the length of the device's words that cover `range`.
fn in_device_words(range: Range<usize>) -> (usize, usize) {
    let start = range.start - range.start % DEVICE_WORD;
    (start, range.end.next_multiple_of(DEVICE_WORD) - start)
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: a region deregisters its buffer first, or else has it leak its memory.
        let _ = unsafe { self.free() };
    }
}
