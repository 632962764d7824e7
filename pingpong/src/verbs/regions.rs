//! A protection domain, and the memory that is registered in it.

use super::adapter::Adapter;
use super::extended;
use super::handle::Result;
use super::memory::{Domain, Region};
use super::slots::{RemoteBuffer, Slots, Span};
use crate::diagnosis::{Verb, VerbError};
use crate::settings::{Memory, Op};

/// Fields drop in order.
pub struct Regions {
    pub(super) all: Vec<Region>,
    pub(super) domain: Domain,
}

impl Regions {
    /// Starts with region 0: one slot of exactly `length` bytes, as the originals register.
    pub fn new(adapter: &Adapter, memory: Memory, length: u32, fill: u8) -> Result<Self> {
        let mut regions = Self { all: Vec::new(), domain: Domain::alloc(adapter, memory)? };
        regions.register(Slots { region: 0, count: 1, length }, length.into(), fill, Op::Send)?;
        Ok(regions)
    }

    /// Registers `count` slots of `length` bytes, on which the peer may make `exposed_to`.
    pub fn add(&mut self, count: u32, length: u32, exposed_to: Op) -> Result<Slots> {
        let slots = Slots { region: self.all.len() as u32, count, length };
        self.register(slots, slots.stride() * u64::from(count), 0, exposed_to).map(|()| slots)
    }

    fn register(&mut self, slots: Slots, bytes: u64, fill: u8, exposed_to: Op) -> Result<()> {
        let bytes = isize::try_from(bytes).map_err(|_| Verb::AllocBuffer.failed(libc::ENOMEM))?;
        // SAFETY: the domain is dropped after the regions.
        self.all
            .push(unsafe { Region::new(&self.domain, slots, bytes as usize, fill, exposed_to) }?);
        Ok(())
    }

    pub fn adapter(&self) -> &Adapter {
        &self.domain.adapter
    }

    pub fn bytes(&self) -> u64 {
        self.all.iter().map(|region| region.bytes as u64).sum()
    }

    pub fn remote_name(&self, slots: Slots) -> RemoteBuffer {
        self.all[slots.region as usize].remote
    }

    /// Faults in region 0.
    pub fn prefetch(&self) -> Result<()> {
        const PREFETCH_WRITE: u32 = 1;
        const FLUSH: u32 = 1;
        let mut whole = self.all[0].sge(self.all[0].slots.span(0));
        // SAFETY: the domain is live, and the list is one entry long.
        Verb::Prefetch.check(unsafe {
            extended::advise_mr(self.domain.raw(), PREFETCH_WRITE, FLUSH, &mut whole, 1)
        })
    }

    /// Shows `span` to `look`, in one or more parts, each with its offset.
    pub fn read<E: From<VerbError>>(
        &mut self,
        span: Span,
        look: impl FnMut(usize, &[u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.all[span.region as usize].read(span, look)
    }

    pub fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        self.all[span.region as usize].write(span, edit)
    }

    /// As dropping, but reports the first object that the device would not give up.
    pub fn close(mut self) -> Result<()> {
        self.all.iter_mut().try_for_each(Region::release)?;
        self.domain.parent.release()?;
        self.domain.plain.release()?;
        self.domain.adapter.close()
    }
}
