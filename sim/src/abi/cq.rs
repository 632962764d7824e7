//! Completion queues and channels.

use super::context::device_of;
use super::handle::{Handle, Kind, Object, Use};
use super::{Out, ThreadLock, Zeroed, minus_one, non_null, object, status, write_out};
use crate::driver::Device;
use crate::nic::{self, Armed, Completion, Events};
use crate::port::MAX_OBJECTS;
use crate::{Result, notice, require};
use pingpong_adapters::{Feature, Quirk};
use rdma_sys::{ibv_create_cq_wc_flags as Fields, *};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Arc;

struct CompChannel {
    events: Arc<Events>,
}

impl Object for CompChannel {
    type Public = ibv_comp_channel;
    const KIND: Kind = Kind::Channel;
}

pub struct Cq {
    pub device: Arc<Device>,
    pub index: usize,
    /// The completion that the extended interface shows to the thread that holds `polling`.
    current: Cell<Completion>,
    polling: ThreadLock,
    channel: Option<Use<CompChannel>>,
}

impl Object for Cq {
    type Public = ibv_cq_ex;
    const KIND: Kind = Kind::Cq;
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    object(|| {
        device_of(context)?;
        let events = Arc::new(Events::new()?);
        let verbs = ibv_comp_channel { context, fd: events.fd(), refcnt: 0 };
        Handle::create(|_| Ok((verbs, CompChannel { events })))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    status(|| Handle::<CompChannel>::find(channel)?.destroy().map(drop))
}

fn create(context: *mut ibv_context, attr: &ibv_cq_init_attr_ex) -> Result<Handle<Cq>> {
    let device = device_of(context)?;
    let channel = Handle::<CompChannel>::optional(attr.channel)?;
    let timestamps = u64::from(Fields::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP.0);
    let later_fields = "a completion's VLAN, flow tag, tag matching or wall clock";
    notice::refuse_if(attr.wc_flags >= timestamps << 1, later_fields)?;
    require(attr.comp_vector == 0, libc::EINVAL)?;
    let has_events = !device.settings.adapter.does(Quirk::NoCompletionEvents);
    require(channel.is_none() || has_events, libc::EOPNOTSUPP)?;
    let wants_timestamps = attr.wc_flags & timestamps != 0;
    let mask = if wants_timestamps { device.settings.adapter.timestamp_mask } else { 0 };
    require(!wants_timestamps || mask != 0, libc::EOPNOTSUPP)?;
    Handle::create(|subject| {
        let events = channel.map(|channel| channel.events.clone());
        let queue = nic::CompletionQueue::new(subject, attr.cqe.into(), events, mask)?;
        let verbs = ibv_cq_ex {
            context,
            channel: attr.channel,
            cq_context: attr.cq_context,
            cqe: queue.capacity as c_int,
            start_poll: Some(start_poll),
            next_poll: Some(next_poll),
            end_poll: Some(end_poll),
            read_opcode: Some(read_opcode),
            read_vendor_err: Some(read_zero),
            read_byte_len: Some(read_length),
            read_imm_data: Some(read_immediate),
            read_qp_num: Some(read_qp_number),
            read_src_qp: Some(read_source_qp),
            read_wc_flags: Some(read_flags),
            read_slid: Some(read_source_lid),
            read_sl: Some(read_service_level),
            read_dlid_path_bits: Some(read_zero),
            read_completion_ts: Some(read_timestamp),
            ..Zeroed::zeroed()
        };
        let mut nic = device.lock();
        require(nic.cqs.len() < MAX_OBJECTS, libc::ENOMEM)?;
        let cq = Cq {
            device: device.clone(),
            index: nic.cqs.insert(queue),
            current: Cell::default(),
            polling: ThreadLock::default(),
            channel: channel.map(Handle::used),
        };
        Ok((verbs, cq))
    })
}

pub unsafe extern "C" fn create_cq_ex(
    context: *mut ibv_context,
    attr: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: the attributes are null or valid.
    object(|| create(context, non_null(unsafe { attr.as_ref() })?))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: u32,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    comp_vector: u32,
) -> *mut ibv_cq {
    let attr = ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, ..Zeroed::zeroed() };
    object(|| create(context, &attr))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_resize_cq(cq: *mut ibv_cq, entries: c_int) -> c_int {
    status(|| {
        let cq = Handle::<Cq>::find(cq)?;
        cq.device.require(Feature::ResizeCq)?;
        let mut nic = cq.device.lock();
        let capacity = nic.resize_cq(cq.index, entries.into())?;
        // SAFETY: only this verb writes the field, under the device's lock.
        unsafe { (*cq.public()).cqe = capacity as c_int };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
    status(|| {
        let cq = Handle::<Cq>::find(cq)?;
        cq.require_unused()?;
        if let Some(channel) = &cq.channel {
            channel.events.withdraw(cq.address())?;
        }
        cq.device.events.withdraw(cq.address())?;
        let cq = cq.destroy()?;
        cq.device.lock().cqs.remove(cq.index);
        Ok(())
    })
}

#[inline]
fn work_completion(from: Completion) -> ibv_wc {
    ibv_wc {
        wr_id: from.id,
        status: from.status,
        opcode: from.opcode,
        vendor_err: 0,
        byte_len: from.length,
        imm_data_invalidated_rkey_union: imm_data_invalidated_rkey_union_t {
            imm_data: from.immediate,
        },
        qp_num: from.qp_number,
        src_qp: from.source_qp,
        wc_flags: from.flags,
        pkey_index: 0,
        slid: from.source_lid,
        sl: from.service_level,
        dlid_path_bits: 0,
    }
}

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, into: *mut ibv_wc) -> c_int {
    // SAFETY: `verbs.h` called us through this CQ.
    let Ok(cq) = (unsafe { Handle::<Cq>::find_unlocked(cq) }) else { return -libc::EINVAL };
    if room > 0 && into.is_null() {
        return -libc::EINVAL;
    }
    cq.device.poll(cq.index, room.max(0) as usize, |nic| {
        let mut count = 0;
        while count < room {
            let Some(from) = nic.take_completion(cq.index) else { break };
            // SAFETY: `into` has `room` entries.
            unsafe { into.add(count as usize).write(work_completion(from)) };
            count += 1;
        }
        count
    })
}

fn show_next(cq: Handle<Cq>) -> c_int {
    let Some(next) = cq.device.poll(cq.index, 1, |nic| nic.take_completion(cq.index)) else {
        return libc::ENOENT;
    };
    cq.current.set(next);
    // SAFETY: these two fields belong to the thread that is polling.
    unsafe {
        (*cq.public()).wr_id = next.id;
        (*cq.public()).status = next.status;
    }
    0
}

unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, _: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: `verbs.h` called us through this CQ.
    let Ok(cq) = (unsafe { Handle::<Cq>::find_unlocked(cq) }) else { return libc::EINVAL };
    cq.polling.enter();
    let status = show_next(cq);
    if status != 0 {
        cq.polling.leave();
    }
    status
}

unsafe extern "C" fn next_poll(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: `verbs.h` called us through this CQ.
    unsafe { Handle::find_unlocked(cq) }.map_or(libc::EINVAL, show_next)
}

unsafe extern "C" fn end_poll(cq: *mut ibv_cq_ex) {
    // SAFETY: `verbs.h` called us through this CQ.
    if let Ok(cq) = unsafe { Handle::<Cq>::find_unlocked(cq) } {
        cq.polling.leave();
    }
}

extern "C" fn read_zero<T: Default>(_: *mut ibv_cq_ex) -> T {
    T::default()
}

macro_rules! readers {
    ($($name:ident -> $type:ty = $field:ident;)*) => {$(
        unsafe extern "C" fn $name(cq: *mut ibv_cq_ex) -> $type {
            // SAFETY: `verbs.h` called us through this CQ.
            let cq = unsafe { Handle::<Cq>::find_unlocked(cq) };
            cq.map_or(0, |cq| cq.current.get().$field.into())
        }
    )*};
}

readers! {
    read_opcode -> u32 = opcode;
    read_length -> u32 = length;
    read_immediate -> u32 = immediate;
    read_qp_number -> u32 = qp_number;
    read_source_qp -> u32 = source_qp;
    read_flags -> u32 = flags;
    read_source_lid -> u32 = source_lid;
    read_service_level -> u8 = service_level;
    read_timestamp -> u64 = timestamp;
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    let armed = if solicited_only == 0 { Armed::ForAny } else { Armed::ForSolicited };
    status(|| {
        // SAFETY: `verbs.h` called us through this CQ.
        let cq = unsafe { Handle::<Cq>::find_unlocked(cq) }?;
        cq.device.arm(cq.index, armed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    into: Out<*mut ibv_cq>,
    cq_context: Out<*mut c_void>,
) -> c_int {
    minus_one(|| {
        require(into.is_some() && cq_context.is_some(), libc::EINVAL)?;
        let event = Handle::<CompChannel>::find(channel)?.events.take()?;
        let cq = event.subject as *mut ibv_cq;
        write_out(into, cq)?;
        // SAFETY: a CQ cannot be destroyed until this event is acknowledged.
        write_out(cq_context, unsafe { (*cq).cq_context })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, count: u32) {
    let Ok(cq) = Handle::<Cq>::find(cq) else { return };
    if let Some(channel) = &cq.channel {
        channel.events.acknowledge(cq.address(), count);
    }
}
