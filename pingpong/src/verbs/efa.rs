//! The one EFA-specific call that we need.

use super::handle::Owned;
use super::provider;
use crate::diagnosis::{Verb, VerbResult};
use rdma_sys::{ibv_context, ibv_qp, ibv_qp_init_attr_ex};
use std::ffi::c_void;
use std::mem::transmute;

/// `efadv_qp_init_attr`, whose zeros ask for a plain SRD QP.
#[derive(Default)]
#[repr(C)]
struct SrdAttributes {
    comp_mask: u64,
    driver_qp_type: u32,
    options: [u8; 4],
}

type CreateQp = unsafe extern "C" fn(
    *mut ibv_context,
    *mut ibv_qp_init_attr_ex,
    *mut SrdAttributes,
    u32,
) -> *mut ibv_qp;

/// Creates an SRD QP. Any other device than an EFA refuses with `EOPNOTSUPP`.
///
/// # Safety
/// The contract of `ibv_create_qp_ex` applies.
pub(super) unsafe fn create_srd_qp(
    context: *mut ibv_context,
    attr: &mut ibv_qp_init_attr_ex,
) -> VerbResult<Owned<ibv_qp>> {
    let create = provider::function(c"libefa.so.1", c"efadv_create_qp_ex");
    let create = create.ok_or(Verb::CreateQp.failed(libc::EOPNOTSUPP))?.as_ptr();
    let mut own = SrdAttributes::default();
    let length = size_of_val(&own) as u32;
    // SAFETY: the signature is that of `efadv.h`, and the caller vouches for the arguments.
    unsafe {
        let create = transmute::<*mut c_void, CreateQp>(create);
        Owned::create(Verb::CreateQp, || create(context, attr, &mut own, length))
    }
}
