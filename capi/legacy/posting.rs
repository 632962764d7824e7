//! Work requests on a context's buffer.

use super::{Whole, whole};
use crate::boundary::{borrow, complain, guard, present, within};
use crate::common::{PINGPONG_RECV_WRID, PINGPONG_SEND_WRID};
use crate::fields::{Context, Fields, get};
use pingpong_core::diagnosis::{Finding, Kind, Result};
use pingpong_core::verbs::Slots;
use pingpong_core::verbs::raw::{self, Built};
use rdma_sys::ibv_sge;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering;

impl<C: Context> Whole<C> {
    /// `ctx->size` bytes of `ctx->buf`, after `skip` and with `extra` more.
    ///
    /// # Safety
    /// `ctx->mr` is live or null.
    unsafe fn sge(&self, fields: &Fields, skip: u32, extra: u32) -> Result<ibv_sge> {
        // SAFETY: the region is read only during this call.
        let region = unsafe { borrow(fields.mr.get(), "ctx->mr") }?;
        let start = if get(fields.extras.dm).is_null() { fields.buf.get() as usize } else { 0 };
        // Memory that is in neither is the harness's own affair: inline data needs no region.
        let known = [
            (self.created.buffer as usize, Slots::first(&self.settings).length as usize),
            (region.addr as usize, region.length),
        ];
        // A region at address 0, as for device memory or implicit ODP, does not tell the buffer's size.
        let room = known[usize::from(!region.addr.is_null())..]
            .iter()
            .find_map(|&(base, length)| length.checked_sub(start.checked_sub(base)?));
        let most = room.map_or(c_int::MAX.into(), |room| {
            room.min(c_int::MAX as usize) as i64 - i64::from(skip + extra)
        });
        let length =
            within::<u32>("ctx->size", fields.size.get(), 0, most).inspect_err(complain)? + extra;
        Ok(ibv_sge { addr: start as u64 + u64::from(skip), length, lkey: region.lkey })
    }
}

pub unsafe fn post_receives<C: Context>(context: *mut C, count: c_int) -> c_int {
    let mut posted = 0;
    // SAFETY: the queue and the buffer are the harness's to keep alive.
    let _ = guard(|| unsafe {
        let whole = whole(context)?;
        let (fields, count) = (whole.public.fields(), within("n", count, 0, c_int::MAX)?);
        let sge = whole.sge(&fields, 0, whole.settings.service().header_bytes())?;
        let queue = match fields.extras.srq {
            Some(srq) => (ptr::null_mut(), present(srq.get(), "ctx->srq")?),
            None => (present(fields.qps()[0].get(), "ctx->qp")?, ptr::null_mut()),
        };
        let outcome = raw::post_receives(queue, PINGPONG_RECV_WRID as u64, sge, count);
        posted = outcome.map_or_else(|error| error.index, |()| count);
        Ok(outcome?)
    });
    posted as c_int
}

/// Returns 0 or an errno.
pub unsafe fn post_send<C: Context>(context: *mut C, index: c_int, remote_qp: u32) -> c_int {
    let mut errno = libc::EINVAL;
    // SAFETY: the QP, the address handle and the buffer are the harness's to keep alive.
    let posted = guard(|| unsafe {
        let whole = whole(context)?;
        let fields = whole.public.fields();
        let index: usize = within("qp_index", index, 0, fields.qps().len() as i64 - 1)?;
        let qp = (present(fields.qps()[index].get(), "ctx->qp")?, get(fields.extras.qpx));
        let address =
            fields.extras.ah.map_or(Ok(ptr::null_mut()), |ah| present(ah.get(), "ctx->ah"))?;
        let sge = whole.sge(&fields, whole.settings.service().header_bytes(), 0)?;
        let flags = fields.send_flags.get() as u32;
        let mut send = Built::default();
        send.set(PINGPONG_SEND_WRID as u64, sge, flags, (address, remote_qp));
        let outcome = raw::post_sends(qp, &mut [send]);
        errno = outcome.err().map_or(0, |error| error.errno);
        // Some harnesses ignore this failure, and wait for ever for what they did not send.
        if errno.abs() == libc::ENOMEM && whole.depth_untold.swap(false, Ordering::Relaxed) {
            complain(&Kind::Device.because(Finding::SendQueueFull));
        }
        Ok(outcome?)
    });
    if posted.is_ok() { 0 } else { errno }
}
