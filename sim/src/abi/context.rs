//! The device list, opening the device, and its asynchronous events.

use super::cq::Cq;
use super::handle::{Handle, Kind, Object};
use super::qp::Qp;
use super::srq::Srq;
use super::{Blank, Out, deliver, given, minus_one, object};
use super::{cq, device_memory, domain, memory, post, qp, query, refused, srq, window, xrc};
use crate::address::PortId;
use crate::driver::{Device, Driver};
use crate::fork::PerProcess;
use crate::nic::Event;
use crate::settings::{self, Settings};
use crate::{Result, errno_of, port, sys};
use pingpong_adapters::{Feature, MAX_DEVICES};
use rdma_sys::ibv_event_type::*;
use rdma_sys::*;
use std::ffi::{c_char, c_int};
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Once};

pub struct Context {
    pub device: Arc<Device>,
    driver: Driver,
    /// Programs duplicate `cmd_fd`, or ask about it.
    commands: File,
}

impl Object for Context {
    type Public = verbs_context;
    const KIND: Kind = Kind::Context;
    const OFFSET: usize = offset_of!(verbs_context, context);
}

/// The inverted addresses of open contexts, as far as there is room, in a form that survives a fork.
static OPEN: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

fn entry_of(context: *mut ibv_context) -> Option<&'static AtomicUsize> {
    OPEN.iter().find(|entry| entry.load(Relaxed) == !(context as usize))
}

extern "C" fn hand_over() {
    for entry in OPEN.iter().map(|entry| entry.load(Relaxed)).filter(|&entry| entry != 0) {
        // SAFETY: it is open, here or in a parent process.
        let context = unsafe { Handle::<Context>::marked(!entry as *mut ibv_context) };
        context.inspect(|context| context.device.hand_over());
    }
}

impl Context {
    fn open(chosen: *mut ibv_device) -> Result<Self> {
        let (settings, commands) =
            (Settings::of(port_of(chosen)?)?, File::open("/dev/null").map_err(errno_of)?);
        Device::open(settings).map(|(device, driver)| Self { device, driver, commands })
    }

    fn descriptors(&self) -> (c_int, c_int) {
        (self.commands.as_raw_fd(), self.device.events.fd())
    }
}

/// A forked child that uses its parent's context gets the device opened anew behind it.
pub fn device_of(context: *mut ibv_context) -> Result<Arc<Device>> {
    static RENEWING: PerProcess<()> = PerProcess::new();
    let is_inherited = || !Handle::<Context>::is_live(context) && entry_of(context).is_some();
    if let Some(_alone) = is_inherited().then(|| RENEWING.lock()).filter(|_| is_inherited()) {
        // SAFETY: it was open at the fork, and we hold the lock.
        unsafe {
            let renewed = Handle::renew(context, Context::open((*context).device)?)?;
            ((*context).cmd_fd, (*context).async_fd) = renewed.descriptors();
        }
    }
    Handle::<Context>::find(context).map(|context| context.device.clone())
}

/// Providers such as libmlx5 look behind a device to see whether it is theirs.
#[repr(C)]
struct Listed(ibv_device, [usize; 32]);

static DEVICES: LazyLock<[Listed; MAX_DEVICES as usize]> = LazyLock::new(|| {
    std::array::from_fn(|number| {
        let mut device = ibv_device::blank();
        device.node_type = ibv_node_type::IBV_NODE_CA;
        device.transport_type = ibv_transport_type::IBV_TRANSPORT_IB;
        let spell = |field: &mut [c_char], folder: &str| {
            let text = format!("{folder}sim{number}");
            field.iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char)
        };
        spell(&mut device.name, "");
        spell(&mut device.dev_name, "");
        spell(&mut device.dev_path, "/sys/class/infiniband_verbs/");
        spell(&mut device.ibdev_path, "/sys/class/infiniband/");
        Listed(device, [0; 32])
    })
});

fn listed(port: PortId) -> &'static ibv_device {
    &DEVICES[usize::from(port.device)].0
}

fn port_of(device: *const ibv_device) -> Result<PortId> {
    settings::ports()?.into_iter().find(|&port| ptr::eq(listed(port), device)).ok_or(libc::ENODEV)
}

