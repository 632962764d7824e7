//! Joining and leaving multicast groups.

use super::handle::Handle;
use super::qp::Qp;
use super::{non_null, status};
use crate::{require, sys};
use pingpong_adapters::Feature;
use rdma_sys::{ibv_qp, ibv_qp_type::IBV_QPT_UD};
use std::ffi::c_int;

#[unsafe(no_mangle)]
extern "C" fn ibv_attach_mcast(qp: *mut ibv_qp, gid: Option<&[u8; 16]>, lid: u16) -> c_int {
    status(|| {
        let qp = Handle::<Qp>::find(qp)?;
        let gid = (*non_null(gid)?).into();
        qp.device.require(Feature::Multicast)?;
        require(qp.kind == IBV_QPT_UD, libc::EINVAL)?;
        let group = non_null(qp.device.settings.group(gid, lid))?;
        sys::without_cancelling(|| qp.device.lock().attach(qp.index, group, gid))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_detach_mcast(qp: *mut ibv_qp, gid: Option<&[u8; 16]>, _lid: u16) -> c_int {
    status(|| {
        let qp = Handle::<Qp>::find(qp)?;
        qp.device.lock().detach(qp.index, (*non_null(gid)?).into())
    })
}
