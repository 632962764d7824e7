//! Shared receive queues.

use super::cq::Cq;
use super::domain::Pd;
use super::handle::{Handle, Kind, Object, Use};
use super::xrc::Xrcd;
use super::{Out, Zeroed, non_null, object, status, write_out};
use crate::driver::Device;
use crate::nic::ReceiveQueue;
use crate::port::MAX_OBJECTS;
use crate::{Result, notice, require};
use pingpong_adapters::{Behaviour, Feature};
use rdma_sys::{ibv_srq_init_attr_mask as InitMask, *};
use std::ffi::c_int;
use std::sync::Arc;

pub struct Srq {
    pub device: Arc<Device>,
    pub index: usize,
    number: Option<u32>,
    _pd: Use<Pd>,
    _xrc: Option<(Use<Xrcd>, Use<Cq>)>,
}

impl Object for Srq {
    type Public = ibv_srq;
    const KIND: Kind = Kind::Srq;
}

fn create(
    pd: Handle<Pd>,
    init: &ibv_srq_init_attr,
    xrc: Option<(Handle<Xrcd>, Handle<Cq>)>,
) -> Result<Handle<Srq>> {
    let device = pd.device.clone();
    let ibv_srq_attr { max_wr, max_sge, .. } = init.attr;
    let Behaviour { queue_depth, sges, .. } = device.settings.adapter;
    device.require(Feature::SharedReceives)?;
    require((1..=queue_depth).contains(&max_wr) && max_sge <= sges, libc::EINVAL)?;
    Handle::create(|subject| {
        let mut nic = pd.device.lock();
        require(nic.receive_queues.len() < MAX_OBJECTS, libc::ENOMEM)?;
        let queue = ReceiveQueue::new(subject, pd.domain, max_wr, max_sge);
        let (index, number) =
            nic.create_srq(queue, xrc.map(|(xrcd, cq)| (xrcd.domain, cq.index)))?;
        let verbs = ibv_srq {
            context: pd.context,
            srq_context: init.srq_context,
            pd: pd.raw(),
            ..Zeroed::zeroed()
        };
        let _xrc = xrc.map(|(xrcd, cq)| (xrcd.used(), cq.used()));
        Ok((verbs, Srq { device, index, number, _pd: pd.used(), _xrc }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_srq(pd: *mut ibv_pd, init: Option<&ibv_srq_init_attr>) -> *mut ibv_srq {
    object(|| create(Handle::find(pd)?, non_null(init)?, None))
}

pub unsafe extern "C" fn create_srq_ex(
    _: *mut ibv_context,
    init: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    object(|| {
        // SAFETY: `verbs.h` has read the struct. Every version of it reaches as far as `cq`, and
        // starts with the basic attributes.
        unsafe {
            let mask = (*init).comp_mask;
            let kind = (*init).srq_type;
            let typed = mask & InitMask::IBV_SRQ_INIT_ATTR_TYPE.0 != 0;
            notice::refuse_if(typed && kind == ibv_srq_type::IBV_SRQT_TM, "tag matching")?;
            let is_xrc = typed && kind == ibv_srq_type::IBV_SRQT_XRC;
            let needed = InitMask::IBV_SRQ_INIT_ATTR_PD
                | InitMask::IBV_SRQ_INIT_ATTR_XRCD
                | InitMask::IBV_SRQ_INIT_ATTR_CQ;
            require(is_xrc && mask & needed.0 == needed.0, libc::EINVAL)?;
            let pd = Handle::<Pd>::find((*init).pd)?;
            let xrcd = Handle::<Xrcd>::find((*init).xrcd)?;
            let cq = Handle::<Cq>::find((*init).cq)?;
            pd.device.require_own(&xrcd.device)?;
            pd.device.require_own(&cq.device)?;
            create(pd, &*init.cast(), Some((xrcd, cq)))
        }
    })
}

pub unsafe extern "C" fn get_srq_num(srq: *mut ibv_srq, into: *mut u32) -> c_int {
    status(|| {
        let number = Handle::<Srq>::find(srq)?.number.ok_or(libc::EOPNOTSUPP)?;
        // SAFETY: the pointer is null or writable.
        *non_null(unsafe { into.as_mut() })? = number;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_srq(srq: *mut ibv_srq, attr: Option<&ibv_srq_attr>, mask: u32) -> c_int {
    status(|| {
        let srq = Handle::<Srq>::find(srq)?;
        let limit = non_null(attr)?.srq_limit;
        notice::refuse_if(mask != ibv_srq_attr_mask::IBV_SRQ_LIMIT.0, "resizing an SRQ")?;
        let queue = &mut srq.device.lock().receive_queues[srq.index];
        require(limit <= queue.depth, libc::EINVAL)?;
        queue.limit = limit;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_srq(srq: *mut ibv_srq, into: Out<ibv_srq_attr>) -> c_int {
    status(|| {
        let srq = Handle::<Srq>::find(srq)?;
        let ReceiveQueue { depth, max_sges, limit, .. } =
            srq.device.lock().receive_queues[srq.index];
        write_out(into, ibv_srq_attr { max_wr: depth, max_sge: max_sges, srq_limit: limit })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    status(|| {
        let srq = Handle::<Srq>::find(srq)?;
        srq.require_unused()?;
        srq.device.events.withdraw(srq.address())?;
        let srq = srq.destroy()?;
        srq.device.lock().destroy_srq(srq.index);
        Ok(())
    })
}
