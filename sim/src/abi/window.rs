//! Memory windows.

use super::domain::Pd;
use super::handle::{Handle, Kind, Object, Use};
use super::memory::Mr;
use super::qp::Qp;
use super::{object, status};
use crate::nic::{Binding, Work};
use crate::{Result, require};
use rdma_sys::ibv_mw_type::*;
use rdma_sys::*;
use std::ffi::c_int;

struct Mw {
    first_key: u32,
    kind: u32,
    pd: Use<Pd>,
}

impl Object for Mw {
    type Public = ibv_mw;
    const KIND: Kind = Kind::Mw;
}

pub extern "C" fn alloc_mw(pd: *mut ibv_pd, kind: u32) -> *mut ibv_mw {
    object(|| {
        let pd = Handle::<Pd>::find(pd)?;
        require(matches!(kind, IBV_MW_TYPE_1 | IBV_MW_TYPE_2), libc::EINVAL)?;
        let rkey = pd.device.lock().regions.add_window(pd.domain, kind == IBV_MW_TYPE_2)?;
        pd.device.expose();
        let verbs = ibv_mw { context: pd.context, pd: pd.raw(), rkey, handle: rkey, type_: kind };
        Handle::create(|_| Ok((verbs, Mw { first_key: rkey, kind, pd: pd.used() })))
    })
}

pub extern "C" fn dealloc_mw(mw: *mut ibv_mw) -> c_int {
    status(|| {
        let mw = Handle::<Mw>::find(mw)?.destroy()?;
        let mut nic = mw.pd.device.lock();
        nic.catch_up();
        nic.regions.windows.remove(mw.first_key);
        Ok(())
    })
}

/// Returns the work that binds a window. Each type of window has its own verb for binding, so the
/// window must be of type `kind`.
pub fn binding(
    qp: &Qp,
    mw: *mut ibv_mw,
    kind: u32,
    key: u32,
    to: &ibv_mw_bind_info,
) -> Result<Work> {
    let mw = Handle::<Mw>::find(mw)?;
    let mr = Handle::<Mr>::optional(to.mr)?;
    require(mw.kind == kind, libc::EINVAL)?;
    qp.device.require_own(&mw.pd.device)?;
    if let Some(mr) = mr {
        qp.device.require_own(&mr.device)?;
    }
    Ok(Work::Bind(Binding {
        window: mw.first_key,
        key,
        region: mr.map_or(0, |mr| mr.key),
        address: to.addr,
        length: to.length,
        access: to.mw_access_flags,
    }))
}
