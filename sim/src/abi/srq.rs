//! Shared receive queues.

use super::memory::Pd;
use super::{Use, Users, context::Context, object, status, zeroed};
use crate::driver::Device;
use crate::nic::ReceiveQueue;
use crate::port::MAX_OBJECTS;
use crate::{Result, require};
use pingpong_adapters::{Behaviour, Feature};
use rdma_sys::*;
use std::ffi::c_int;
use std::sync::Arc;

#[repr(C)]
pub struct Srq {
    pub(super) verbs: ibv_srq,
    pub device: Arc<Device>,
    pub index: usize,
    pub(super) users: Users,
    _pd: Use,
}

unsafe fn create_srq(raw_pd: *mut ibv_pd, init: &ibv_srq_init_attr) -> Result<Box<Srq>> {
    let ibv_srq_attr { max_wr, max_sge, .. } = init.attr;
    // SAFETY: see the module `abi`.
    let (pd, device, blank) =
        unsafe { (Pd::of(raw_pd)?.0, &Context::of((*raw_pd).context).device, zeroed()) };
    let Behaviour { queue_depth, sges, .. } = device.settings.adapter;
    device.require(Feature::SharedReceives)?;
    require((1..=queue_depth).contains(&max_wr) && max_sge <= sges, libc::EINVAL)?;
    let verbs =
        ibv_srq { context: pd.verbs.context, srq_context: init.srq_context, pd: raw_pd, ..blank };
    let mut srq = Box::new(Srq {
        verbs,
        device: device.clone(),
        index: 0,
        users: Users::default(),
        _pd: pd.users.add(),
    });
    let mut nic = device.lock();
    require(nic.receive_queues.len() < MAX_OBJECTS, libc::ENOMEM)?;
    srq.index = nic.receive_queues.insert(ReceiveQueue::new(
        &raw const *srq as usize,
        pd.domain,
        max_wr,
        max_sge,
    ));
    Ok(srq)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_srq(pd: *mut ibv_pd, init: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    // SAFETY: see the module `abi`.
    object(unsafe { create_srq(pd, &*init) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_srq(
    srq: *mut ibv_srq,
    attr: *mut ibv_srq_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: see the module `abi`.
    let (srq, limit) = unsafe { (&*srq.cast::<Srq>(), (*attr).srq_limit) };
    let mut nic = srq.device.lock();
    let queue = &mut nic.receive_queues[srq.index];
    let only_limit = require(mask as u32 == ibv_srq_attr_mask::IBV_SRQ_LIMIT.0, libc::EOPNOTSUPP);
    status(
        only_limit.and(require(limit <= queue.depth, libc::EINVAL)).map(|()| queue.limit = limit),
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_srq(srq: *mut ibv_srq, into: *mut ibv_srq_attr) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe {
        let Srq { device, index, .. } = &*srq.cast();
        let queue = &device.lock().receive_queues[*index];
        into.write(ibv_srq_attr {
            max_wr: queue.depth,
            max_sge: queue.max_sges,
            srq_limit: queue.limit,
        });
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_srq(raw: *mut ibv_srq) -> c_int {
    // SAFETY: see the module `abi`.
    status(unsafe {
        let Srq { device, users, .. } = &*raw.cast();
        users.require_none().and_then(|()| device.events.withdraw(raw as usize)).map(|()| {
            let srq = Box::from_raw(raw.cast::<Srq>());
            srq.device.lock().receive_queues.remove(srq.index);
        })
    })
}
