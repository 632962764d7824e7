//! Creating a queue pair and taking it through its states.

use super::Rights;
use super::attributes::{Destination, Shape, modify};
use super::domain::Domain;
use super::handle::{Owned, Plain};
use super::loans::SendLoans;
use super::posting::Posting;
use super::requests::Built;
use super::xrc::Target;
use super::{extended, mlx5};
use crate::diagnosis::{Verb, VerbResult};
use crate::settings::{Memory, QpType};
use rdma_sys::{ibv_qp_attr_mask as Mask, ibv_qp_create_send_ops_flags as Ops, ibv_qp_state::*, *};
use std::ptr;

pub(super) struct QueuePair {
    pub raw: Owned<ibv_qp>,
    /// Null unless requests are posted through the `ibv_wr_*` API.
    pub extended: *mut ibv_qp_ex,
    /// Null unless it receives from a shared queue.
    pub srq: *mut ibv_srq,
    pub number: u32,
    pub posting: Posting,
    pub target: Option<Target>,
    /// Once connected, the remote QP's number and for UD the way there, or for XRC the remote SRQ's.
    pub remote: Option<(Owned<ibv_ah>, u32)>,
    pub prepared: Option<Built>,
    pub lent: SendLoans,
}

impl QueuePair {
    /// Leaves it in INIT.
    ///
    /// # Safety
    /// The PD and the CQ are live and outlast the result, as is the SRQ unless it is null.
    pub unsafe fn create(
        shape: &Shape,
        domain: &Domain,
        cq: *mut ibv_cq,
        srq: *mut ibv_srq,
    ) -> VerbResult<Self> {
        use ibv_qp_init_attr_mask as Has;
        let pd = domain.raw();
        let receives = u32::from(srq.is_null());
        let mut comp_mask = Has::IBV_QP_INIT_ATTR_PD;
        if shape.new_send {
            comp_mask |= Has::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        }
        let attempt = |max_inline_data: u32, max_send_wr: u32, immediates: bool| {
            let mut attr = ibv_qp_init_attr_ex {
                send_cq: cq,
                recv_cq: if shape.xrc.is_some() { ptr::null_mut() } else { cq },
                srq: if shape.xrc.is_some() { ptr::null_mut() } else { srq },
                pd,
                cap: ibv_qp_cap {
                    max_send_wr,
                    max_recv_wr: receives * shape.receive_depth,
                    max_send_sge: 1,
                    max_recv_sge: receives,
                    max_inline_data,
                },
                qp_type: match shape.qp_type {
                    _ if shape.xrc.is_some() => ibv_qp_type::IBV_QPT_XRC_SEND,
                    QpType::Rc => ibv_qp_type::IBV_QPT_RC,
                    QpType::Uc => ibv_qp_type::IBV_QPT_UC,
                    QpType::Ud => ibv_qp_type::IBV_QPT_UD,
                },
                comp_mask: comp_mask.0,
                send_ops_flags: operations(shape.rights.and(shape.op), immediates).0.into(),
                ..Plain::zeroed()
            };
            // SAFETY: the PD, CQ and SRQ are live. The basic attributes are a prefix of `attr`.
            unsafe {
                let raw = Owned::create(Verb::CreateQp, || {
                    let special = match domain.memory {
                        Memory::OnDevice => {
                            mlx5::create_qp_without_scatter((*pd).context, &mut attr)
                        }
                        _ => None,
                    };
                    special.unwrap_or_else(|| match shape.new_send {
                        true => extended::create_qp_ex((*pd).context, &mut attr),
                        false => ibv_create_qp(pd, (&raw mut attr).cast()),
                    })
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
                    target: None,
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
        let queried = query(&created.raw, Mask::IBV_QP_CAP).map(|attr| attr.cap.max_inline_data);
        created.posting.max_inline =
            queried.unwrap_or(granted).min(exact_inline.unwrap_or(u32::MAX));
        created.init(shape).map(|()| created)
    }

    fn init(&self, shape: &Shape) -> VerbResult<()> {
        // SAFETY: the QP is live.
        Verb::ToInit.check(unsafe { shape.init(self.raw.raw()) })
    }

    fn enter(&self, qp_state: u32) -> VerbResult<()> {
        let attr = ibv_qp_attr { qp_state, ..Plain::zeroed() };
        // SAFETY: the QP is live.
        Verb::ToInit.check(unsafe { modify(self.raw.raw(), attr, Mask(0)) })
    }

    /// Puts it in error, which flushes its receives.
    pub fn halt(&self) -> VerbResult<()> {
        self.enter(IBV_QPS_ERR)
    }

    /// Back to INIT. Panics if it has a send, which may hold its address handle.
    pub fn reset(&mut self, shape: &Shape) -> VerbResult<()> {
        let datagram = shape.qp_type == QpType::Ud;
        assert!(self.lent.is_empty() && !(datagram && self.prepared.is_some()));
        self.enter(IBV_QPS_RESET)?;
        self.remote = None;
        self.init(shape)
    }
}

/// `None` from a provider that lacks the call.
pub(super) fn query(qp: &Owned<ibv_qp>, mask: Mask) -> Option<ibv_qp_attr> {
    let (mut attr, mut made) = (ibv_qp_attr::zeroed(), ibv_qp_init_attr_ex::zeroed());
    let init = (&raw mut made).cast();
    // SAFETY: the QP is live, and the basic attributes are a prefix of `made`.
    (unsafe { ibv_query_qp(qp.raw(), &mut attr, mask.0 as i32, init) } == 0)
        .then_some(ibv_qp_attr { cap: made.cap, ..attr })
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
    let qp_type = to.settings.caps().qp_type;
    let enter = |qp_state: u32, mask: Mask| {
        let dest_qp_num = to.xrc.map_or(to.remote.qpn, |xrc| xrc.target);
        // SAFETY: the QP is live.
        unsafe { modify(qp, ibv_qp_attr { dest_qp_num, ..to.attributes(qp_state) }, mask) }
    };
    let (mut receiving, mut sending) = (Mask(0), Mask::IBV_QP_SQ_PSN);
    if qp_type != QpType::Ud {
        receiving |= Destination::PATH;
    }
    if qp_type == QpType::Rc {
        receiving |= if to.xrc.is_none() { Destination::RESPONDING } else { Mask(0) };
        sending |= Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        sending |= Mask::IBV_QP_MAX_QP_RD_ATOMIC;
    }
    // This comes first, so that an address out of reach leaves any QP in INIT to try another.
    let address = match qp_type {
        // SAFETY: the PD is live, and the attributes outlive the call.
        QpType::Ud => unsafe {
            Owned::create(Verb::CreateAh, || ibv_create_ah(pd, &mut to.address()))?
        },
        _ => Owned::NONE,
    };
    Verb::ToRtr.check(enter(IBV_QPS_RTR, receiving))?;
    Verb::ToRts.check(enter(IBV_QPS_RTS, sending)).map(|()| address)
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
