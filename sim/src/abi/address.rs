//! Address handles.

use super::context::Context;
use super::memory::Pd;
use super::{Use, minus_one, object, zeroed};
use crate::Result;
use crate::port::{GRH_BYTES, GlobalAddress, Route};
use crate::settings::Settings;
use rdma_sys::*;
use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr};

#[repr(C)]
pub struct Ah {
    verbs: ibv_ah,
    pub route: Option<Route>,
    _pd: Use,
}

pub fn route(settings: &Settings, attr: &ibv_ah_attr) -> Result<Option<Route>> {
    let global = (attr.is_global != 0).then(|| GlobalAddress {
        // SAFETY: every view of the union is plain bytes.
        gid: unsafe { attr.grh.dgid.raw }.into(),
        source_index: attr.grh.sgid_index,
        flow: u32::from(attr.grh.traffic_class) << 20 | attr.grh.flow_label & 0xf_ffff,
        hop_limit: attr.grh.hop_limit,
    });
    settings.route(attr.port_num, attr.dlid, attr.sl, global)
}

unsafe fn create(raw: *mut ibv_pd, attr: &ibv_ah_attr) -> Result<Box<Ah>> {
    // SAFETY: see the module `abi`.
    let (pd, device) = unsafe { Pd::of(raw) }?;
    let verbs = ibv_ah { context: pd.verbs.context, pd: raw, handle: 0 };
    Ok(Box::new(Ah { verbs, route: route(&device.settings, attr)?, _pd: pd.users.add() }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_ah(pd: *mut ibv_pd, attr: *mut ibv_ah_attr) -> *mut ibv_ah {
    // SAFETY: see the module `abi`.
    object(unsafe { create(pd, &*attr) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int {
    // SAFETY: see the module `abi`.
    drop(unsafe { Box::from_raw(ah.cast::<Ah>()) });
    0
}

const UDP: u8 = 17;

type RoutingHeader = [u8; GRH_BYTES];

/// The address that answers a datagram.
unsafe fn return_address(
    context: *mut ibv_context,
    port: u8,
    wc: &ibv_wc,
    header: *const RoutingHeader,
) -> Result<ibv_ah_attr> {
    // SAFETY: see the module `abi`.
    let (settings, blank) = unsafe { (&Context::of(context).device.settings, zeroed()) };
    let mut attr = ibv_ah_attr { dlid: wc.slid, sl: wc.sl, port_num: port, ..blank };
    if wc.wc_flags & ibv_wc_flags::IBV_WC_GRH.0 != 0 {
        // SAFETY: see the module `abi`.
        let header = unsafe { header.as_ref() }.ok_or(libc::EINVAL)?;
        let number = |at: usize, bytes: usize| {
            header[at..at + bytes].iter().fold(0, |sum: u128, &byte| sum << 8 | u128::from(byte))
        };
        let ipv4 = |at: usize| Ipv4Addr::from_bits(number(at, 4) as u32).to_ipv6_mapped();
        let (source, destination, flow) = match header[0] >> 4 {
            6 => (Ipv6Addr::from_bits(number(8, 16)), number(24, 16).into(), number(0, 4) as u32),
            _ => (ipv4(32), ipv4(36), u32::from(header[21]) << 20),
        };
        attr.is_global = 1;
        attr.grh = ibv_global_route {
            dgid: ibv_gid { raw: source.octets() },
            flow_label: flow & 0xf_ffff,
            sgid_index: settings
                .index_of(destination, header[0] >> 4 != 6 || header[6] == UDP)
                .ok_or(libc::ENOENT)?,
            hop_limit: u8::MAX,
            traffic_class: (flow >> 20) as u8,
        };
    }
    Ok(attr)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_init_ah_from_wc(
    context: *mut ibv_context,
    port: u8,
    wc: *mut ibv_wc,
    header: *const RoutingHeader,
    into: *mut ibv_ah_attr,
) -> c_int {
    // SAFETY: see the module `abi`.
    minus_one(unsafe { return_address(context, port, &*wc, header).map(|attr| into.write(attr)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_ah_from_wc(
    pd: *mut ibv_pd,
    wc: *mut ibv_wc,
    header: *const RoutingHeader,
    port: u8,
) -> *mut ibv_ah {
    // SAFETY: see the module `abi`.
    object(unsafe {
        return_address((*pd).context, port, &*wc, header).and_then(|attr| create(pd, &attr))
    })
}
