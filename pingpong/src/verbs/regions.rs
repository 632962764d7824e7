//! A protection domain, and the memory that is registered in it.

use super::extended;
use super::memory::{Domain, Region};
use super::{Adapter, Look, RemoteBuffer, Rights, Slots, Span};
use crate::diagnosis::{Error, Finding, Result, Verb, VerbResult, over_limit};
use crate::locked_memory;
use crate::settings::{Config, MAX_SIZE, Memory, Op};

/// The most that a run registers beyond its first slot, in one piece.
pub const MAX_REGION_BYTES: u64 = 4 << 30;

/// Fields drop in order.
pub struct Regions {
    pub(super) all: Vec<Region>,
    pub(super) domain: Domain,
}

impl Regions {
    /// Starts with the first slot, full of `fill`.
    pub fn new(adapter: &Adapter, config: &Config, fill: u8, rights: Rights) -> Result<Self> {
        let domain = Domain::alloc(adapter, config.memory())?;
        let mut regions = Self { all: Vec::new(), domain };
        regions.register(Slots::first(&config.settings), fill, rights).map(|_| regions)
    }

    /// Registers `count` slots of `length` bytes, on which the peer may make `op`.
    pub fn add(&mut self, count: u32, length: u32, op: Op) -> Result<Slots> {
        let slots = Slots::new(self.all.len() as u32, count, length);
        over_limit("the bytes of buffer for this run", slots.bytes(), MAX_REGION_BYTES)?;
        let sink = self.all[0].rights.sink && op == Op::Send;
        self.register(slots, 0, Rights { sink, ..Rights::NONE.and(op) })
    }

    fn register(&mut self, slots: Slots, fill: u8, rights: Rights) -> Result<Slots> {
        if rights != Rights::NONE && self.domain.memory == Memory::ImplicitOnDemand {
            return Err(Error::rule("an implicit region would open all memory to the peer"));
        }
        // SAFETY: the domain is dropped after the regions.
        let region =
            unsafe { Region::new(&self.domain, slots, fill, rights) }.map_err(|error| {
                let empty =
                    Finding::Range { name: "-s".into(), value: 0, min: 1, max: MAX_SIZE.into() };
                Error::from(error).because_all(match (error.verb, self.bytes() + slots.bytes()) {
                    (Verb::RegisterMr, 0) => Some(empty),
                    (Verb::RegisterMr, needed) => locked_memory::blame(error, needed),
                    (Verb::AllocBuffer, _) if self.memory() == Memory::HugePages => {
                        Some(Finding::NoHugePages)
                    }
                    _ => None,
                })
            })?;
        self.all.push(region);
        Ok(slots)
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
        let region = &self.all[slots.region as usize];
        RemoteBuffer { address: region.base, key: region.keys[1] }
    }

    /// Faults in region 0.
    pub fn prefetch(&self) -> VerbResult<()> {
        const PREFETCH_WRITE: u32 = 1;
        const FLUSH: u32 = 1;
        let mut whole = self.all[0].sge(self.all[0].slots.span(0));
        // SAFETY: the domain is live, and the list is one entry long.
        Verb::Prefetch.check(unsafe {
            extended::advise_mr(self.domain.raw(), PREFETCH_WRITE, FLUSH, &mut whole, 1)
        })
    }

    pub fn read(&mut self, span: Span, look: impl Look) -> Result<()> {
        self.all[span.region as usize].read(span, look)
    }

    pub fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        self.all[span.region as usize].write(span, edit)
    }

    /// As dropping, but reports the first object that the device would not give up.
    pub fn close(mut self) -> VerbResult<()> {
        self.all.iter_mut().try_for_each(Region::release)?;
        self.domain.parent.release()?;
        self.domain.plain.release()?;
        self.domain.adapter.close()
    }
}
