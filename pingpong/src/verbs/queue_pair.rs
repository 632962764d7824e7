//! Creating a queue pair and taking it through its states.

use super::handle::{Owned, Plain};
use super::{Access, Result, Shape, extended};
use crate::diagnosis::Verb;
use crate::settings::{Service, mtu_code};
use rdma_sys::{ibv_qp_attr_mask as Mask, ibv_qp_create_send_ops_flags as Ops, *};
use std::net::Ipv6Addr;
use std::ptr;

pub(super) const QKEY: u32 = 0x1111_1111;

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
    pub(super) fn address(&self) -> ibv_ah_attr {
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

pub(super) struct QueuePair {
    pub(super) raw: Owned<ibv_qp>,
    /// Null unless requests are posted through the `ibv_wr_*` API.
    pub(super) extended: *mut ibv_qp_ex,
    pub(super) max_inline: u32,
    index: usize,
}

impl QueuePair {
    pub fn create(
        index: usize,
        shape: &Shape,
        pd: *mut ibv_pd,
        cq: *mut ibv_cq,
        srq: *mut ibv_srq,
    ) -> Result<Self> {
        let attempt = |max_inline_data: u32| {
            let receives = u32::from(srq.is_null());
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
                ..Plain::zeroed()
            };
            // SAFETY: the PD, CQ and SRQ are live. The basic attributes are a prefix of `attr`.
            unsafe {
                let raw = if shape.features.new_send {
                    attr.comp_mask = (ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD
                        | ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
                        .0;
                    attr.send_ops_flags = operations(shape).0.into();
                    extended::create_qp_ex((*pd).context, &mut attr)
                } else {
                    ibv_create_qp(pd, (&raw mut attr).cast())
                };
                let raw = Owned::created(raw, Verb::CreateQp).map_err(|error| error.at(index))?;
                let extended =
                    if shape.features.new_send { ibv_qp_to_qp_ex(raw.0) } else { ptr::null_mut() };
                if shape.features.new_send && extended.is_null() {
                    return Err(Verb::CreateQp.failed(libc::EOPNOTSUPP).at(index));
                }
                Ok(Self { raw, extended, max_inline: attr.cap.max_inline_data, index })
            }
        };
        // No attribute tells how much inline space a device has; asking is the only way to know.
        match attempt(shape.inline_wish) {
            Err(_) if shape.inline_wish > 0 => attempt(0),
            outcome => outcome,
        }
    }

    pub fn number(&self) -> u32 {
        self.raw.get().map_or(0, |qp| qp.qp_num)
    }

    fn modify(&self, verb: Verb, mut attr: ibv_qp_attr, mask: Mask) -> Result<()> {
        // SAFETY: the QP is live, and `attr` outlives the call.
        verb.check(unsafe {
            ibv_modify_qp(self.raw.0, &mut attr, (mask | Mask::IBV_QP_STATE).0 as i32)
        })
        .map_err(|error| error.at(self.index))
    }

    pub fn initialize(&self, shape: &Shape) -> Result<()> {
        let attr = ibv_qp_attr {
            qp_state: ibv_qp_state::IBV_QPS_INIT,
            pkey_index: shape.pkey_index,
            port_num: shape.port,
            qkey: QKEY,
            qp_access_flags: shape.remote_access.flags(),
            ..Plain::zeroed()
        };
        let guard = if shape.service == Service::Datagram {
            Mask::IBV_QP_QKEY
        } else {
            Mask::IBV_QP_ACCESS_FLAGS
        };
        self.modify(Verb::ToInit, attr, Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | guard)
    }

    pub fn connect(&self, service: Service, to: &Destination) -> Result<()> {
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
        let (mut receiving, mut sending) = (Mask(0), Mask::IBV_QP_SQ_PSN);
        if service != Service::Datagram {
            receiving |= Mask::IBV_QP_AV
                | Mask::IBV_QP_PATH_MTU
                | Mask::IBV_QP_DEST_QPN
                | Mask::IBV_QP_RQ_PSN;
        }
        if service == Service::ReliableConnected {
            receiving |= Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
            sending |= Mask::IBV_QP_TIMEOUT
                | Mask::IBV_QP_RETRY_CNT
                | Mask::IBV_QP_RNR_RETRY
                | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        }
        self.modify(Verb::ToRtr, attr(ibv_qp_state::IBV_QPS_RTR), receiving)?;
        self.modify(Verb::ToRts, attr(ibv_qp_state::IBV_QPS_RTS), sending)
    }
}

fn operations(shape: &Shape) -> Ops {
    let sends = Ops::IBV_QP_EX_WITH_SEND | Ops::IBV_QP_EX_WITH_SEND_WITH_IMM;
    match shape.remote_access {
        Access::None => sends,
        Access::Write => {
            sends | Ops::IBV_QP_EX_WITH_RDMA_WRITE | Ops::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
        }
        Access::Read => sends | Ops::IBV_QP_EX_WITH_RDMA_READ,
    }
}
