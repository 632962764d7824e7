//! Ownership of libibverbs objects, and zeroed instances of its plain structs.

use super::extended;
use crate::diagnosis::{Verb, VerbResult};
use crate::os;
use rdma_sys::*;
use std::{mem, ptr};

pub trait Destroy {
    /// Destroys the object. It does nothing with null.
    ///
    /// # Safety
    /// `raw` is null or live, and is not used again if this succeeds.
    unsafe fn destroy(raw: *mut Self) -> VerbResult<()>;
}

macro_rules! destroyed_by {
    ($($object:ty => $call:path, $verb:ident;)*) => {$(
        impl Destroy for $object {
            unsafe fn destroy(raw: *mut Self) -> VerbResult<()> {
                // SAFETY: the caller gives up a live object.
                if raw.is_null() { Ok(()) } else { Verb::$verb.check(unsafe { $call(raw) }) }
            }
        }
    )*};
}

destroyed_by! {
    ibv_ah => ibv_destroy_ah, DestroyAh;
    ibv_comp_channel => ibv_destroy_comp_channel, DestroyChannel;
    ibv_context => ibv_close_device, CloseDevice;
    ibv_cq => ibv_destroy_cq, DestroyCq;
    ibv_dm => extended::free_dm, FreeDm;
    ibv_mr => ibv_dereg_mr, DeregisterMr;
    ibv_pd => ibv_dealloc_pd, DeallocPd;
    ibv_qp => ibv_destroy_qp, DestroyQp;
    ibv_srq => ibv_destroy_srq, DestroySrq;
    ibv_xrcd => extended::close_xrcd, CloseXrcd;
}

/// An object that is destroyed on drop, or null where there is none.
pub struct Owned<T: Destroy>(*mut T);

impl<T: Destroy> Owned<T> {
    pub const NONE: Self = Self(ptr::null_mut());

    /// # Safety
    /// `call` performs `verb`, and returns its new object or null.
    pub unsafe fn create(verb: Verb, call: impl FnOnce() -> *mut T) -> VerbResult<Self> {
        // Some providers fail without setting `errno`.
        os::clear_errno();
        let raw = call();
        if raw.is_null() { Err(verb.failed_with_errno()) } else { Ok(Self(raw)) }
    }

    #[inline]
    pub fn raw(&self) -> *mut T {
        self.0
    }

    /// Gives the object up without destroying it.
    pub fn disown(&mut self) -> *mut T {
        mem::replace(&mut self.0, ptr::null_mut())
    }

    /// Destroys the object now, for callers that need to know of a failure.
    pub fn release(&mut self) -> VerbResult<()> {
        // SAFETY: we owned the object and have just forgotten it.
        unsafe { T::destroy(self.disown()) }
    }
}

// SAFETY: libibverbs lets any thread use a context, and close it.
unsafe impl Send for Owned<ibv_context> {}
// SAFETY: several threads may use a context at once.
unsafe impl Sync for Owned<ibv_context> {}

impl<T: Destroy> Drop for Owned<T> {
    fn drop(&mut self) {
        let _ = self.release();
    }
}

/// # Safety
/// All-zero bytes are a valid value.
pub(super) unsafe trait Plain: Sized {
    fn zeroed() -> Self {
        // SAFETY: that is this trait's contract.
        unsafe { mem::zeroed() }
    }
}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: each is a C struct of integers and pointers.
        unsafe impl Plain for $name {}
    )*};
}

plain!(ibv_ah_attr, ibv_alloc_dm_attr, ibv_cq_init_attr_ex, ibv_device_attr_ex, ibv_gid_entry);
plain!(ibv_parent_domain_init_attr, ibv_port_attr, ibv_qp_attr, ibv_qp_init_attr_ex);
plain!(ibv_send_wr, ibv_srq_init_attr, ibv_srq_init_attr_ex, ibv_wc);
