//! A queue pair, and the verbs that modify, query and destroy it.

use super::batch::Builder;
use super::cq::Cq;
use super::domain::Pd;
use super::handle::{Handle, Kind, Object, Use};
use super::srq::Srq;
use super::xrc::Xrcd;
use super::{Out, address, copy_out, non_null, status, write_out};
use crate::driver::Device;
use crate::fabric::Opcode;
use crate::nic::{Receives, Request, SRD, Tag, Work, is_datagram};
use crate::{Result, require};
use pingpong_adapters::{Behaviour, Feature};
use rdma_sys::ibv_qp_type::*;
use rdma_sys::{ibv_qp_attr_mask as Mask, ibv_qp_create_send_ops_flags as Ops, *};
use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;
use std::sync::Arc;

pub struct Qp {
    pub device: Arc<Device>,
    pub index: usize,
    pub kind: u32,
    /// The QP's limits. Their inline size is the size that a post can really use.
    pub caps: ibv_qp_cap,
    pub queried_inline: u32,
    pub operations: Ops,
    pub must_signal: bool,
    /// Whether the QP was created for the `ibv_wr_*` API.
    pub extended: bool,
    pub builder: Builder,
    pub _dependencies: Dependencies,
}

impl Object for Qp {
    type Public = ibv_qp_ex;
    const KIND: Kind = Kind::Qp;
}

/// The objects that a QP depends on. An XRC QP only sends or only receives, so it has only some of
/// them.
pub struct Dependencies {
    pub pd: Option<Use<Pd>>,
    xrcd: Option<Use<Xrcd>>,
    pub send_cq: Option<Use<Cq>>,
    receive_cq: Option<Use<Cq>>,
    srq: Option<Use<Srq>>,
}

impl Dependencies {
    pub fn find(
        device: &Device,
        pd: *mut ibv_pd,
        xrcd: *mut ibv_xrcd,
        attr: &ibv_qp_init_attr,
    ) -> Result<Self> {
        fn find_if<T: Object, P>(needed: bool, raw: *mut P) -> Result<Option<Use<T>>> {
            if needed { Ok(Some(Handle::<T>::find(raw)?.used())) } else { Ok(None) }
        }
        let sends = attr.qp_type != IBV_QPT_XRC_RECV;
        let sends_and_receives = sends && attr.qp_type != IBV_QPT_XRC_SEND;
        let dependencies = Self {
            pd: find_if(sends, pd)?,
            xrcd: find_if(!sends, xrcd)?,
            send_cq: find_if(sends, attr.send_cq)?,
            receive_cq: find_if(sends_and_receives, attr.recv_cq)?,
            srq: find_if(sends_and_receives && !attr.srq.is_null(), attr.srq)?,
        };
        let owners = [
            dependencies.pd.as_ref().map(|pd| &pd.device),
            dependencies.xrcd.as_ref().map(|xrcd| &xrcd.device),
            dependencies.send_cq.as_ref().map(|cq| &cq.device),
            dependencies.receive_cq.as_ref().map(|cq| &cq.device),
            dependencies.srq.as_ref().map(|srq| &srq.device),
        ];
        for owner in owners.into_iter().flatten() {
            device.require_own(owner)?;
        }
        Ok(dependencies)
    }

    pub fn receives(&self) -> Receives {
        match (&self.receive_cq, &self.srq, &self.xrcd) {
            (Some(cq), Some(srq), _) => Receives::Shared { queue: srq.index, cq: cq.index },
            (Some(cq), None, _) => Receives::Own { cq: cq.index },
            (None, _, Some(xrcd)) => Receives::Xrc(xrcd.domain),
            (None, _, None) => Receives::Nothing,
        }
    }
}

/// `IBV_QP_EX_WITH_ATOMIC_WRITE`, which older headers lack.
pub const WITH_ATOMIC_WRITE: Ops = Ops(1 << 12);

