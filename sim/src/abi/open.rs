//! Opening a device, which gives the program the table of all operations.

use super::context::{Context, flush_to_peers, record_open};
use super::handle::Handle;
use super::{Zeroed, object};
use super::{cq, create_qp, device_memory, domain, memory, post, query, refused, srq, window, xrc};
use crate::driver::Device;
use crate::sys;
use pingpong_adapters::Feature;
use rdma_sys::*;
use std::sync::Once;

fn operations(device: &Device) -> verbs_context {
    let adapter = &device.settings.adapter;
    let mut verbs = verbs_context::zeroed();
    refused::install(&mut verbs);
    verbs.sz = size_of::<verbs_context>();
    verbs.query_device_ex = Some(query::query_device_ex);
    verbs.query_port = Some(query::query_port);
    verbs.query_rt_values = Some(query::query_clock);
    verbs.create_cq_ex = adapter.has(Feature::ExtendedCq).then_some(cq::create_cq_ex);
    verbs.create_qp_ex = Some(create_qp::create_qp_ex);
    verbs.alloc_parent_domain =
        adapter.has(Feature::ParentDomain).then_some(domain::alloc_parent_domain);
    verbs.alloc_dm = (adapter.device_memory > 0).then_some(device_memory::alloc_dm);
    verbs.free_dm = Some(device_memory::free_dm);
    verbs.reg_dm_mr = Some(memory::reg_dm_mr);
    verbs.advise_mr = adapter.has(Feature::OnDemandPaging).then_some(memory::advise_mr);
    verbs.open_xrcd = adapter.has(Feature::Xrc).then_some(xrc::open_xrcd);
    verbs.close_xrcd = Some(xrc::close_xrcd);
    verbs.create_srq_ex = Some(srq::create_srq_ex);
    verbs.get_srq_num = Some(srq::get_srq_num);
    let ops = &mut verbs.context.ops;
    ops.alloc_mw = adapter.has(Feature::MemoryWindows).then_some(window::alloc_mw);
    ops.bind_mw = Some(post::bind_mw);
    ops.dealloc_mw = Some(window::dealloc_mw);
    ops.poll_cq = Some(cq::poll_cq);
    ops.req_notify_cq = Some(cq::req_notify_cq);
    ops.post_send = Some(post::post_send);
    ops.post_recv = Some(post::post_recv);
    ops.post_srq_recv = Some(post::post_srq_recv);
    verbs
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(chosen: *mut ibv_device) -> *mut ibv_context {
    object(|| {
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| sys::at_exit(flush_to_peers));
        let own = Context::open(chosen)?;
        let mut verbs = operations(&own.device);
        let context = &mut verbs.context;
        context.device = chosen;
        context.num_comp_vectors = 1;
        (context.cmd_fd, context.async_fd) = own.descriptors();
        // This marks the context as the tail of a `verbs_context`.
        context.abi_compat = usize::MAX as *mut _;
        let opened = Handle::create(|_| Ok((verbs, own)))?;
        record_open(opened);
        Ok(opened)
    })
}
