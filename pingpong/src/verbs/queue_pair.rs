//! Creating a queue pair and taking it through its states.

use super::extended;
use super::handle::{Owned, Plain, Result};
use super::memory::remote_access;
use super::requests::QKEY;
use crate::diagnosis::Verb;
use crate::settings::{Op, ReceiveMode, Service, mtu_code};
use rdma_sys::{ibv_qp_attr_mask as Mask, ibv_qp_create_send_ops_flags as Ops, *};
use std::net::Ipv6Addr;
use std::ptr;

/// What queues to create.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub service: Service,
    pub receive_mode: ReceiveMode,
    pub qps: usize,
    /// What they can make besides sends, and let the peer make.
    pub op: Op,
    pub port: u8,
    pub pkey_index: u16,
    pub send_depth: u32,
    pub receive_depth: u32,
    pub cq_entries: u32,
    pub inline_wish: u32,
    pub events: bool,
    pub timestamps: bool,
    pub new_send: bool,
}

/// A remote QP, and the way there.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    pub lid: u16,
    pub gid: Ipv6Addr,
    pub qp_number: u32,
    pub receive_psn: u32,
    pub send_psn: u32,
    pub port: u8,
    pub source_gid_index: u8,
    pub mtu: u32,
    pub service_level: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub reads_in_flight: u8,
}

impl Destination {
    fn address(&self) -> ibv_ah_attr {
        let mut address = ibv_ah_attr {
            dlid: self.lid,
            sl: self.service_level,
            port_num: self.port,
            ..Plain::zeroed()
        };
        let interface_id = self.gid.to_bits() as u64;
        if interface_id != 0 {
            address.is_global = 1;
            address.grh = ibv_global_route {
                dgid: ibv_gid { raw: self.gid.octets() },
                flow_label: self.flow_label,
                sgid_index: self.source_gid_index,
                hop_limit: self.hop_limit,
                traffic_class: self.traffic_class,
            };
        }
        address
    }
}

/// A QP in INIT, its `ibv_wr_*` side or null, and its inline space.
///
/// # Safety
/// The PD and the CQ are live and outlast the result, as is the SRQ unless it is null.
pub(super) unsafe fn create(
    shape: &Shape,
    pd: *mut ibv_pd,
    cq: *mut ibv_cq,
    srq: *mut ibv_srq,
) -> Result<(Owned<ibv_qp>, *mut ibv_qp_ex, u32)> {
    let receives = u32::from(srq.is_null());
    let attempt = |max_inline_data: u32| {
        let mut attr = ibv_qp_init_attr_ex {
            send_cq: cq,
            recv_cq: cq,
            srq,
            pd,
            cap: ibv_qp_cap {
                max_send_wr: shape.send_depth,
                max_recv_wr: receives * shape.receive_depth,
                max_send_sge: 1,
                max_recv_sge: receives,
                max_inline_data,
            },
            qp_type: match shape.service {
                Service::ReliableConnected => ibv_qp_type::IBV_QPT_RC,
                Service::UnreliableConnected => ibv_qp_type::IBV_QPT_UC,
                Service::Datagram => ibv_qp_type::IBV_QPT_UD,
            },
            comp_mask: (ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD
                | ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
                .0,
            send_ops_flags: operations(shape.op).0.into(),
            ..Plain::zeroed()
        };
        // SAFETY: the PD, CQ and SRQ are live. The basic attributes are a prefix of `attr`.
        unsafe {
            if !shape.new_send {
                let qp = Owned::created(ibv_create_qp(pd, (&raw mut attr).cast()), Verb::CreateQp)?;
                return Ok((qp, ptr::null_mut(), attr.cap.max_inline_data));
            }
            let qp =
                Owned::created(extended::create_qp_ex((*pd).context, &mut attr), Verb::CreateQp)?;
            let extended = ibv_qp_to_qp_ex(qp.raw());
            Verb::CreateQp.check(if extended.is_null() { libc::EOPNOTSUPP } else { 0 })?;
            Ok((qp, extended, attr.cap.max_inline_data))
        }
    };
    // No attribute tells how much inline space a device has; asking is the only way to know.
    let created = attempt(shape.inline_wish)
        .or_else(|error| if shape.inline_wish > 0 { attempt(0) } else { Err(error) })?;
    let mut attr = ibv_qp_attr {
        qp_state: ibv_qp_state::IBV_QPS_INIT,
        pkey_index: shape.pkey_index,
        port_num: shape.port,
        qkey: QKEY,
        qp_access_flags: remote_access(shape.op),
        ..Plain::zeroed()
    };
    let guard = if shape.service == Service::Datagram {
        Mask::IBV_QP_QKEY
    } else {
        Mask::IBV_QP_ACCESS_FLAGS
    };
    let mask = Mask::IBV_QP_STATE | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | guard;
    // SAFETY: the QP has just been created, and `attr` outlives the call.
    Verb::ToInit.check(unsafe { ibv_modify_qp(created.0.raw(), &mut attr, mask.0 as i32) })?;
    Ok(created)
}

/// Takes a QP to RTS. Returns the caller's new address handle for UD, and otherwise null.
///
/// # Safety
/// The QP and the PD are live.
pub unsafe fn connect(
    qp: *mut ibv_qp,
    pd: *mut ibv_pd,
    service: Service,
    to: &Destination,
) -> Result<*mut ibv_ah> {
    let attr = |qp_state: u32| ibv_qp_attr {
        qp_state,
        path_mtu: mtu_code(to.mtu).unwrap_or(0),
        dest_qp_num: to.qp_number,
        rq_psn: to.receive_psn,
        sq_psn: to.send_psn,
        ah_attr: to.address(),
        max_dest_rd_atomic: to.reads_in_flight,
        max_rd_atomic: to.reads_in_flight,
        min_rnr_timer: 12,
        timeout: 14,
        retry_cnt: 7,
        rnr_retry: 7,
        ..Plain::zeroed()
    };
    let (mut receiving, mut sending) =
        (Mask::IBV_QP_STATE, Mask::IBV_QP_STATE | Mask::IBV_QP_SQ_PSN);
    if service != Service::Datagram {
        receiving |=
            Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
    }
    if service == Service::ReliableConnected {
        receiving |= Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        sending |= Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
    }
    // SAFETY: the QP and the PD are live, and the attributes outlive each call.
    unsafe {
        Verb::ToRtr.check(ibv_modify_qp(
            qp,
            &mut attr(ibv_qp_state::IBV_QPS_RTR),
            receiving.0 as i32,
        ))?;
        Verb::ToRts.check(ibv_modify_qp(
            qp,
            &mut attr(ibv_qp_state::IBV_QPS_RTS),
            sending.0 as i32,
        ))?;
        if service != Service::Datagram {
            return Ok(ptr::null_mut());
        }
        Ok(Owned::created(ibv_create_ah(pd, &mut to.address()), Verb::CreateAh)?.disown())
    }
}

fn operations(op: Op) -> Ops {
    let sends = Ops::IBV_QP_EX_WITH_SEND | Ops::IBV_QP_EX_WITH_SEND_WITH_IMM;
    match op {
        Op::Send => sends,
        Op::Write => {
            sends | Ops::IBV_QP_EX_WITH_RDMA_WRITE | Ops::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
        }
        Op::Read => sends | Ops::IBV_QP_EX_WITH_RDMA_READ,
    }
}
