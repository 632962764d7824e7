//! Creating a queue pair and taking it through its states.

use super::extended;
use super::handle::{Owned, Plain};
use super::posting::{Lent, Posting};
use super::requests::{Built, QKEY};
use super::{Reads, Rights};
use crate::diagnosis::{Verb, VerbResult};
use crate::settings::{Op, Service, Settings, mtu_code};
use rdma_sys::{ibv_qp_attr_mask as Mask, ibv_qp_create_send_ops_flags as Ops, ibv_qp_state::*, *};
use serde::{Deserialize, Serialize};
use std::net::Ipv6Addr;
use std::ptr;

/// What queues to create.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub service: Service,
    /// The QPs are divided evenly among these. With none, each has a receive queue of its own.
    pub shared_queues: usize,
    pub qps: usize,
    /// What they can make besides sends, and let the peer make.
    pub op: Op,
    /// More of those, for a caller that posts its own requests.
    pub rights: Rights,
    pub port: u8,
    pub pkey_index: u16,
    pub send_depth: u32,
    /// How much of that depth they can do without.
    pub spare_sends: u32,
    pub receive_depth: u32,
    pub cq_entries: u32,
    pub inline_wish: u32,
    /// In place of that wish, and no more is used however much is granted.
    pub exact_inline: Option<u32>,
    pub events: bool,
    pub timestamps: bool,
    pub new_send: bool,
    /// Sends will have immediate data.
    pub immediates: bool,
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

/// A remote QP, and the way there from a port and the GID at an index of its table.
pub struct Destination {
    pub settings: Settings,
    pub source: (u8, u8),
    pub send_psn: u32,
    pub remote: Record,
    pub reads: Reads,
}

