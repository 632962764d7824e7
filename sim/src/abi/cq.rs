//! Completion queues and channels.

use super::context::Context;
use super::{Section, Use, Users, minus_one, object, status, zeroed};
use crate::driver::Device;
use crate::nic::{self, Armed, Completion, Events};
use crate::port::MAX_OBJECTS;
use crate::{Result, require};
use pingpong_adapters::Feature;
use rdma_sys::{ibv_create_cq_wc_flags as Fields, *};
use std::ffi::{c_int, c_void};
use std::sync::Arc;

#[repr(C)]
struct Channel {
    verbs: ibv_comp_channel,
    events: Arc<Events>,
    users: Users,
}

#[repr(C)]
pub struct Cq {
    verbs: ibv_cq_ex,
    device: Arc<Device>,
    pub index: usize,
    pub(super) users: Users,
    /// The completion that the extended interface is showing.
    current: Completion,
    polling: Section,
    _channel: Option<Use>,
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    object(Events::new().map(|events| {
        let verbs = ibv_comp_channel { context, fd: events.fd(), refcnt: 0 };
        Box::new(Channel { verbs, events: Arc::new(events), users: Users::default() })
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    let channel = channel.cast::<Channel>();
    // SAFETY: see the module `abi`.
    status(unsafe { (*channel).users.require_none().map(|()| drop(Box::from_raw(channel))) })
}

unsafe fn create(context: *mut ibv_context, attr: &ibv_cq_init_attr_ex) -> Result<Box<Cq>> {
    let known = (Fields::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP.0 << 1) - 1;
    require(attr.wc_flags & !u64::from(known) == 0, libc::EOPNOTSUPP)?;
    require(attr.comp_vector == 0, libc::EINVAL)?;
    // SAFETY: see the module `abi`.
    let (device, channel, blank) = unsafe {
        (&Context::of(context).device, attr.channel.cast::<Channel>().as_ref(), zeroed())
    };
    let verbs = ibv_cq_ex {
        context,
        channel: attr.channel,
        cq_context: attr.cq_context,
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
        ..blank
    };
    let mut cq = Box::new(Cq {
        verbs,
        device: device.clone(),
        index: 0,
        users: Users::default(),
        current: Completion::default(),
        polling: Section::default(),
        _channel: channel.map(|channel| channel.users.add()),
    });
    let timestamps = attr.wc_flags & u64::from(Fields::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP.0) != 0;
    let mask = device.settings.adapter.timestamp_mask;
    require(!timestamps || mask != 0, libc::EOPNOTSUPP)?;
    let queue = nic::Cq::new(
        &raw const *cq as usize,
        attr.cqe.into(),
        channel.map(|channel| channel.events.clone()),
        if timestamps { mask } else { 0 },
    )?;
    let mut nic = device.lock();
    require(nic.cqs.len() < MAX_OBJECTS, libc::ENOMEM)?;
    (cq.verbs.cqe, cq.index) = (queue.capacity as c_int, nic.cqs.insert(queue));
    Ok(cq)
}

pub unsafe extern "C" fn create_cq_ex(
    context: *mut ibv_context,
    attr: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: see the module `abi`.
    object(unsafe { create(context, &*attr) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    entries: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    // SAFETY: see the module `abi`.
    object(unsafe {
        create(
            context,
            &ibv_cq_init_attr_ex {
                cqe: entries as u32,
                cq_context,
                channel,
                comp_vector: vector as u32,
                ..zeroed()
            },
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_resize_cq(cq: *mut ibv_cq, entries: c_int) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe {
        let Cq { device, index, .. } = &*cq.cast();
        let mut nic = device.lock();
        nic.catch_up();
        let resized =
            device.require(Feature::ResizeCq).and_then(|()| nic.cqs[*index].resize(entries.into()));
        status(resized.map(|capacity| (*cq).cqe = capacity as c_int))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_cq(raw: *mut ibv_cq) -> c_int {
    // SAFETY: see the module `abi`.
    let (cq, channel) = unsafe { (&*raw.cast::<Cq>(), (*raw).channel.cast::<Channel>().as_ref()) };
    let mut queues = channel.map(|channel| &channel.events).into_iter().chain([&cq.device.events]);
    let unused = cq
        .users
        .require_none()
        .and_then(|()| queues.try_for_each(|events| events.withdraw(raw as usize)));
    status(unused.map(|()| {
        cq.device.lock().cqs.remove(cq.index);
        // SAFETY: see the module `abi`.
        drop(unsafe { Box::from_raw(raw.cast::<Cq>()) });
    }))
}

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, into: *mut ibv_wc) -> c_int {
    // SAFETY: see the module `abi`.
    let cq = unsafe { &*cq.cast::<Cq>() };
    cq.device.poll(cq.index, room.max(0) as usize, |nic| {
        let mut count = 0;
        while let Some(from) = (count < room).then(|| nic.take_completion(cq.index)).flatten() {
            let wc = ibv_wc {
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
            };
            // SAFETY: `into` has `room` entries.
            unsafe { into.add(count as usize).write(wc) };
            count += 1;
        }
        count
    })
}

unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, _: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe {
        (*cq.cast::<Cq>()).polling.enter();
        let status = next_poll(cq);
        if status != 0 {
            end_poll(cq);
        }
        status
    }
}

unsafe extern "C" fn next_poll(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: see the module `abi`. One thread at a time is between starting and ending a poll.
    let Cq { verbs, device, index, current, .. } = unsafe { &mut *cq.cast() };
    let Some(next) = device.poll(*index, 1, |nic| nic.take_completion(*index)) else {
        return libc::ENOENT;
    };
    (verbs.wr_id, verbs.status, *current) = (next.id, next.status, next);
    0
}

unsafe extern "C" fn end_poll(cq: *mut ibv_cq_ex) {
    // SAFETY: see the module `abi`.
    unsafe { &(*cq.cast::<Cq>()).polling }.leave();
}

extern "C" fn read_zero<T: Default>(_: *mut ibv_cq_ex) -> T {
    T::default()
}

macro_rules! readers {
    ($($name:ident -> $type:ty = $field:ident;)*) => {$(
        unsafe extern "C" fn $name(cq: *mut ibv_cq_ex) -> $type {
            // SAFETY: see the module `abi`.
            unsafe { (*cq.cast::<Cq>()).current.$field.into() }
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
    // SAFETY: see the module `abi`.
    let cq = unsafe { &*cq.cast::<Cq>() };
    cq.device.arm(cq.index, if solicited_only == 0 { Armed::ForAny } else { Armed::ForSolicited });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    // SAFETY: see the module `abi`. A CQ's events are withdrawn when it is destroyed.
    minus_one(unsafe {
        (*channel.cast::<Channel>()).events.take().map(|event| {
            let subject = &*(event.subject as *const Cq);

            (*cq, *cq_context) = (event.subject as *mut _, subject.verbs.cq_context);
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, count: u32) {
    // SAFETY: see the module `abi`.
    if let Some(channel) = unsafe { (*cq).channel.cast::<Channel>().as_ref() } {
        channel.events.acknowledge(cq as usize, count);
    }
}
