//! The one mlx5-specific call that we need.

use super::provider;
use rdma_sys::{ibv_context, ibv_device, ibv_qp, ibv_qp_init_attr_ex};
use std::ffi::c_void;
use std::mem::transmute;

/// `mlx5dv_qp_init_attr`. The mask keeps the provider from reading the rest.
#[repr(C)]
struct QpInitAttr {
    comp_mask: u64,
    create_flags: u32,
    rest: [u64; 4],
}

type CreateQp = unsafe extern "C" fn(
    *mut ibv_context,
    *mut ibv_qp_init_attr_ex,
    *mut QpInitAttr,
) -> *mut ibv_qp;

type IsSupported = unsafe extern "C" fn(*mut ibv_device) -> bool;

/// Creates a QP whose buffers the CPU cannot reach. By default mlx5 copies a small message from its
/// CQE to the SGE's address, which there is no pointer. Returns `None` if the device is not an mlx5.
///
/// # Safety
/// The contract of `ibv_create_qp_ex` applies.
pub unsafe fn create_qp_without_scatter(
    context: *mut ibv_context,
    attr: &mut ibv_qp_init_attr_ex,
) -> Option<*mut ibv_qp> {
    const MASK_QP_CREATE_FLAGS: u64 = 1 << 0;
    const DISABLE_SCATTER_TO_CQE: u32 = 1 << 3;
    let create_flags = DISABLE_SCATTER_TO_CQE;
    let mut own = QpInitAttr { comp_mask: MASK_QP_CREATE_FLAGS, create_flags, rest: [0; 4] };
    let is_supported = provider::function(c"libmlx5.so.1", c"mlx5dv_is_supported")?.as_ptr();
    // SAFETY: the signature is that of `mlx5dv.h`, and the context is open.
    if !unsafe { transmute::<*mut c_void, IsSupported>(is_supported)((*context).device) } {
        // An older libmlx5 would take any device for its own.
        return None;
    }
    let create = provider::function(c"libmlx5.so.1", c"mlx5dv_create_qp")?.as_ptr();
    // SAFETY: the signature is that of `mlx5dv.h`, and the caller vouches for the arguments.
    let qp = unsafe { transmute::<*mut c_void, CreateQp>(create)(context, attr, &mut own) };
    let errno = std::io::Error::last_os_error().raw_os_error();
    (!qp.is_null() || errno != Some(libc::EOPNOTSUPP)).then_some(qp)
}