impl Destination {
    fn address(&self) -> ibv_ah_attr {
        let Settings { service_level: sl, flow_label, hop_limit, traffic_class, .. } =
            self.settings;
        let ((port_num, sgid_index), dlid) = (self.source, self.remote.lid);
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

pub(super) struct QueuePair {
    pub raw: Owned<ibv_qp>,
    /// Null unless requests are posted through the `ibv_wr_*` API.
    pub extended: *mut ibv_qp_ex,
    /// Null unless it receives from a shared queue.
    pub srq: *mut ibv_srq,
    pub number: u32,
    pub posting: Posting,
    /// The remote QP's number, once connected, and for UD the way there.
    pub remote: Option<(Owned<ibv_ah>, u32)>,
    pub prepared: Option<Built>,
    pub lent: Lent,
}

impl QueuePair {
    /// Leaves it in INIT.
    ///
    /// # Safety
    /// The PD and the CQ are live and outlast the result, as is the SRQ unless it is null.
    pub unsafe fn create(
        shape: &Shape,
        pd: *mut ibv_pd,
        cq: *mut ibv_cq,
        srq: *mut ibv_srq,
    ) -> VerbResult<Self> {
        use ibv_qp_init_attr_mask as Has;
        let receives = u32::from(srq.is_null());
        let attempt = |max_inline_data: u32, max_send_wr: u32, immediates: bool| {
            let mut attr = ibv_qp_init_attr_ex {
                send_cq: cq,
                recv_cq: cq,
                srq,
                pd,
                cap: ibv_qp_cap {
                    max_send_wr,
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
                comp_mask: (Has::IBV_QP_INIT_ATTR_PD | Has::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).0,
                send_ops_flags: operations(shape.rights.and(shape.op), immediates).0.into(),
                ..Plain::zeroed()
            };
            // SAFETY: the PD, CQ and SRQ are live. The basic attributes are a prefix of `attr`.
            unsafe {
                let raw = Owned::create(Verb::CreateQp, || match shape.new_send {
                    true => extended::create_qp_ex((*pd).context, &mut attr),
                    false => ibv_create_qp(pd, (&raw mut attr).cast()),
                })?;
                let qp = raw.raw();
                let extended = if shape.new_send { ibv_qp_to_qp_ex(qp) } else { ptr::null_mut() };
                if shape.new_send && extended.is_null() {
                    return Err(Verb::CreateQp.failed(libc::EOPNOTSUPP));
                }
                let (number, (posting, lent)) = ((*qp).qp_num, Default::default());
                let created = Self {
                    raw,
                    extended,
                    srq,
                    number,
                    posting,
                    remote: None,
                    prepared: None,
                    lent,
                };
                Ok((created, attr.cap.max_inline_data))
            }
        };
        // No attribute tells what a device can give. The last attempt asks as the originals do.
        let Shape { exact_inline, send_depth, spare_sends, immediates, .. } = *shape;
        let inline_wish = exact_inline.unwrap_or(shape.inline_wish);
        let (mut created, granted) = attempt(inline_wish, send_depth, true)
            .or_else(
                |error| if inline_wish > 0 { attempt(0, send_depth, true) } else { Err(error) },
            )
            .or_else(|_| attempt(0, send_depth - spare_sends, immediates))?;
        // Some providers only echo the request, and others cannot be queried.
        let queried = created.query(Mask::IBV_QP_CAP).map(|attr| attr.cap.max_inline_data);
        created.posting.max_inline =
            queried.unwrap_or(granted).min(exact_inline.unwrap_or(u32::MAX));
        created.init(shape).map(|()| created)
    }

    fn init(&self, shape: &Shape) -> VerbResult<()> {
        let mut attr = ibv_qp_attr {
            qp_state: IBV_QPS_INIT,
            pkey_index: shape.pkey_index,
            port_num: shape.port,
            qkey: QKEY,
            qp_access_flags: shape.rights.and(shape.op).flags(),
            ..Plain::zeroed()
        };
        let datagram = shape.service == Service::Datagram;
        let guard = if datagram { Mask::IBV_QP_QKEY } else { Mask::IBV_QP_ACCESS_FLAGS };
        let mask = Mask::IBV_QP_STATE | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | guard;
        // SAFETY: the QP is live, and `attr` outlives the call.
        Verb::ToInit.check(unsafe { ibv_modify_qp(self.raw.raw(), &mut attr, mask.0 as i32) })
    }

    fn enter(&self, qp_state: u32) -> VerbResult<()> {
        let mut attr = ibv_qp_attr { qp_state, ..Plain::zeroed() };
        let mask = Mask::IBV_QP_STATE.0 as i32;
        // SAFETY: the QP is live, and `attr` outlives the call.
        Verb::ToInit.check(unsafe { ibv_modify_qp(self.raw.raw(), &mut attr, mask) })
    }

    /// Puts it in error, which flushes its receives.
    pub fn halt(&self) -> VerbResult<()> {
        self.enter(IBV_QPS_ERR)
    }

    /// Back to INIT. Panics if it has a send, which may hold its address handle.
    pub fn reset(&mut self, shape: &Shape) -> VerbResult<()> {
        let datagram = shape.service == Service::Datagram;
        assert!(self.lent.is_empty() && !(datagram && self.prepared.is_some()));
        self.enter(IBV_QPS_RESET)?;
        self.remote = None;
        self.init(shape)
    }

    /// `None` from a provider that lacks the call.
    pub fn query(&self, mask: Mask) -> Option<ibv_qp_attr> {
        let (mut attr, mut made) = (ibv_qp_attr::zeroed(), ibv_qp_init_attr_ex::zeroed());
        let init = (&raw mut made).cast();
        // SAFETY: the QP is live, and the basic attributes are a prefix of `made`.
        (unsafe { ibv_query_qp(self.raw.raw(), &mut attr, mask.0 as i32, init) } == 0)
            .then_some(ibv_qp_attr { cap: made.cap, ..attr })
    }
}

/// Takes a QP to RTS. Returns its address handle, which only UD has.
///
/// # Safety
/// The QP is live, and its PD outlasts the result.
pub unsafe fn connect(
    qp: *mut ibv_qp,
    pd: *mut ibv_pd,
    to: &Destination,
) -> VerbResult<Owned<ibv_ah>> {
    let service = to.settings.service();
    let modify = |qp_state: u32, mask: Mask| {
        let mut attr = ibv_qp_attr {
            qp_state,
            path_mtu: mtu_code(to.settings.mtu).unwrap_or(0),
            dest_qp_num: to.remote.qpn,
            rq_psn: to.remote.psn,
            sq_psn: to.send_psn,
            ah_attr: to.address(),
            max_dest_rd_atomic: to.reads.answered,
            max_rd_atomic: to.reads.begun,
            min_rnr_timer: 12,
            timeout: to.settings.tuning.qp_timeout,
            retry_cnt: to.settings.tuning.retries,
            rnr_retry: 7,
            ..Plain::zeroed()
        };
        // SAFETY: the QP is live, and `attr` outlives the call.
        unsafe { ibv_modify_qp(qp, &mut attr, (mask | Mask::IBV_QP_STATE).0 as i32) }
    };
    let (mut receiving, mut sending) = (Mask(0), Mask::IBV_QP_SQ_PSN);
    if service != Service::Datagram {
        receiving |=
            Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
    }
    if service == Service::ReliableConnected {
        receiving |= Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        sending |= Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        sending |= Mask::IBV_QP_MAX_QP_RD_ATOMIC;
    }
    // This comes first, so that an address out of reach leaves any QP in INIT to try another.
    let address = match service {
        // SAFETY: the PD is live, and the attributes outlive the call.
        Service::Datagram => unsafe {
            Owned::create(Verb::CreateAh, || ibv_create_ah(pd, &mut to.address()))?
        },
        _ => Owned::NONE,
    };
    Verb::ToRtr.check(modify(IBV_QPS_RTR, receiving))?;
    Verb::ToRts.check(modify(IBV_QPS_RTS, sending)).map(|()| address)
}

fn operations(rights: Rights, immediates: bool) -> Ops {
    let wanted = [
        (immediates, Ops::IBV_QP_EX_WITH_SEND_WITH_IMM),
        (rights.write, Ops::IBV_QP_EX_WITH_RDMA_WRITE | Ops::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM),
        (rights.read, Ops::IBV_QP_EX_WITH_RDMA_READ),
        (
            rights.atomic,
            Ops::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | Ops::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
        ),
    ];
    wanted
        .into_iter()
        .fold(Ops::IBV_QP_EX_WITH_SEND, |all, (is, one)| if is { all | one } else { all })
}
