//! Giving an adapter a GPU's memory: as a dma-buf, or else through peermem.

use super::domain::Domain;
use super::handle::Owned;
use super::{Adapter, extended};
use crate::causes::gpus;
use crate::diagnosis::{Error, Finding, Kind, Result, Verb, VerbResult};
use crate::facts::Registration;
use crate::gpu::{Gpu, GpuMemory};
use crate::locked_memory;
use crate::settings::Memory;
use rdma_sys::ibv_mr;
use std::os::fd::AsRawFd;

/// Registers the first `bytes` of the memory, of the `total` that the run needs. All regions of one
/// domain go the same way, so that a run can say which it has taken.
///
/// # Safety
/// The memory and the domain outlast the result.
pub(super) unsafe fn register(
    domain: &Domain,
    gpu: &Gpu,
    memory: &GpuMemory,
    bytes: usize,
    access: u32,
    total: u64,
) -> Result<Owned<ibv_mr>> {
    let Gpu { abilities, card, .. } = gpu;
    let mut causes = Vec::new();
    for way in [Registration::DmaBuf, Registration::Peermem] {
        if domain.registration.get().is_some_and(|earlier| earlier != way) {
            continue;
        }
        // SAFETY: both functions have the contract of this one.
        let registered = unsafe {
            match way {
                Registration::DmaBuf => as_dmabuf(domain, gpu, memory, bytes, access),
                Registration::Peermem => through_peermem(domain, gpu, memory, bytes, access, total),
            }
        };
        match registered {
            Ok(mr) => {
                domain.registration.set(Some(way));
                return Ok(mr);
            }
            Err(error) => causes.extend(error.findings().cloned()),
        }
    }
    if let Some(common) = gpus::common_obstacle(abilities, card.as_ref(), total) {
        // What is missing stays missing with a larger BAR, so only the bare failures are explained.
        causes.retain(|cause| {
            common != Finding::NoGpuDirect && !matches!(cause, Finding::VerbFailed { .. })
        });
        causes.insert(0, common);
    }
    let device = domain.adapter.name();
    Err(Kind::Unsupported
        .because(Finding::GpuUnregistered { device, gpu: abilities.address.clone() })
        .because_all(causes))
}

unsafe fn as_dmabuf(
    domain: &Domain,
    gpu: &Gpu,
    memory: &GpuMemory,
    bytes: usize,
    access: u32,
) -> Result<Owned<ibv_mr>> {
    let mut obstacles: Vec<_> =
        gpus::obstacle_to_export(&gpu.abilities, gpu.card.as_ref()).into_iter().collect();
    if !takes_dmabuf(domain) {
        obstacles.push(Finding::NoDmabufImport { device: domain.adapter.name() });
    }
    if !obstacles.is_empty() {
        return Err(Error::new(Kind::Unsupported).because_all(obstacles));
    }
    // The region keeps the dma-buf alive, so its descriptor may close.
    let exported = memory.export()?;
    let fd = exported.file.as_raw_fd();
    // SAFETY: the domain is live, and the memory outlasts the region.
    Ok(unsafe {
        Owned::create(Verb::RegisterDmabuf, || {
            extended::reg_dmabuf_mr(
                domain.raw(),
                exported.offset,
                bytes,
                memory.address(),
                fd,
                access,
            )
        })
    }?)
}

unsafe fn through_peermem(
    domain: &Domain,
    gpu: &Gpu,
    memory: &GpuMemory,
    bytes: usize,
    access: u32,
    total: u64,
) -> Result<Owned<ibv_mr>> {
    // SAFETY: the domain is live, and the memory outlasts the region.
    let registered = unsafe {
        Owned::create(Verb::RegisterMr, || {
            extended::reg_mr(domain.raw(), memory.address() as *mut u8, bytes, access)
        })
    };
    registered.map_err(|error| {
        match gpus::missing_peermem(&gpu.abilities, gpu.card.as_ref(), error.errno) {
            Some(cause) => Kind::Unsupported.because(cause),
            None => Error::from(error).because_all(locked_memory::blame(error, total)),
        }
    })
}

/// No attribute tells of dma-buf. But only a driver that has it gets as far as a bad descriptor.
fn takes_dmabuf(domain: &Domain) -> bool {
    // SAFETY: the domain is live, and the call can register nothing.
    let refused = unsafe {
        Owned::create(Verb::RegisterDmabuf, || {
            extended::reg_dmabuf_mr(domain.raw(), 0, 0, 0, -1, 0)
        })
    };
    !refused.is_err_and(|error| matches!(error.errno, libc::EOPNOTSUPP | libc::EPROTONOSUPPORT))
}

pub fn has_dmabuf(adapter: &Adapter) -> VerbResult<bool> {
    Ok(takes_dmabuf(&Domain::alloc(adapter, Memory::Pinned)?))
}
