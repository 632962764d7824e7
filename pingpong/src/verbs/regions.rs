//! A protection domain, and the memory that is registered in it.

use super::domain::Domain;
use super::extended;
use super::region::Region;
use super::{Adapter, Inspect, RemoteBuffer, Rights, Slots, Span};
use crate::diagnosis::{Error, Finding, Result, Verb, VerbError, VerbResult, over_limit};
use crate::facts::{GpuAbilities, GpuInUse};
use crate::gpu::Gpu;
use crate::settings::{MAX_SIZE, Memory, Op};
use crate::{locked_memory, rdma_cgroup};

/// The most bytes that a run registers in one region, beyond its first slot.
pub const MAX_REGION_BYTES: u64 = 4 << 30;

/// The regions of one protection domain. The fields drop in order, so the domain outlasts the
/// regions.
pub struct Regions {
    pub(super) all: Vec<Region>,
    /// Regions of earlier runs, which are still registered, and which no request or peer names.
    spare: Vec<Region>,
    pub(super) domain: Domain,
}

impl Regions {
    pub fn new(adapter: &Adapter, memory: Memory) -> Result<Self> {
        let domain = Domain::alloc(adapter, memory).map_err(|error| {
            Error::from(error).because_all(rdma_cgroup::blame(error, &adapter.name()))
        })?;
        Ok(Self { all: Vec::new(), spare: Vec::new(), domain })
    }

    pub fn on_gpu(adapter: &Adapter, gpu: Gpu) -> Result<Self> {
        let mut regions = Self::new(adapter, Memory::Gpu)?;
        regions.domain.gpu = Some(gpu);
        Ok(regions)
    }

    pub fn gpu_in_use(&self) -> Option<GpuInUse> {
        let GpuAbilities { number, address, name, .. } =
            self.domain.gpu.as_ref()?.abilities.clone();
        Some(GpuInUse { number, address, name, registration: self.domain.registration.get()? })
    }

    /// Begins a run with its `first` slot, full of `fill`.
    pub fn begin(mut self, first: Slots, fill: u8, rights: Rights) -> Result<Self> {
        assert!(self.all.is_empty(), "an earlier run's regions were not retired");
        self.register(first, fill, rights)?;
        Ok(self)
    }

    /// Ends a run. Its smaller regions stay registered, up to `max_bytes` in all, so that a later
    /// run of the same shape need not register them again.
    pub fn retire(&mut self, max_bytes: u64) {
        self.spare.append(&mut self.all);
        self.spare.sort_by_key(|region| region.slots.bytes());
        let mut total = 0;
        self.spare.retain(|region| {
            total += region.slots.bytes().max(1);
            total <= max_bytes
        });
    }

    /// Registers `count` slots of `length` bytes, on which the peer may perform `op`. They
    /// have the ordering of the first slot.
    pub fn add(&mut self, count: u32, length: u32, op: Op) -> Result<Slots> {
        let slots = Slots::new(self.all.len() as u32, count, length);
        over_limit("the bytes of buffer for this run", slots.bytes(), MAX_REGION_BYTES)?;
        let Rights { sink, any_order, .. } = self.all[0].rights;
        let rights = Rights { sink: sink && op == Op::Send, any_order, ..Rights::NONE.and(op) };
        self.register(slots, 0, rights)?;
        Ok(slots)
    }

    fn register(&mut self, slots: Slots, fill: u8, rights: Rights) -> Result<()> {
        if rights.peer_can_access() && self.domain.memory == Memory::ImplicitOnDemand {
            return Err(Error::rule("an implicit region would open all memory to the peer"));
        }
        let mut region = self.spare_or_new(slots, rights)?;
        // SAFETY: the region is new, or the queues that used it are closed.
        unsafe { region.reset(fill) }?;
        self.all.push(region);
        Ok(())
    }

    fn spare_or_new(&mut self, slots: Slots, rights: Rights) -> Result<Region> {
        let fits = |spare: &Region| {
            spare.rights == rights
                && spare.slots.count == slots.count
                && spare.slots.length == slots.length
                && spare.slots.bytes() == slots.bytes()
        };
        if let Some(position) = self.spare.iter().position(fits) {
            let mut region = self.spare.swap_remove(position);
            region.slots = slots;
            return Ok(region);
        }
        let total = self.bytes() + slots.bytes();
        // SAFETY: the domain is dropped after the regions.
        unsafe {
            Region::new(&self.domain, slots, rights, total, |error| self.explain(error, total))
        }
    }

    fn explain(&self, error: VerbError, total: u64) -> Error {
        let cause = match (error.verb, total) {
            (Verb::RegisterMr, 0) => {
                Some(Finding::Range { name: "-s".into(), value: 0, min: 1, max: MAX_SIZE.into() })
            }
            (Verb::RegisterMr, needed) => locked_memory::blame(error, needed),
            (Verb::AllocBuffer, _) if self.memory() == Memory::HugePages => {
                Some(Finding::NoHugePages)
            }
            _ => None,
        };
        let cause = cause.or_else(|| rdma_cgroup::blame(error, &self.adapter().name()));
        Error::from(error).because_all(cause)
    }

    pub fn adapter(&self) -> &Adapter {
        &self.domain.adapter
    }

    pub fn memory(&self) -> Memory {
        self.domain.memory
    }

    pub fn bytes(&self) -> u64 {
        self.all.iter().map(|region| region.slots.bytes()).sum()
    }

    pub fn remote_name(&self, slots: Slots) -> RemoteBuffer {
        self.all[slots.region as usize].remote_name()
    }

    /// Faults in region 0.
    pub fn prefetch(&self) -> VerbResult<()> {
        const PREFETCH_WRITE: u32 = 1;
        const FLUSH: u32 = 1;
        let mut sge = self.all[0].sge(self.all[0].slots.span(0));
        // SAFETY: the domain is live, and the list is one entry long.
        Verb::Prefetch.check(unsafe {
            extended::advise_mr(self.domain.raw(), PREFETCH_WRITE, FLUSH, &mut sge, 1)
        })
    }

    pub fn read(&mut self, span: Span, inspect: impl Inspect) -> Result<()> {
        self.all[span.region as usize].read(span, inspect)
    }

    pub fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        self.all[span.region as usize].write(span, edit)
    }

    /// Frees everything as dropping does, but reports the first object that the device would not
    /// free.
    pub fn close(mut self) -> VerbResult<()> {
        for region in self.all.iter_mut().chain(&mut self.spare) {
            region.release()?;
        }
        self.domain.parent.release()?;
        self.domain.plain.release()?;
        self.domain.adapter.close()
    }
}
