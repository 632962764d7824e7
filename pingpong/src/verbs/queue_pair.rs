//! Creating a queue pair and taking it through its states.

use super::Rights;
use super::attributes::{Destination, Shape, modify};
use super::domain::Domain;
use super::handle::{Owned, Plain};
use super::loans::SendLoans;
use super::posting::Posting;
use super::prepared::PreparedList;
use super::xrc::Target;
use super::{efa, extended, mlx5};
use crate::diagnosis::{Verb, VerbResult};
use crate::settings::{Op, QpType};
use rdma_sys::{ibv_qp_attr_mask as Mask, ibv_qp_create_send_ops_flags as Ops, ibv_qp_state::*, *};
use std::ptr;

pub(super) struct QueuePair {
    pub raw: Owned<ibv_qp>,
    /// The extended QP, or null unless requests are posted through the `ibv_wr_*` API.
    pub extended: *mut ibv_qp_ex,
    /// The SRQ, or null if the QP has its own receive queue.
    pub srq: *mut ibv_srq,
    pub number: u32,
    pub posting: Posting,
    pub target: Option<Target>,
    /// Once the QP is connected, its address handle (datagrams only) and the remote QP's number. For XRC,
    /// the number is that of the remote SRQ.
    pub remote: Option<(Owned<ibv_ah>, u32)>,
    pub prepared: Option<PreparedList>,
    pub lent: SendLoans,
}

/// The capabilities that one attempt to create a QP asks for.
#[derive(Clone, Copy)]
struct Attempt {
    max_inline_data: u32,
    max_send_wr: u32,
    immediates: bool,
}

impl QueuePair {
    /// Creates a QP, and leaves it in INIT.
    ///
    /// # Safety
    /// The PD and the CQ are live and outlast the result, as is the SRQ unless it is null.
    pub unsafe fn create(
        shape: &Shape,
        domain: &Domain,
        cq: *mut ibv_cq,
        srq: *mut ibv_srq,
    ) -> VerbResult<Self> {
        // SAFETY: the caller vouches for the PD, the CQ and the SRQ.
        let try_create = |attempt| unsafe { Self::try_create(shape, domain, cq, srq, attempt) };
        // No attribute says what a device can give. The last attempt asks for what the originals
        // do.
        let best = Attempt {
            max_inline_data: shape.exact_inline.unwrap_or(shape.inline_wish),
            max_send_wr: shape.send_depth,
            immediates: true,
        };
        let mut result = try_create(best);
        if result.is_err() && best.max_inline_data > 0 {
            result = try_create(Attempt { max_inline_data: 0, ..best });
        }
        if result.is_err() {
            result = try_create(Attempt {
                max_inline_data: 0,
                max_send_wr: shape.send_depth - shape.spare_sends,
                immediates: shape.immediates,
            });
        }
        let (mut created, granted) = result?;
        // Some providers only echo the request, and others cannot be queried.
        let queried = query(&created.raw, Mask::IBV_QP_CAP).map(|attr| attr.cap.max_inline_data);
        created.posting.max_inline =
            queried.unwrap_or(granted).min(shape.exact_inline.unwrap_or(u32::MAX));
        if shape.qp_type == QpType::Srd {
            // Requests complete in any order, so no completion speaks for an earlier request.
            created.posting.signals_each = true;
            if shape.op != Op::Send {
                created.posting.max_inline = 0;
            }
        }
        created.init(shape)?;
        Ok(created)
    }