impl Qp {
    /// Fails with `EINVAL` if this QP cannot carry out the request.
    #[inline(always)]
    pub fn check(&self, request: &Request, inline: bool) -> Result<()> {
        let addressed = request.recipient.is_some() == is_datagram(self.kind);
        require(addressed && (request.signaled || !self.must_signal), libc::EINVAL)?;
        let needed = match (&request.work, request.tag) {
            (Work::Send, Tag::Invalidate(_)) => Ops::IBV_QP_EX_WITH_SEND_WITH_INV,
            (Work::Send, _) => return Ok(()),
            (Work::Bind(_), _) => Ops::IBV_QP_EX_WITH_BIND_MW,
            (Work::Invalidate(_), _) => Ops::IBV_QP_EX_WITH_LOCAL_INV,
            (Work::Remote(remote), _) => match remote.opcode {
                Opcode::Write => Ops::IBV_QP_EX_WITH_RDMA_WRITE,
                Opcode::Read => Ops::IBV_QP_EX_WITH_RDMA_READ,
                Opcode::CompareSwap => Ops::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
                Opcode::FetchAdd => Ops::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
                Opcode::AtomicWrite => WITH_ATOMIC_WRITE,
            },
        };
        let needs_response = request.work.opcode().is_some_and(Opcode::has_response);
        let may_inline = !needs_response && self.kind != SRD;
        require(self.operations.0 & needed.0 != 0 && (may_inline || !inline), libc::EINVAL)
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex {
    let extended = Handle::<Qp>::find(qp).is_ok_and(|qp| qp.extended);
    if extended { qp.cast() } else { ptr::null_mut() }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(qp: *mut ibv_qp, attr: Option<&ibv_qp_attr>, mask: Mask) -> c_int {
    status(|| {
        let qp = Handle::<Qp>::find(qp)?;
        let attr = non_null(attr)?;
        let settings = &qp.device.settings;
        let has = |bit: Mask| mask.0 & bit.0 != 0;
        let Behaviour { max_dest_rd_atomic, max_rd_atomic, .. } = settings.adapter;
        let too_many = has(Mask::IBV_QP_MAX_DEST_RD_ATOMIC)
            && attr.max_dest_rd_atomic > max_dest_rd_atomic
            || has(Mask::IBV_QP_MAX_QP_RD_ATOMIC) && attr.max_rd_atomic > max_rd_atomic;
        require(!too_many, libc::EINVAL)?;
        let path =
            if has(Mask::IBV_QP_AV) { address::path(settings, &attr.ah_attr) } else { Ok(None) };
        let mut nic = qp.device.lock();
        let state = nic.modify_qp(qp.index, attr, mask, path)?;
        // SAFETY: we write the field only under the device's lock.
        unsafe { (*qp.public()).qp_base.state = state };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    into: *mut ibv_qp_attr,
    _mask: c_int,
    init: Out<ibv_qp_init_attr>,
) -> c_int {
    status(|| {
        let qp = Handle::<Qp>::find(qp)?;
        qp.device.require(Feature::QueryQp)?;
        let cap = ibv_qp_cap { max_inline_data: qp.queried_inline, ..qp.caps };
        let mut nic = qp.device.lock();
        let (attr, config) = nic.query_qp(qp.index);
        // EFA keeps its sequence numbers to itself.
        let attr =
            if qp.kind == SRD { &ibv_qp_attr { rq_psn: 0, sq_psn: 0, ..*attr } } else { attr };
        // SAFETY: every caller's struct reaches as far as `rate_limit`, and we hold the device's
        // lock.
        let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = unsafe {
            copy_out(attr, into, offset_of!(ibv_qp_attr, rate_limit))?;
            (*into).cur_qp_state = attr.qp_state;
            (*into).cap = cap;
            (*qp.public()).qp_base.state = attr.qp_state;
            (*qp.public()).qp_base
        };
        let sq_sig_all = config.signal_all.into();
        write_out(
            init,
            ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all },
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
    status(|| {
        let handle = Handle::<Qp>::find(qp)?;
        require(!handle.device.lock().has_groups(handle.index), libc::EBUSY)?;
        handle.device.events.withdraw(qp as usize)?;
        let Qp { device, index, _dependencies, .. } = handle.destroy()?;
        device.lock().destroy_qp(index);
        // Destroying the QP processes the packets that had arrived, which may raise another event.
        let _ = device.events.withdraw(qp as usize);
        Ok(())
    })
}