type DeviceList = [*const ibv_device; MAX_DEVICES as usize + 1];

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Out<c_int>) -> Option<Box<DeviceList>> {
    let ports = settings::ports().inspect_err(|&errno| sys::set_errno(errno));
    let _ = deliver(count, ports.as_ref().map_or(0, Vec::len) as c_int);
    let ports = ports.ok()?;
    Some(Box::new(std::array::from_fn(|index| {
        ports.get(index).map_or(ptr::null(), |&port| listed(port))
    })))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(_: Option<Box<DeviceList>>) {}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
    port_of(device).map_or(ptr::null(), |port| listed(port).name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(device: *mut ibv_device) -> u64 {
    port_of(device).map_or(0, |port| port.guid().to_be())
}

/// The kernel has no index for it.
#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(_: *mut ibv_device) -> c_int {
    -1
}

fn operations(device: &Device) -> verbs_context {
    let (mut verbs, adapter) = (verbs_context::blank(), &device.settings.adapter);
    refused::install(&mut verbs);
    verbs.sz = size_of::<verbs_context>();
    verbs.query_device_ex = Some(query::query_device_ex);
    verbs.query_port = Some(query::query_port);
    verbs.query_rt_values = Some(query::query_clock);
    verbs.create_cq_ex = adapter.has(Feature::ExtendedCq).then_some(cq::create_cq_ex);
    verbs.create_qp_ex = Some(qp::create_qp_ex);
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
    ops.bind_mw = Some(window::bind_mw);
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
        AT_EXIT.call_once(|| sys::at_exit(hand_over));
        let own = Context::open(chosen)?;
        let mut verbs = operations(&own.device);
        let context = &mut verbs.context;
        (context.device, context.num_comp_vectors) = (chosen, 1);
        (context.cmd_fd, context.async_fd) = own.descriptors();
        // This marks the context as the tail of a `verbs_context`.
        context.abi_compat = usize::MAX as *mut _;
        let opened = Handle::create(|_| Ok((verbs, own)))?;
        let _ = OPEN
            .iter()
            .any(|entry| entry.compare_exchange(0, !opened.address(), Relaxed, Relaxed).is_ok());
        Ok(opened)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    minus_one(|| {
        let was_open = entry_of(context).map(|entry| entry.store(0, Relaxed)).is_some();
        if was_open && !Handle::<Context>::is_live(context) {
            // The device is the parent process's.
            return Ok(());
        }
        let Context { device, driver, .. } = Handle::<Context>::find(context)?.destroy()?;
        driver.stop(&device);
        Ok(())
    })
}

/// An `ibv_async_event`, whose type may be one that our header lacks.
#[repr(C)]
struct AsyncEvent {
    element: ibv_async_event_element_t,
    kind: u32,
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_async_event(context: *mut ibv_context, into: Out<AsyncEvent>) -> c_int {
    minus_one(|| {
        let into = given(into)?;
        let event = device_of(context)
            .and_then(|_| Handle::<Context>::find(context))?
            .device
            .events
            .take()?;
        let mut element = ibv_async_event_element_t { qp: event.subject as *mut _ };
        if event.subject == Event::PORT {
            element.port_num = port::NUMBER.into();
        }
        into.write(AsyncEvent { element, kind: event.kind });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(event: Option<&AsyncEvent>) {
    let Some(AsyncEvent { element, kind }) = event else { return };
    let is = |kinds: &[ibv_event_type]| kinds.iter().any(|one| *one as u32 == *kind);
    // SAFETY: we wrote the whole union, and the pointer is looked up before it is followed.
    let subject = unsafe { element.qp };
    let device = if is(&[IBV_EVENT_CQ_ERR]) {
        Handle::<Cq>::find(subject).map(|cq| cq.device.clone())
    } else if is(&[IBV_EVENT_SRQ_LIMIT_REACHED]) {
        Handle::<Srq>::find(subject).map(|srq| srq.device.clone())
    } else if is(&[IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_LAST_WQE_REACHED]) {
        Handle::<Qp>::find(subject).map(|qp| qp.device.clone())
    } else {
        return;
    };
    if let Ok(device) = device {
        device.events.acknowledge(subject as usize, 1);
    }
}
