//! Getting and acknowledging a device's asynchronous events.

use super::context::{Context, device_of};
use super::cq::Cq;
use super::handle::Handle;
use super::qp::Qp;
use super::srq::Srq;
use super::{Out, minus_one, non_null};
use crate::nic::Event;
use crate::port;
use rdma_sys::ibv_event_type::*;
use rdma_sys::*;
use std::ffi::c_int;

/// An `ibv_async_event`, whose type may be one that our header lacks.
#[repr(C)]
struct AsyncEvent {
    element: ibv_async_event_element_t,
    kind: u32,
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_async_event(context: *mut ibv_context, into: Out<AsyncEvent>) -> c_int {
    minus_one(|| {
        let into = non_null(into)?;
        // A forked child's context is renewed here. No `Arc` is held during the wait that follows,
        // in which the thread may be cancelled.
        device_of(context)?;
        let event = Handle::<Context>::find(context)?.device.events.take()?;
        let mut element = ibv_async_event_element_t { qp: event.subject as *mut _ };
        if event.subject == Event::PORT {
            element.port_num = port::NUMBER.into();
        }
        into.write(AsyncEvent { element, kind: event.kind });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(event: Option<&AsyncEvent>) {
    let Some(AsyncEvent { element, kind }) = event else { return };
    let is = |kinds: &[ibv_event_type]| kinds.iter().any(|one| *one as u32 == *kind);
    // SAFETY: we wrote the whole union, and the pointer is looked up before it is followed.
    let subject = unsafe { element.qp };
    let device = if is(&[IBV_EVENT_CQ_ERR]) {
        Handle::<Cq>::find(subject).map(|cq| cq.device.clone())
    } else if is(&[IBV_EVENT_SRQ_LIMIT_REACHED]) {
        Handle::<Srq>::find(subject).map(|srq| srq.device.clone())
    } else if is(&[IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_LAST_WQE_REACHED]) {
        Handle::<Qp>::find(subject).map(|qp| qp.device.clone())
    } else {
        return;
    };
    if let Ok(device) = device {
        device.events.acknowledge(subject as usize, 1);
    }
}
