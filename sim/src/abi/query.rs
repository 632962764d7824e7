//! What the device says about itself and its port.

use super::context::device_of;
use super::{Out, Zeroed, copy_out, minus_one, non_null, status, write_out};
use crate::port::{self, DEFAULT_PKEY, GidType};
use crate::settings::Settings;
use crate::{Result, require, sys};
use pingpong_adapters::{Feature, Link, Quirk, Transport};
use rdma_sys::*;
use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::ptr;
use std::sync::Arc;

fn port_of(context: *mut ibv_context, port: u32) -> Result<Arc<Settings>> {
    require(port == port::NUMBER.into(), libc::EINVAL)?;
    device_of(context).map(|device| device.settings.clone())
}

fn basic_attributes(settings: &Settings, basic: &mut ibv_device_attr) {
    use ibv_device_cap_flags as Caps;
    const MAX_OBJECTS: c_int = port::MAX_OBJECTS as c_int;
    let adapter = &settings.adapter;
    let card = settings.port.in_machine().map(|row| row.card);
    let firmware = card.map_or(env!("CARGO_PKG_VERSION"), |card| card.firmware);
    for (to, byte) in basic.fw_ver.iter_mut().zip(firmware.bytes()) {
        *to = byte as c_char;
    }
    basic.node_guid = settings.port.guid().to_be();
    basic.sys_image_guid = basic.node_guid;
    basic.max_mr_size = u64::MAX;
    basic.page_size_cap = !0xfff;
    basic.device_cap_flags = (Caps::IBV_DEVICE_RC_RNR_NAK_GEN | Caps::IBV_DEVICE_SYS_IMAGE_GUID).0;
    basic.max_qp = port::MAX_QPS as c_int;
    basic.vendor_id = adapter.vendor;
    basic.max_qp_wr = adapter.queue_depth as c_int;
    basic.max_sge = adapter.sges as c_int;
    basic.max_cq = MAX_OBJECTS;
    basic.max_mr = MAX_OBJECTS;
    basic.max_pd = MAX_OBJECTS;
    basic.max_ah = MAX_OBJECTS;
    if adapter.has(Feature::SharedReceives) {
        basic.max_srq = MAX_OBJECTS;
        basic.max_srq_wr = basic.max_qp_wr;
        basic.max_srq_sge = basic.max_sge;
    }
    basic.max_cqe = port::MAX_CQ_ENTRIES as c_int;
    basic.max_qp_rd_atom = adapter.max_dest_rd_atomic.into();
    basic.max_qp_init_rd_atom = adapter.max_rd_atomic.into();
    basic.max_res_rd_atom = basic.max_qp_rd_atom * basic.max_qp;
    basic.max_sge_rd = basic.max_sge;
    if adapter.has(Feature::Atomics) {
        basic.atomic_cap = ibv_atomic_cap::IBV_ATOMIC_HCA;
    }
    if adapter.has(Feature::MemoryWindows) {
        basic.max_mw = MAX_OBJECTS;
        basic.device_cap_flags |=
            (Caps::IBV_DEVICE_MEM_WINDOW | Caps::IBV_DEVICE_MEM_WINDOW_TYPE_2B).0;
    }
    if adapter.has(Feature::Xrc) {
        basic.device_cap_flags |= Caps::IBV_DEVICE_XRC.0;
    }
    if adapter.has(Feature::Multicast) {
        basic.max_mcast_grp = port::MAX_GROUPS_PER_QP as c_int;
        basic.max_mcast_qp_attach = basic.max_qp;
        basic.max_total_mcast_qp_attach = basic.max_mcast_grp * basic.max_qp;
    }
    basic.max_pkeys = 1;
    basic.phys_port_cnt = 1;
}

fn device_attributes(settings: &Settings) -> ibv_device_attr_ex {
    use {ibv_odp_general_caps as Odp, ibv_odp_transport_cap_bits as OdpFor};
    let adapter = &settings.adapter;
    let mut all = ibv_device_attr_ex::zeroed();
    basic_attributes(settings, &mut all.orig_attr);
    all.phys_port_cnt_ex = 1;
    all.device_cap_flags_ex = all.orig_attr.device_cap_flags.into();
    if adapter.has(Feature::OnDemandPaging) {
        all.odp_caps.general_caps = (Odp::IBV_ODP_SUPPORT | Odp::IBV_ODP_SUPPORT_IMPLICIT).0.into();
        let ud = OdpFor::IBV_ODP_SUPPORT_SEND
            | OdpFor::IBV_ODP_SUPPORT_RECV
            | OdpFor::IBV_ODP_SUPPORT_SRQ_RECV;
        let uc = ud | OdpFor::IBV_ODP_SUPPORT_WRITE;
        let rc = uc | OdpFor::IBV_ODP_SUPPORT_READ | OdpFor::IBV_ODP_SUPPORT_ATOMIC;
        let transports = &mut all.odp_caps.per_transport_caps;
        transports.ud_odp_caps = ud.0;
        transports.uc_odp_caps = uc.0;
        transports.rc_odp_caps = rc.0;
        all.xrc_odp_caps = if adapter.has(Feature::Xrc) { rc.0 } else { 0 };
    }
    all.completion_timestamp_mask = adapter.timestamp_mask;
    // The clock counts nanoseconds, and this field is in kilohertz.
    all.hca_core_clock = 1_000_000;
    all.max_dm_size = adapter.device_memory as u64;
    all
}

