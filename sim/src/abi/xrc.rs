//! XRC domains.

use super::context::device_of;
use super::handle::{Handle, Kind, Object};
use super::{non_null, object, status};
use crate::driver::Device;
use crate::nic::XrcDomain;
use crate::{require, sys};
use rdma_sys::{ibv_xrcd_init_attr_mask as InitMask, *};
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Xrcd {
    pub device: Arc<Device>,
    pub domain: XrcDomain,
}

impl Object for Xrcd {
    type Public = ibv_xrcd;
    const KIND: Kind = Kind::Xrcd;
}

pub unsafe extern "C" fn open_xrcd(
    context: *mut ibv_context,
    attr: *mut ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    static ANONYMOUS: AtomicU64 = AtomicU64::new(0);
    object(|| {
        let device = device_of(context)?;
        // SAFETY: the attributes are null or valid.
        let attr = non_null(unsafe { attr.as_ref() })?;
        let complete = attr.comp_mask
            == (InitMask::IBV_XRCD_INIT_ATTR_FD | InitMask::IBV_XRCD_INIT_ATTR_OFLAGS).0;
        require(complete && (attr.fd != -1 || attr.oflags & libc::O_CREAT != 0), libc::EINVAL)?;
        let domain = if attr.fd == -1 {
            (0, ANONYMOUS.fetch_add(1, Relaxed))
        } else {
            sys::identity(attr.fd)?
        };
        Handle::create(|_| Ok((ibv_xrcd { context }, Xrcd { device, domain })))
    })
}

pub extern "C" fn close_xrcd(xrcd: *mut ibv_xrcd) -> c_int {
    status(|| Handle::<Xrcd>::find(xrcd)?.destroy().map(drop))
}
