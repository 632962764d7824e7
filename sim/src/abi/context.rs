//! The device list, opening the device, and its asynchronous events.

use super::{cq, memory, minus_one, post, qp, query, refused, set_errno, zeroed};
use crate::driver::{Device, Driver};
use crate::port::GUID;
use crate::settings::Settings;
use pingpong_adapters::Feature;
use rdma_sys::*;
use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock};

#[repr(C)]
pub struct Context {
    verbs: verbs_context,
    pub device: Arc<Device>,
    pub device_memory_used: AtomicUsize,
    driver: Driver,
}

impl Context {
    fn containing(context: *mut ibv_context) -> *mut Self {
        context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast()
    }

    pub unsafe fn of<'open>(context: *mut ibv_context) -> &'open Self {
        // SAFETY: see the module `abi`.
        unsafe { &*Self::containing(context) }
    }
}

static SIM0: LazyLock<ibv_device> = LazyLock::new(|| {
    // SAFETY: it is a C struct.
    let mut device: ibv_device = unsafe { zeroed() };
    device.node_type = ibv_node_type::IBV_NODE_CA;
    device.transport_type = ibv_transport_type::IBV_TRANSPORT_IB;
    let spell = |field: &mut [c_char], text: &str| {
        field.iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char)
    };
    spell(&mut device.name, "sim0");
    spell(&mut device.dev_name, "sim0");
    // Nothing is there, so programs that look for more in sysfs find nothing.
    spell(&mut device.dev_path, "/sys/class/infiniband_verbs/sim0");
    spell(&mut device.ibdev_path, "/sys/class/infiniband/sim0");
    device
});

type DeviceList = [*const ibv_device; 2];

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut DeviceList {
    // SAFETY: see the module `abi`.
    unsafe { count.as_mut() }.into_iter().for_each(|count| *count = 1);
    Box::into_raw(Box::new([&*SIM0, ptr::null()]))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_device_list(list: *mut DeviceList) {
    if !list.is_null() {
        // SAFETY: see the module `abi`.
        drop(unsafe { Box::from_raw(list) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(_: *mut ibv_device) -> *const c_char {
    SIM0.name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(_: *mut ibv_device) -> u64 {
    GUID.to_be()
}

/// The kernel has no index for it.
#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(_: *mut ibv_device) -> c_int {
    -1
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(sim0: *mut ibv_device) -> *mut ibv_context {
    let (device, driver) = match Settings::from_environment().and_then(Device::open) {
        Ok(opened) => opened,
        Err(errno) => {
            set_errno(errno);
            return ptr::null_mut();
        }
    };
    // SAFETY: it is a C struct.
    let mut verbs: verbs_context = unsafe { zeroed() };
    verbs.sz = size_of::<verbs_context>();
    verbs.query_device_ex = Some(query::query_device_ex);
    verbs.query_port = Some(query::query_port);
    verbs.query_rt_values = Some(query::query_clock);
    let adapter = &device.settings.adapter;
    verbs.create_cq_ex = adapter.has(Feature::ExtendedCq).then_some(cq::create_cq_ex);
    verbs.create_qp_ex = Some(qp::create_qp_ex);
    verbs.alloc_parent_domain =
        adapter.has(Feature::ParentDomain).then_some(memory::alloc_parent_domain);
    verbs.alloc_dm = (adapter.device_memory > 0).then_some(memory::alloc_dm);
    verbs.free_dm = Some(memory::free_dm);
    verbs.reg_dm_mr = Some(memory::reg_dm_mr);
    verbs.advise_mr = adapter.has(Feature::OnDemandPaging).then_some(memory::advise_mr);
    let context = &mut verbs.context;
    context.ops.poll_cq = Some(cq::poll_cq);
    context.ops.req_notify_cq = Some(cq::req_notify_cq);
    context.ops.post_send = Some(post::post_send);
    context.ops.post_recv = Some(post::post_recv);
    context.ops.post_srq_recv = Some(post::post_srq_recv);
    context.ops.alloc_mw = Some(refused::alloc_mw);
    (context.device, context.cmd_fd, context.async_fd) = (sim0, -1, device.events.fd());
    context.num_comp_vectors = 1;
    // This marks the context as the tail of a `verbs_context`.
    context.abi_compat = usize::MAX as *mut _;
    let opened = Box::into_raw(Box::new(Context {
        verbs,
        device,
        device_memory_used: AtomicUsize::new(0),
        driver,
    }));
    opened.wrapping_byte_add(offset_of!(verbs_context, context)).cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    // SAFETY: see the module `abi`.
    let Context { device, driver, .. } = *unsafe { Box::from_raw(Context::containing(context)) };
    driver.stop(&device);
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_async_event(
    context: *mut ibv_context,
    into: *mut ibv_async_event,
) -> c_int {
    // SAFETY: see the module `abi`. Every event of ours is about an object, not a port.
    minus_one(unsafe {
        Context::of(context).device.events.take().map(|event| {
            (*into).element.qp = event.subject as *mut _;
            (&raw mut (*into).event_type).cast::<u32>().write(event.kind);
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_async_event(event: *mut ibv_async_event) {
    // SAFETY: see the module `abi`. A CQ and an SRQ start with their context, as a QP does.
    unsafe {
        let subject = (*event).element.qp;
        Context::of(subject.cast::<*mut ibv_context>().read())
            .device
            .events
            .acknowledge(subject as usize, 1);
    }
}
