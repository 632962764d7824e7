//! A protection domain, and the kind of memory that is registered in it.

use super::handle::{Owned, Plain};
use super::{Adapter, extended};
use crate::diagnosis::{Verb, VerbResult};
use crate::facts::Registration;
use crate::gpu::Gpu;
use crate::settings::Memory;
use rdma_sys::{ibv_alloc_pd, ibv_parent_domain_init_attr, ibv_pd};
use std::cell::Cell;

const ALLOW_CC_UNPROTECTED_ALLOC: u32 = 1 << 2;

pub(super) struct Domain {
    /// Unprotected memory needs a parent domain, which then stands in for the plain one.
    pub parent: Owned<ibv_pd>,
    pub plain: Owned<ibv_pd>,
    pub adapter: Adapter,
    pub memory: Memory,
    /// The GPU that has the memory, and the way in which its first region was registered.
    pub gpu: Option<Gpu>,
    pub registration: Cell<Option<Registration>>,
}

impl Domain {
    pub fn alloc(adapter: &Adapter, memory: Memory) -> VerbResult<Self> {
        let is_unprotected = memory == Memory::Unprotected;
        let verb = if is_unprotected { Verb::AllocBasePd } else { Verb::AllocPd };
        // SAFETY: the context is open, and outlasts the domain.
        let plain = unsafe { Owned::create(verb, || ibv_alloc_pd(adapter.raw())) }?;
        let mut parent = Owned::NONE;
        if is_unprotected {
            // SAFETY: the context and the plain domain both outlast the parent domain.
            parent = unsafe {
                let mut attr = ibv_parent_domain_init_attr {
                    pd: plain.raw(),
                    comp_mask: ALLOW_CC_UNPROTECTED_ALLOC,
                    ..Plain::zeroed()
                };
                let alloc = || extended::alloc_parent_domain(adapter.raw(), &mut attr);
                Owned::create(Verb::AllocParentDomain, alloc)
            }?;
        }
        Ok(Self {
            parent,
            plain,
            adapter: adapter.clone(),
            memory,
            gpu: None,
            registration: Cell::new(None),
        })
    }

    pub fn raw(&self) -> *mut ibv_pd {
        if self.memory == Memory::Unprotected { self.parent.raw() } else { self.plain.raw() }
    }
}
