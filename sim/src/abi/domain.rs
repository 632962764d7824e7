//! Protection domains.

use super::context::device_of;
use super::handle::{Handle, Kind, Object, Use};
use super::{object, status};
use crate::driver::{Device, Share};
use crate::nic::Domain;
use crate::{Result, require};
use pingpong_adapters::Feature;
use rdma_sys::*;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub struct Pd {
    pub device: Arc<Device>,
    pub context: *mut ibv_context,
    /// The domain's identity. A parent domain shares the identity of the domain that it wraps.
    pub domain: Domain,
    _wrapped: Option<Use<Pd>>,
    _share: Share,
}

impl Object for Pd {
    type Public = ibv_pd;
    const KIND: Kind = Kind::Pd;
}

fn create(context: *mut ibv_context, wrapped: Option<Handle<Pd>>) -> Result<Handle<Pd>> {
    static DOMAINS: AtomicU32 = AtomicU32::new(0);
    let device = device_of(context)?;
    if let Some(pd) = wrapped {
        device.require_own(&pd.device)?;
    }
    let domain = wrapped.map_or_else(|| DOMAINS.fetch_add(1, Relaxed), |pd| pd.domain);
    let _share = device.domains.take(1)?;
    let pd = Pd { device, context, domain, _wrapped: wrapped.map(Handle::used), _share };
    Handle::create(|_| Ok((ibv_pd { context, handle: domain }, pd)))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    object(|| create(context, None))
}

pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    attr: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    const ALLOW_CC_UNPROTECTED_ALLOC: u32 = 1 << 2;
    object(|| {
        require(!attr.is_null(), libc::EINVAL)?;
        // SAFETY: every version of the struct has these two fields.
        let (pd, mask) = unsafe { ((*attr).pd, (*attr).comp_mask) };
        let wrapped = Handle::<Pd>::find(pd)?;
        if mask & ALLOW_CC_UNPROTECTED_ALLOC != 0 {
            wrapped.device.require(Feature::UnprotectedMemory)?;
        }
        create(context, Some(wrapped))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    status(|| Handle::<Pd>::find(pd)?.destroy().map(drop))
}
