//! The verbs that sim0 does not support. If the real library handled these calls, it would follow
//! pointers that only a real provider sets.

use super::{Out, minus_one, non_null, status, write_out};
use crate::notice::{refuse_if, unsupported};
use pingpong_adapters::Behaviour;
use rdma_sys::{ibv_qp, verbs_context};
use std::ffi::{c_int, c_void};
use std::{mem, ptr};

fn as_status(name: &str) -> c_int {
    status(|| Err(unsupported(name)))
}

fn as_minus_one(name: &str) -> c_int {
    minus_one(|| Err(unsupported(name)))
}

fn as_null(name: &str) -> *mut c_void {
    as_status(name);
    ptr::null_mut()
}

/// Defines verbs that always fail. In C the caller removes the arguments from the stack, so the
/// verbs need not declare them.
macro_rules! refuse {
    ($refusal:ident -> $result:ty: $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $result {
            $refusal(stringify!($name))
        }
    )*};
}

refuse!(as_status -> c_int: ibv_resolve_eth_l2_from_gid);
refuse!(as_status -> c_int: _ibv_query_comp_cntr_caps ibv_qp_attach_comp_cntr);
refuse!(as_status -> c_int: ibv_unimport_pd ibv_unimport_mr ibv_unimport_dm);
refuse!(as_minus_one -> c_int: ibv_dm_export_dmabuf_fd ibv_export_buf_dmabuf_fd);
refuse!(as_null -> *mut c_void: ibv_reg_mr_ex);
refuse!(as_null -> *mut c_void: ibv_alloc_dmah ibv_create_comp_cntr);
refuse!(as_null -> *mut c_void: ibv_import_device ibv_import_pd ibv_import_mr ibv_import_dm);

/// Fills in the unsupported entries of the table. `verbs.h` would refuse an empty entry by itself,
/// but would print no notice.
pub fn install(verbs: &mut verbs_context) {
    macro_rules! entries {
        ($refusal:ident -> $result:ty: $($entry:ident = $name:literal),*) => {$({
            extern "C" fn refusal() -> $result {
                $refusal($name)
            }
            // SAFETY: `refusal` has the entry's return type, and ignores its arguments.
            #[allow(clippy::missing_transmute_annotations)]
            let entry = unsafe { mem::transmute(refusal as extern "C" fn() -> $result) };
            verbs.$entry = entry;
        })*};
    }
    entries!(as_null -> *mut c_void: alloc_null_mr = "ibv_alloc_null_mr");
    entries!(as_null -> *mut c_void: alloc_td = "ibv_alloc_td");
    entries!(as_null -> *mut c_void: create_counters = "ibv_create_counters");
    entries!(as_null -> *mut c_void: create_wq = "ibv_create_wq");
    entries!(as_null -> *mut c_void: create_rwq_ind_table = "ibv_create_rwq_ind_table");
    entries!(as_null -> *mut c_void: create_flow_action_esp = "ibv_create_flow_action_esp");
    entries!(as_null -> *mut c_void: ibv_create_flow = "ibv_create_flow", open_qp = "ibv_open_qp");
    entries!(as_status -> c_int: modify_cq = "ibv_modify_cq", post_srq_ops = "ibv_post_srq_ops");
    entries!(as_status -> c_int: modify_qp_rate_limit = "ibv_modify_qp_rate_limit");
}

/// An `ibv_ece`: a vendor, its options and a mask. librdmacm queries it for each connection.
type Ece = [u32; 3];

#[unsafe(no_mangle)]
extern "C" fn ibv_query_ece(_: *mut ibv_qp, into: Out<Ece>) -> c_int {
    status(|| write_out(into, [Behaviour::SIM0.vendor, 0, 0]))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_set_ece(_: *mut ibv_qp, wanted: Option<&Ece>) -> c_int {
    status(|| refuse_if(non_null(wanted)?[1] != 0, "the options of ibv_set_ece"))
}

/// Promises nothing about the order in which a message's bytes are written.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp_data_in_order() -> c_int {
    0
}
