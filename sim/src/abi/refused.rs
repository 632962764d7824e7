//! What sim0 lacks. Left to the real libraries, these calls would follow pointers that only a
//! real provider sets. Extended verbs need nothing here: `verbs.h` refuses those whose entry is null.

use super::{minus_one, object, status};
use rdma_sys::{ibv_mw, ibv_pd};
use std::ffi::{c_int, c_void};

const REFUSAL: crate::Result<()> = Err(libc::EOPNOTSUPP);

/// C callers clear up their own arguments, so these need not declare them.
macro_rules! refuse {
    ($result:ty = $refusal:expr; $($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $result {
            $refusal
        }
    )*};
}

refuse!(c_int = status(REFUSAL); ibv_attach_mcast, ibv_detach_mcast, ibv_query_ece, ibv_set_ece);
refuse!(c_int = status(REFUSAL); ibv_resolve_eth_l2_from_gid);
refuse!(c_int = minus_one(REFUSAL); ibv_rereg_mr, rdma_create_id, rdma_create_ep);
refuse!(*mut c_void = object(REFUSAL.map(Box::new)); ibv_reg_dmabuf_mr, ibv_reg_mr_ex, ibv_import_device);
refuse!(*mut c_void = object(REFUSAL.map(Box::new)); ibv_import_pd, ibv_import_mr, ibv_import_dm);
refuse!(*mut c_void = object(REFUSAL.map(Box::new)); rdma_create_event_channel, rdma_get_devices);

/// Promises nothing about the order in which a message's bytes are written.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp_data_in_order() -> c_int {
    0
}

pub extern "C" fn alloc_mw(_: *mut ibv_pd, _: u32) -> *mut ibv_mw {
    object(REFUSAL.map(Box::new))
}
