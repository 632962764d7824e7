//! Shared receive queues.

use super::domain::Pd;
use super::handle::{Handle, Kind, Object, Use};
use super::{Blank, Out, deliver, given, object, status};
use crate::driver::Device;
use crate::nic::ReceiveQueue;
use crate::port::MAX_OBJECTS;
use crate::{Result, notice, require};
use pingpong_adapters::{Behaviour, Feature};
use rdma_sys::*;
use std::ffi::c_int;
use std::sync::Arc;

pub struct Srq {
    pub device: Arc<Device>,
    pub index: usize,
    _pd: Use<Pd>,
}

impl Object for Srq {
    type Public = ibv_srq;
    const KIND: Kind = Kind::Srq;
}

fn create(pd: Handle<Pd>, init: &ibv_srq_init_attr) -> Result<Handle<Srq>> {
    let (device, ibv_srq_attr { max_wr, max_sge, .. }) = (pd.device.clone(), init.attr);
    let Behaviour { queue_depth, sges, .. } = device.settings.adapter;
    device.require(Feature::SharedReceives)?;
    require((1..=queue_depth).contains(&max_wr) && max_sge <= sges, libc::EINVAL)?;
    let (context, srq_context) = (pd.context, init.srq_context);
    Handle::create(|subject| {
        let mut nic = pd.device.lock();
        require(nic.receive_queues.len() < MAX_OBJECTS, libc::ENOMEM)?;
        let index =
            nic.receive_queues.insert(ReceiveQueue::new(subject, pd.domain, max_wr, max_sge));
        let verbs = ibv_srq { context, srq_context, pd: pd.raw(), ..Blank::blank() };
        Ok((verbs, Srq { device, index, _pd: pd.used() }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_srq(pd: *mut ibv_pd, init: Option<&ibv_srq_init_attr>) -> *mut ibv_srq {
    object(|| create(Handle::find(pd)?, given(init)?))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_srq(srq: *mut ibv_srq, attr: Option<&ibv_srq_attr>, mask: u32) -> c_int {
    status(|| {
        let (srq, limit) = (Handle::<Srq>::find(srq)?, given(attr)?.srq_limit);
        notice::unless_lacking(mask != ibv_srq_attr_mask::IBV_SRQ_LIMIT.0, "resizing an SRQ")?;
        let queue = &mut srq.device.lock().receive_queues[srq.index];
        require(limit <= queue.depth, libc::EINVAL).map(|()| queue.limit = limit)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_srq(srq: *mut ibv_srq, into: Out<ibv_srq_attr>) -> c_int {
    status(|| {
        let srq = Handle::<Srq>::find(srq)?;
        let ReceiveQueue { depth, max_sges, limit, .. } =
            srq.device.lock().receive_queues[srq.index];
        deliver(into, ibv_srq_attr { max_wr: depth, max_sge: max_sges, srq_limit: limit })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    status(|| {
        let srq = Handle::<Srq>::find(srq)?;
        srq.require_unused()?;
        srq.device.events.withdraw(srq.address())?;
        let srq = srq.destroy()?;
        srq.device.lock().receive_queues.remove(srq.index);
        Ok(())
    })
}
