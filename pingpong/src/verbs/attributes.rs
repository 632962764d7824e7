//! What a queue pair is made with, and what it is connected to.

use super::handle::Plain;
use super::requests::QKEY;
use super::{ReadDepth, Rights};
use crate::settings::{Op, QpType, Settings, mtu_code};
use rdma_sys::{ibv_qp_attr_mask as Mask, ibv_qp_state::*, *};
use serde::{Deserialize, Serialize};
use std::ffi::c_int;
use std::net::Ipv6Addr;
use std::os::fd::RawFd;

/// A description of the queues to create.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent feature of the queues")]
pub struct Shape {
    pub qp_type: QpType,
    /// The number of SRQs, among which the QPs are divided evenly. With none, each QP has its own
    /// receive queue.
    pub shared_queues: usize,
    pub qps: usize,
    /// The XRC domain, if any. The SRQs are then XRC SRQs, and each QP has a target QP beside it.
    pub xrc: Option<XrcDomain>,
    /// The operation that the QPs can post besides sends, and that they allow the peer.
    pub op: Op,
    /// Further operations, for a caller that posts its own requests.
    pub rights: Rights,
    pub port: u8,
    pub pkey_index: u16,
    pub send_depth: u32,
    /// How much of `send_depth` may be given up if the device refuses it.
    pub spare_sends: u32,
    pub receive_depth: u32,
    pub cq_entries: u32,
    pub inline_wish: u32,
    /// An exact inline size, which replaces `inline_wish`. No more is used even if more is granted.
    pub exact_inline: Option<u32>,
    pub events: bool,
    pub timestamps: bool,
    pub new_send: bool,
    /// Whether sends will have immediate data.
    pub immediates: bool,
}

impl Shape {
    /// # Safety
    /// The QP is live.
    pub(super) unsafe fn init(&self, qp: *mut ibv_qp) -> c_int {
        let attr = ibv_qp_attr {
            qp_state: IBV_QPS_INIT,
            pkey_index: self.pkey_index,
            port_num: self.port,
            qkey: QKEY,
            qp_access_flags: self.rights.and(self.op).flags(),
            ..Plain::zeroed()
        };
        let datagram = self.qp_type.is_datagram();
        let guard = if datagram { Mask::IBV_QP_QKEY } else { Mask::IBV_QP_ACCESS_FLAGS };
        // SAFETY: the caller vouches for the QP.
        unsafe { modify(qp, attr, Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | guard) }
    }
}

/// Sets the QP's state, and the attributes of `mask`.
///
/// # Safety
/// The QP is live.
pub(super) unsafe fn modify(qp: *mut ibv_qp, mut attr: ibv_qp_attr, mask: Mask) -> c_int {
    // SAFETY: the QP is live, and `attr` outlives the call.
    unsafe { ibv_modify_qp(qp, &mut attr, (mask | Mask::IBV_QP_STATE).0 as c_int) }
}

/// A QP's address, as the two sides exchange it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub lid: u16,
    pub qpn: u32,
    pub psn: u32,
    pub gid: Ipv6Addr,
}

impl Record {
    pub fn has_gid(&self) -> bool {
        self.gid.to_bits() as u64 != 0
    }

    pub fn global(&self) -> Option<Ipv6Addr> {
        self.has_gid().then_some(self.gid)
    }
}

/// A remote QP, and the path to it.
pub struct Destination {
    pub settings: Settings,
    /// The local port, and the index of the source GID in its table.
    pub source: (u8, u8),
    pub send_psn: u32,
    pub remote: Record,
    pub reads: ReadDepth,
    pub xrc: Option<XrcAddress>,
}

impl Destination {
    pub(super) const PATH: Mask = Mask(
        Mask::IBV_QP_AV.0
            | Mask::IBV_QP_PATH_MTU.0
            | Mask::IBV_QP_DEST_QPN.0
            | Mask::IBV_QP_RQ_PSN.0,
    );
    pub(super) const RESPONDING: Mask =
        Mask(Mask::IBV_QP_MAX_DEST_RD_ATOMIC.0 | Mask::IBV_QP_MIN_RNR_TIMER.0);

    /// Creates a destination for sends alone, as the originals use.
    pub fn new(settings: Settings, source: (u8, u8), send_psn: u32, remote: Record) -> Self {
        Self { settings, source, send_psn, remote, reads: ReadDepth::ONE, xrc: None }
    }

    pub(super) fn attributes(&self, qp_state: u32) -> ibv_qp_attr {
        ibv_qp_attr {
            qp_state,
            path_mtu: mtu_code(self.settings.mtu).unwrap_or(0),
            dest_qp_num: self.remote.qpn,
            rq_psn: self.remote.psn,
            sq_psn: self.send_psn,
            ah_attr: self.address(),
            max_dest_rd_atomic: self.reads.max_dest_rd_atomic,
            max_rd_atomic: self.reads.max_rd_atomic,
            min_rnr_timer: 12,
            timeout: self.settings.tuning.qp_timeout,
            retry_cnt: self.settings.tuning.retries,
            rnr_retry: 7,
            ..Plain::zeroed()
        }
    }

    pub(super) fn address(&self) -> ibv_ah_attr {
        let Settings { service_level: sl, flow_label, hop_limit, traffic_class, .. } =
            self.settings;
        let (port_num, sgid_index) = self.source;
        let dlid = self.remote.lid;
        let mut address = ibv_ah_attr { dlid, sl, port_num, ..Plain::zeroed() };
        if self.remote.has_gid() {
            let dgid = ibv_gid { raw: self.remote.gid.octets() };
            address.is_global = 1;
            address.grh =
                ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class };
        }
        address
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XrcDomain {
    Private,
    /// A domain that is shared with every process that has opened this file.
    OfFile(RawFd),
}

/// What the peer must know besides the record of the QP that sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct XrcAddress {
    pub target: u32,
    pub srq: u32,
}
