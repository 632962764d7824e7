//! What the device says about itself and its port.

use super::context::Context;
use super::{copy_out, minus_one, status, zeroed};
use crate::port::{self, GUID, GidType};
use crate::settings::Settings;
use crate::{Result, require, sys};
use pingpong_adapters::{Behaviour, Feature, Link, Quirk};
use rdma_sys::*;
use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::ptr;

const DEFAULT_PKEY: u16 = 0xffff;

unsafe fn port_of<'open>(context: *mut ibv_context, port: u32) -> Result<&'open Settings> {
    // SAFETY: see the module `abi`.
    require(port == port::NUMBER.into(), libc::EINVAL)
        .map(|()| &*unsafe { Context::of(context) }.device.settings)
}

fn device_attributes(adapter: &Behaviour) -> ibv_device_attr_ex {
    use {
        ibv_device_cap_flags as Can, ibv_odp_general_caps as Odp,
        ibv_odp_transport_cap_bits as OdpFor,
    };
    // SAFETY: it is a C struct.
    let mut all: ibv_device_attr_ex = unsafe { zeroed() };
    let basic = &mut all.orig_attr;
    basic
        .fw_ver
        .iter_mut()
        .zip(env!("CARGO_PKG_VERSION").bytes())
        .for_each(|(to, byte)| *to = byte as c_char);
    (basic.node_guid, basic.sys_image_guid) = (GUID.to_be(), GUID.to_be());
    (basic.max_mr_size, basic.page_size_cap) = (u64::MAX, !0xfff);
    basic.device_cap_flags = (Can::IBV_DEVICE_RC_RNR_NAK_GEN | Can::IBV_DEVICE_SYS_IMAGE_GUID).0;
    basic.max_qp = port::MAX_QPS as c_int;
    basic.vendor_id = adapter.vendor;
    basic.max_qp_wr = adapter.queue_depth as c_int;
    basic.max_sge = adapter.sges as c_int;
    [basic.max_cq, basic.max_mr, basic.max_pd, basic.max_ah] = [port::MAX_OBJECTS as c_int; 4];
    if adapter.has(Feature::SharedReceives) {
        basic.max_srq = port::MAX_OBJECTS as c_int;
        basic.max_srq_wr = basic.max_qp_wr;
        basic.max_srq_sge = basic.max_sge;
    }
    basic.max_cqe = port::MAX_CQ_ENTRIES as c_int;
    basic.max_qp_rd_atom = adapter.reads_answered.into();
    basic.max_qp_init_rd_atom = adapter.reads_begun.into();
    basic.max_res_rd_atom = basic.max_qp_rd_atom * basic.max_qp;
    basic.max_sge_rd = basic.max_sge;
    if adapter.has(Feature::Atomics) {
        basic.atomic_cap = ibv_atomic_cap::IBV_ATOMIC_HCA;
    }
    (basic.max_pkeys, basic.phys_port_cnt, all.phys_port_cnt_ex) = (1, 1, 1);
    all.device_cap_flags_ex = all.orig_attr.device_cap_flags.into();
    if adapter.has(Feature::OnDemandPaging) {
        all.odp_caps.general_caps = (Odp::IBV_ODP_SUPPORT | Odp::IBV_ODP_SUPPORT_IMPLICIT).0.into();
        let transports = &mut all.odp_caps.per_transport_caps;
        [transports.rc_odp_caps, transports.uc_odp_caps, transports.ud_odp_caps] =
            [(OdpFor::IBV_ODP_SUPPORT_SEND
                | OdpFor::IBV_ODP_SUPPORT_RECV
                | OdpFor::IBV_ODP_SUPPORT_SRQ_RECV)
                .0; 3];
        transports.uc_odp_caps |= OdpFor::IBV_ODP_SUPPORT_WRITE.0;
        transports.rc_odp_caps |= (OdpFor::IBV_ODP_SUPPORT_WRITE
            | OdpFor::IBV_ODP_SUPPORT_READ
            | OdpFor::IBV_ODP_SUPPORT_ATOMIC)
            .0;
    }
    // The clock counts nanoseconds, and this field kilohertz.
    (all.completion_timestamp_mask, all.hca_core_clock) = (adapter.timestamp_mask, 1_000_000);
    all.max_dm_size = adapter.device_memory as u64;
    all
}

