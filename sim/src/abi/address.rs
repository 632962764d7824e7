//! Address handles.

use super::context::device_of;
use super::domain::Pd;
use super::handle::{Handle, Kind, Object, Use};
use super::{Out, Zeroed, minus_one, non_null, object, status, write_out};
use crate::Result;
use crate::driver::Share;
use crate::port::{GRH_BYTES, GlobalAddress, Path};
use crate::settings::Settings;
use rdma_sys::*;
use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr};

pub struct Ah {
    pub path: Option<Path>,
    _pd: Use<Pd>,
    _share: Share,
}

impl Object for Ah {
    type Public = ibv_ah;
    const KIND: Kind = Kind::Ah;
}

pub fn path(settings: &Settings, attr: &ibv_ah_attr) -> Result<Option<Path>> {
    let global = (attr.is_global != 0).then(|| GlobalAddress {
        // SAFETY: every view of the union is plain bytes.
        gid: unsafe { attr.grh.dgid.raw }.into(),
        source_index: attr.grh.sgid_index,
        flow: u32::from(attr.grh.traffic_class) << 20 | attr.grh.flow_label & 0xf_ffff,
        hop_limit: attr.grh.hop_limit,
    });
    settings.path(attr.port_num, attr.dlid, attr.sl, global)
}

fn create(pd: Handle<Pd>, attr: &ibv_ah_attr) -> Result<Handle<Ah>> {
    let path = path(&pd.device.settings, attr)?;
    let _share = pd.device.addresses.take(1)?;
    let verbs = ibv_ah { context: pd.context, pd: pd.raw(), handle: 0 };
    Handle::create(|_| Ok((verbs, Ah { path, _pd: pd.used(), _share })))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah(pd: *mut ibv_pd, attr: Option<&ibv_ah_attr>) -> *mut ibv_ah {
    object(|| create(Handle::find(pd)?, non_null(attr)?))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int {
    status(|| Handle::<Ah>::find(ah)?.destroy().map(drop))
}

const UDP: u8 = 17;

type RoutingHeader = [u8; GRH_BYTES];

/// Returns the address to which a reply to a received datagram goes.
fn return_address(
    settings: &Settings,
    port: u8,
    wc: &ibv_wc,
    header: Option<&RoutingHeader>,
) -> Result<ibv_ah_attr> {
    let mut attr = ibv_ah_attr { dlid: wc.slid, sl: wc.sl, port_num: port, ..Zeroed::zeroed() };
    if wc.wc_flags & ibv_wc_flags::IBV_WC_GRH.0 != 0 {
        let header = non_null(header)?;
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
extern "C" fn ibv_init_ah_from_wc(
    context: *mut ibv_context,
    port: u8,
    wc: Option<&ibv_wc>,
    header: Option<&RoutingHeader>,
    into: Out<ibv_ah_attr>,
) -> c_int {
    minus_one(|| {
        write_out(into, return_address(&device_of(context)?.settings, port, non_null(wc)?, header)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah_from_wc(
    pd: *mut ibv_pd,
    wc: Option<&ibv_wc>,
    header: Option<&RoutingHeader>,
    port: u8,
) -> *mut ibv_ah {
    object(|| {
        let pd = Handle::<Pd>::find(pd)?;
        create(pd, &return_address(&pd.device.settings, port, non_null(wc)?, header)?)
    })
}
