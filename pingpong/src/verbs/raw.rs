//! An interface for callers who hold libibverbs' own pointers, and may change them between calls.

use super::Queues;
use super::allocator::Allocator;
use super::completion::failed_completion;
use super::extended;
use super::handle::Destroy;
use crate::diagnosis::{Result, Status, Verb, VerbResult};
use rdma_sys::*;
use std::ffi::c_void;
use std::{ptr, sync::Arc};

pub use super::queue_pair::connect;
pub use super::requests::{SendWr, post_receives, post_sends};

/// The objects inside `Queues`, with only the first of its regions. Absent objects are null.
#[derive(Clone)]
pub struct Handles {
    pub context: *mut ibv_context,
    pub channel: *mut ibv_comp_channel,
    pub pd: *mut ibv_pd,
    /// The underlying PD, if `pd` is a parent domain.
    pub base_pd: *mut ibv_pd,
    pub mr: *mut ibv_mr,
    pub dm: *mut ibv_dm,
    pub cq: *mut ibv_cq,
    pub srq: *mut ibv_srq,
    pub qps: Vec<*mut ibv_qp>,
    pub first_qp_ex: *mut ibv_qp_ex,
    pub ah: *mut ibv_ah,
    pub buffer: *mut u8,
    pub allocator: Allocator,
}

impl Queues {
    pub fn handles(&self) -> Handles {
        let domain = &self.regions.domain;
        let region = &self.regions.all[0];
        let stacked = domain.raw() != domain.plain.raw();
        Handles {
            context: domain.adapter.raw(),
            channel: self.cq.channel.raw(),
            pd: domain.raw(),
            base_pd: if stacked { domain.plain.raw() } else { ptr::null_mut() },
            mr: region.mr.raw(),
            dm: region.buffer.dm.raw(),
            cq: self.cq.raw.raw(),
            srq: self.qps[0].srq,
            qps: self.qps.iter().map(|qp| qp.raw.raw()).collect(),
            first_qp_ex: self.qps.first().map_or(ptr::null_mut(), |qp| qp.extended),
            ah: ptr::null_mut(),
            buffer: region.buffer.host,
            allocator: region.buffer.allocator,
        }
    }

    /// Hands the objects over to the caller. The context is among them only if nothing else holds
    /// the adapter.
    pub fn into_handles(mut self) -> Handles {
        let handles = self.handles();
        for qp in &mut self.qps {
            qp.raw.disown();
        }
        if let Some(srq) = self.srqs.first_mut() {
            srq.disown();
        }
        self.cq.raw.disown();
        self.cq.channel.disown();
        let region = &mut self.regions.all[0];
        region.mr.disown();
        region.buffer.dm.disown();
        region.buffer.leak_memory();
        let domain = &mut self.regions.domain;
        domain.parent.disown();
        domain.plain.disown();
        if let Some(context) = Arc::get_mut(&mut domain.adapter.owned) {
            context.disown();
        }
        handles
    }
}

impl Handles {
    /// Frees each object in the originals' order, and makes its pointer null. An object that cannot
    /// be freed stays usable, and so do all those after it.
    ///
    /// # Safety
    /// Each object is live or null, and the buffer came from the allocator.
    pub unsafe fn close(&mut self) -> VerbResult<()> {
        unsafe fn release<T: Destroy>(raw: &mut *mut T) -> VerbResult<()> {
            // SAFETY: the object is live or null, and is forgotten once it is gone.
            unsafe { T::destroy(*raw) }?;
            *raw = ptr::null_mut();
            Ok(())
        }
        // SAFETY: the caller gives the objects up, and each is freed before what it depends on.
        unsafe {
            for (index, qp) in self.qps.iter_mut().enumerate() {
                release(qp).map_err(|error| error.at(index))?;
            }
            self.first_qp_ex = ptr::null_mut();
            release(&mut self.srq)?;
            release(&mut self.cq)?;
            release(&mut self.mr)?;
            if self.allocator.needs_domain() {
                self.allocator.free(&mut self.buffer);
            }
            release(&mut self.dm)?;
            release(&mut self.ah)?;
            release(&mut self.pd)?;
            release(&mut self.base_pd)?;
            release(&mut self.channel)?;
            release(&mut self.context)?;
            // Only now is it certain that no region of the caller's covers the buffer.
            self.allocator.free(&mut self.buffer);
        }
        Ok(())
    }
}

/// Fails with the originals' line, unless `entry` is a success.
pub fn check_completion(entry: &ibv_wc) -> Result<()> {
    match Status(entry.status) {
        Status::SUCCESS => Ok(()),
        status => Err(failed_completion(status, entry.wr_id)),
    }
}

/// Fills a `struct ibv_port_attr` of the caller's size, which may differ from ours.
///
/// # Safety
/// The context is open, and `attr` has `size` writable bytes.
pub unsafe fn query_port_into(
    context: *mut ibv_context,
    port: u8,
    attr: *mut c_void,
    size: usize,
) -> VerbResult<()> {
    let mut scratch = [0_u64; 32];
    let room = size_of_val(&scratch);
    let filled = scratch.as_mut_ptr();
    // SAFETY: `scratch` is larger than any version of the struct, and the caller vouches for
    // `attr`.
    unsafe {
        Verb::QueryPort.check(match extended::query_port(context, port, filled.cast(), room) {
            libc::EOPNOTSUPP => ibv_query_port(context, port, filled.cast()),
            status => status,
        })?;
        attr.copy_from(filled.cast(), size.min(room));
    }
    Ok(())
}
