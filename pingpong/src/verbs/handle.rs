//! Ownership of libibverbs objects, and zeroed instances of its plain structs.

use super::{Result, extended};
use crate::diagnosis::Verb;
use rdma_sys::*;
use std::{ffi::c_int, mem, ptr};

pub(super) trait Destroy {
    /// # Safety
    /// `raw` is live, and is not used again if this succeeds.
    unsafe fn destroy(raw: *mut Self) -> c_int;
}

macro_rules! destroyed_by {
    ($($object:ty => $call:path),* $(,)?) => {$(
        impl Destroy for $object {
            unsafe fn destroy(raw: *mut Self) -> c_int {
                // SAFETY: the caller gives up a live object.
                unsafe { $call(raw) }
            }
        }
    )*};
}

destroyed_by! {
    ibv_ah => ibv_destroy_ah,
    ibv_comp_channel => ibv_destroy_comp_channel,
    ibv_context => ibv_close_device,
    ibv_cq => ibv_destroy_cq,
    ibv_dm => extended::free_dm,
    ibv_mr => ibv_dereg_mr,
    ibv_pd => ibv_dealloc_pd,
    ibv_qp => ibv_destroy_qp,
    ibv_srq => ibv_destroy_srq,
}

/// An object that is destroyed on drop, or null where there is none.
pub(super) struct Owned<T: Destroy>(pub(super) *mut T);

impl<T: Destroy> Owned<T> {
    pub const NONE: Self = Self(ptr::null_mut());

    /// Takes what a creating verb has just returned.
    pub fn created(raw: *mut T, verb: Verb) -> Result<Self> {
        if raw.is_null() { Err(verb.failed_with_errno()) } else { Ok(Self(raw)) }
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null, or live for as long as we own it.
        unsafe { self.0.as_ref() }
    }

    /// Destroys the object now, for callers that want to hear of a failure.
    pub fn release(&mut self, verb: Verb) -> Result<()> {
        let raw = mem::replace(&mut self.0, ptr::null_mut());
        // SAFETY: we owned the object and have just forgotten it.
        if raw.is_null() { Ok(()) } else { verb.check(unsafe { T::destroy(raw) }) }
    }
}

impl<T: Destroy> Drop for Owned<T> {
    fn drop(&mut self) {
        let _ = self.release(Verb::CloseDevice);
    }
}

/// A C struct for which all-zero bytes are a valid value.
pub(super) trait Plain: Sized {
    fn zeroed() -> Self {
        // SAFETY: implemented only for the structs of integers and pointers listed below.
        unsafe { mem::zeroed() }
    }
}

macro_rules! plain {
    ($($name:ty),*) => { $(impl Plain for $name {})* };
}

plain!(ibv_ah_attr, ibv_alloc_dm_attr, ibv_cq_init_attr_ex, ibv_device_attr_ex, ibv_gid_entry);
plain!(ibv_parent_domain_init_attr, ibv_port_attr, ibv_qp_attr, ibv_qp_init_attr_ex);
plain!(ibv_recv_wr, ibv_send_wr, ibv_sge, ibv_srq_init_attr, ibv_wc);