pub unsafe extern "C" fn query_device_ex(
    context: *mut ibv_context,
    _: *const ibv_query_device_ex_input,
    into: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe {
        copy_out(&device_attributes(&Context::of(context).device.settings.adapter), into, size)
    };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    into: *mut ibv_device_attr,
) -> c_int {
    // SAFETY: the basic attributes are a prefix of the extended ones.
    unsafe { query_device_ex(context, ptr::null(), into.cast(), size_of::<ibv_device_attr>()) }
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    into: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    const GRH_REQUIRED: u8 = 1;
    const POLLING: u8 = 2;
    const LINK_UP: u8 = 5;
    // SAFETY: see the module `abi`.
    status(unsafe {
        port_of(context, port.into()).map(|settings| {
            let attr = ibv_port_attr {
                state: settings.port_state,
                max_mtu: ibv_mtu::IBV_MTU_4096,
                active_mtu: settings.mtu.ilog2() - 7,
                gid_tbl_len: settings.gid_table_length() as c_int,
                max_msg_sz: port::MAX_MESSAGE,
                pkey_tbl_len: 1,
                lid: settings.lid(),
                sm_lid: settings.lid(),
                max_vl_num: 1,
                active_width: 1,
                active_speed: 1,
                phys_state: if settings.port_state == ibv_port_state::IBV_PORT_DOWN {
                    POLLING
                } else {
                    LINK_UP
                },
                link_layer: match settings.link {
                    Link::Unspecified => 0,
                    Link::InfiniBand => 1,
                    Link::Roce | Link::RoceV2Only => 2,
                },
                flags: if settings.adapter.does(Quirk::GidRequired) { GRH_REQUIRED } else { 0 },
                ..zeroed()
            };
            copy_out(&attr, into, size);
        })
    })
}

/// Programs that call this symbol have the struct as it was before it began to grow.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    into: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe { query_port(context, port, into, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

pub unsafe extern "C" fn query_clock(_: *mut ibv_context, values: *mut ibv_values_ex) -> c_int {
    // SAFETY: see the module `abi`.
    let values = unsafe { &mut *values };
    values.comp_mask &= ibv_values_mask::IBV_VALUES_MASK_RAW_CLOCK.0;
    // Providers put the whole count of cycles in the second field.
    (values.raw_clock.tv_sec, values.raw_clock.tv_nsec) = (0, sys::now() as _);
    0
}

/// Fails with `ENODATA` for an empty entry.
unsafe fn gid_entry(context: *mut ibv_context, port: u32, index: u32) -> Result<ibv_gid_entry> {
    const LOOPBACK_INTERFACE: u32 = 1;
    // SAFETY: see the module `abi`.
    let settings = unsafe { port_of(context, port) }?;
    require(index < settings.gid_table_length(), libc::EINVAL)?;
    let (gid, kind) = settings.gid(index).ok_or(libc::ENODATA)?;
    let ndev_ifindex = if settings.link.is_roce() { LOOPBACK_INTERFACE } else { 0 };
    Ok(ibv_gid_entry {
        gid: ibv_gid { raw: gid.octets() },
        gid_index: index,
        port_num: port,
        gid_type: kind as u32,
        ndev_ifindex,
    })
}

/// The older calls give zeros for an empty entry.
unsafe fn gid_entry_or_zeros(
    context: *mut ibv_context,
    port: u8,
    index: u32,
) -> Result<ibv_gid_entry> {
    // SAFETY: see the module `abi`.
    unsafe {
        gid_entry(context, port.into(), index)
            .or_else(|errno| require(errno == libc::ENODATA, errno).map(|()| zeroed()))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    into: *mut ibv_gid,
) -> c_int {
    // SAFETY: see the module `abi`.
    minus_one(unsafe {
        gid_entry_or_zeros(context, port, index as u32).map(|entry| into.write(entry.gid))
    })
}

/// Private to rdma-core, whose `ibv_devinfo` calls it.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid_type(
    context: *mut ibv_context,
    port: u8,
    index: u32,
    into: *mut u32,
) -> c_int {
    // SAFETY: see the module `abi`.
    minus_one(unsafe {
        gid_entry_or_zeros(context, port, index)
            .map(|entry| into.write((entry.gid_type == GidType::RoceV2 as u32).into()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_ex(
    context: *mut ibv_context,
    port: u32,
    index: u32,
    into: *mut ibv_gid_entry,
    _flags: u32,
    size: usize,
) -> c_int {
    // SAFETY: see the module `abi`.
    status(unsafe { gid_entry(context, port, index).map(|entry| copy_out(&entry, into, size)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    into: *mut ibv_gid_entry,
    room: usize,
    _flags: u32,
    size: usize,
) -> isize {
    // SAFETY: see the module `abi`.
    unsafe {
        let entries: Vec<_> =
            (0..).map_while(|index| gid_entry(context, port::NUMBER.into(), index).ok()).collect();
        if entries.len() > room {
            return -libc::EINVAL as isize;
        }
        entries
            .iter()
            .enumerate()
            .for_each(|(position, entry)| copy_out(entry, into.byte_add(position * size), size));
        entries.len() as isize
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_pkey(
    _: *mut ibv_context,
    port: u8,
    index: c_int,
    into: *mut u16,
) -> c_int {
    // SAFETY: see the module `abi`.
    minus_one(
        require(port == port::NUMBER && index == 0, libc::EINVAL)
            .map(|()| unsafe { into.write(DEFAULT_PKEY) }),
    )
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(_: *mut ibv_context, port: u8, pkey: u16) -> c_int {
    minus_one(require(port == port::NUMBER && pkey == DEFAULT_PKEY, libc::ENOENT))
}