pub unsafe extern "C" fn query_device_ex(
    context: *mut ibv_context,
    _: *const ibv_query_device_ex_input,
    into: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    status(|| {
        let attr = device_attributes(&device_of(context)?.settings);
        // SAFETY: the caller's struct has `size` bytes.
        unsafe { copy_out(&attr, into, size) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    into: *mut ibv_device_attr,
) -> c_int {
    // SAFETY: the basic attributes are a prefix of the extended ones.
    unsafe { query_device_ex(context, ptr::null(), into.cast(), size_of::<ibv_device_attr>()) }
}

fn port_attributes(settings: &Settings) -> ibv_port_attr {
    const GRH_REQUIRED: u8 = 1;
    let has_srd = settings.adapter.transports.contains(&Transport::Srd);
    ibv_port_attr {
        state: settings.state(),
        max_mtu: ibv_mtu::IBV_MTU_4096,
        active_mtu: settings.mtu_code().into(),
        gid_tbl_len: settings.gid_table_length() as c_int,
        max_msg_sz: if has_srd { port::SRD_PACKET } else { port::MAX_MESSAGE },
        pkey_tbl_len: 1,
        lid: settings.lid(),
        sm_lid: settings.manager_lid(),
        max_vl_num: 1,
        active_width: settings.rate().width,
        active_speed: settings.rate().speed,
        phys_state: settings.physical_state().0,
        link_layer: match settings.link {
            Link::Unspecified => 0,
            Link::InfiniBand => 1,
            Link::Roce | Link::RoceV2Only => 2,
        },
        flags: if settings.adapter.does(Quirk::GidRequired) { GRH_REQUIRED } else { 0 },
        ..Zeroed::zeroed()
    }
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    into: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    // SAFETY: the caller's struct has `size` bytes.
    status(|| unsafe { copy_out(&port_attributes(&*port_of(context, port.into())?), into, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    into: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: programs that call this symbol have the original struct, which ends there.
    unsafe { query_port(context, port, into, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

/// Reports the rate that the port's attributes give, in units of 100 Mbit/s.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_port_speed(context: *mut ibv_context, port: u32, into: Out<u64>) -> c_int {
    status(|| write_out(into, port_of(context, port)?.rate().hundreds_of_megabits))
}

pub unsafe extern "C" fn query_clock(_: *mut ibv_context, values: *mut ibv_values_ex) -> c_int {
    status(|| {
        // SAFETY: the values are null or valid.
        let values = non_null(unsafe { values.as_mut() })?;
        values.comp_mask &= ibv_values_mask::IBV_VALUES_MASK_RAW_CLOCK.0;
        // Providers put the whole count of cycles in `tv_nsec`.
        values.raw_clock.tv_sec = 0;
        values.raw_clock.tv_nsec = sys::now() as _;
        Ok(())
    })
}

/// Fails with `ENODATA` for an empty entry.
fn gid_entry(context: *mut ibv_context, port: u32, index: u32) -> Result<ibv_gid_entry> {
    let settings = port_of(context, port)?;
    require(index < settings.gid_table_length(), libc::EINVAL)?;
    let (gid, kind) = settings.gid(index).ok_or(libc::ENODATA)?;
    let ndev_ifindex = if settings.link.is_roce() { settings.port.interface().0 } else { 0 };
    Ok(ibv_gid_entry {
        gid: ibv_gid { raw: gid.octets() },
        gid_index: index,
        port_num: port,
        gid_type: kind as u32,
        ndev_ifindex,
    })
}

/// Returns zeros for an empty entry, as the older verbs do.
fn gid_entry_or_zeros(context: *mut ibv_context, port: u8, index: u32) -> Result<ibv_gid_entry> {
    match gid_entry(context, port.into(), index) {
        Err(libc::ENODATA) => Ok(Zeroed::zeroed()),
        entry => entry,
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port: u8,
    index: u32,
    into: Out<[u8; 16]>,
) -> c_int {
    // SAFETY: every view of the union is plain bytes.
    minus_one(|| write_out(into, unsafe { gid_entry_or_zeros(context, port, index)?.gid.raw }))
}

/// This verb is private to rdma-core, whose `ibv_devinfo` calls it.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid_type(
    context: *mut ibv_context,
    port: u8,
    index: u32,
    into: Out<u32>,
) -> c_int {
    minus_one(|| {
        let kind = gid_entry_or_zeros(context, port, index)?.gid_type;
        write_out(into, (kind == GidType::RoceV2 as u32).into())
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
    // SAFETY: the caller's struct has `size` bytes.
    status(|| unsafe { copy_out(&gid_entry(context, port, index)?, into, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    into: *mut ibv_gid_entry,
    room: usize,
    _flags: u32,
    size: usize,
) -> isize {
    let entries: Vec<_> =
        (0..).map_while(|index| gid_entry(context, port::NUMBER.into(), index).ok()).collect();
    let errno = status(|| {
        require((1..=room).contains(&entries.len()), libc::EINVAL)?;
        for (position, entry) in entries.iter().enumerate() {
            // SAFETY: the caller has `room` structs of `size` bytes each.
            unsafe { copy_out(entry, into.wrapping_byte_add(position * size), size) }?;
        }
        Ok(())
    });
    if errno == 0 { entries.len() as isize } else { -errno as isize }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    into: Out<u16>,
) -> c_int {
    minus_one(|| {
        port_of(context, port.into())?;
        require(index == 0, libc::EINVAL)?;
        write_out(into, DEFAULT_PKEY)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(context: *mut ibv_context, port: u8, pkey: u16) -> c_int {
    minus_one(|| {
        port_of(context, port.into())?;
        require(pkey == DEFAULT_PKEY, libc::ENOENT)
    })
}