    /// Returns a QP in RESET, and the inline size that the provider granted.
    ///
    /// # Safety
    /// The contract is that of `create`.
    unsafe fn try_create(
        shape: &Shape,
        domain: &Domain,
        cq: *mut ibv_cq,
        srq: *mut ibv_srq,
        attempt: Attempt,
    ) -> VerbResult<(Self, u32)> {
        use ibv_qp_init_attr_mask as Has;
        let pd = domain.raw();
        let receives = u32::from(srq.is_null());
        let mut comp_mask = Has::IBV_QP_INIT_ATTR_PD;
        if shape.new_send {
            comp_mask |= Has::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        }
        let mut attr = ibv_qp_init_attr_ex {
            send_cq: cq,
            recv_cq: if shape.xrc.is_some() { ptr::null_mut() } else { cq },
            srq: if shape.xrc.is_some() { ptr::null_mut() } else { srq },
            pd,
            cap: ibv_qp_cap {
                max_send_wr: attempt.max_send_wr,
                max_recv_wr: receives * shape.receive_depth,
                max_send_sge: 1,
                max_recv_sge: receives,
                max_inline_data: attempt.max_inline_data,
            },
            qp_type: match shape.qp_type {
                _ if shape.xrc.is_some() => ibv_qp_type::IBV_QPT_XRC_SEND,
                QpType::Rc => ibv_qp_type::IBV_QPT_RC,
                QpType::Uc => ibv_qp_type::IBV_QPT_UC,
                QpType::Ud => ibv_qp_type::IBV_QPT_UD,
                QpType::Srd => ibv_qp_type::IBV_QPT_DRIVER,
            },
            comp_mask: comp_mask.0,
            send_ops_flags: operations(shape.rights.and(shape.op), attempt.immediates).0.into(),
            ..Plain::zeroed()
        };
        // SAFETY: the PD, CQ and SRQ are live.
        unsafe {
            let raw = create_raw(shape, domain, &mut attr)?;
            let qp = raw.raw();
            let extended = if shape.new_send { ibv_qp_to_qp_ex(qp) } else { ptr::null_mut() };
            if shape.new_send && extended.is_null() {
                return Err(Verb::CreateQp.failed(libc::EOPNOTSUPP));
            }
            let created = Self {
                raw,
                extended,
                srq,
                number: (*qp).qp_num,
                posting: Posting::default(),
                target: None,
                remote: None,
                prepared: None,
                lent: SendLoans::default(),
            };
            Ok((created, attr.cap.max_inline_data))
        }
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

    /// Moves the QP to the error state, which flushes its receives.
    pub fn enter_error(&self) -> VerbResult<()> {
        self.enter(IBV_QPS_ERR)
    }

    /// Takes the QP back to INIT. Panics if it has a send, which may hold its address handle.
    pub fn reset(&mut self, shape: &Shape) -> VerbResult<()> {
        let datagram = shape.qp_type.is_datagram();
        assert!(self.lent.is_empty() && !(datagram && self.prepared.is_some()));
        self.enter(IBV_QPS_RESET)?;
        self.remote = None;
        self.init(shape)
    }
}

/// Makes whichever call creates this kind of QP.
///
/// # Safety
/// The objects that `attr` names are live, and outlast the result.
unsafe fn create_raw(
    shape: &Shape,
    domain: &Domain,
    attr: &mut ibv_qp_init_attr_ex,
) -> VerbResult<Owned<ibv_qp>> {
    let context = domain.adapter.raw();
    // SAFETY: the caller vouches for `attr`, of which the basic attributes are a prefix.
    unsafe {
        if shape.qp_type == QpType::Srd {
            return efa::create_srd_qp(context, attr);
        }
        Owned::create(Verb::CreateQp, || {
            if !domain.memory.is_on_host() {
                if let Some(qp) = mlx5::create_qp_without_scatter(context, attr) {
                    return qp;
                }
            }
            if shape.new_send {
                extended::create_qp_ex(context, attr)
            } else {
                ibv_create_qp(domain.raw(), ptr::from_mut(attr).cast())
            }
        })
    }
}

/// Queries a QP. Returns `None` if the provider lacks the call.
pub(super) fn query(qp: &Owned<ibv_qp>, mask: Mask) -> Option<ibv_qp_attr> {
    let mut attr = ibv_qp_attr::zeroed();
    let mut made = ibv_qp_init_attr_ex::zeroed();
    let init = (&raw mut made).cast();
    // SAFETY: the QP is live, and the basic attributes are a prefix of `made`.
    let status = unsafe { ibv_query_qp(qp.raw(), &mut attr, mask.0 as i32, init) };
    (status == 0).then_some(ibv_qp_attr { cap: made.cap, ..attr })
}

/// Takes a QP to RTS. Returns its address handle, which only a datagram QP has.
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
    let mut receiving = Mask(0);
    let mut sending = Mask::IBV_QP_SQ_PSN;
    if !qp_type.is_datagram() {
        receiving |= Destination::PATH;
    }
    if qp_type == QpType::Rc {
        if to.xrc.is_none() {
            receiving |= Destination::RESPONDING;
        }
        sending |= Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        sending |= Mask::IBV_QP_MAX_QP_RD_ATOMIC;
    }
    // Create the address handle first, so that an unreachable address leaves the QP in INIT, where
    // it can try another.
    let address = if qp_type.is_datagram() {
        // SAFETY: the PD is live, and the attributes outlive the call.
        unsafe { Owned::create(Verb::CreateAh, || ibv_create_ah(pd, &mut to.address()))? }
    } else {
        Owned::NONE
    };
    Verb::ToRtr.check(enter(IBV_QPS_RTR, receiving))?;
    Verb::ToRts.check(enter(IBV_QPS_RTS, sending))?;
    Ok(address)
}

fn operations(rights: Rights, immediates: bool) -> Ops {
    let mut ops = Ops::IBV_QP_EX_WITH_SEND;
    if immediates {
        ops |= Ops::IBV_QP_EX_WITH_SEND_WITH_IMM;
    }
    if rights.write {
        ops |= Ops::IBV_QP_EX_WITH_RDMA_WRITE | Ops::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    }
    if rights.read {
        ops |= Ops::IBV_QP_EX_WITH_RDMA_READ;
    }
    if rights.atomic {
        ops |= Ops::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | Ops::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
    }
    ops
}
