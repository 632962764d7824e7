//! XRC. A connection has two QPs on each side: one sends, and the other is the peer's target. The
//! target hands each request to the shared queue that it names, which may be another process's.

use super::attributes::{Destination, Shape, XrcAddress, XrcDomain, modify};
use super::extended;
use super::handle::{Owned, Plain};
use crate::diagnosis::{Verb, VerbResult};
use rdma_sys::{ibv_qp_attr_mask as Mask, ibv_qp_state::*, *};

impl XrcDomain {
    /// # Safety
    /// The context outlasts the result.
    pub(super) unsafe fn open(self, context: *mut ibv_context) -> VerbResult<Owned<ibv_xrcd>> {
        use ibv_xrcd_init_attr_mask as Has;
        let mut attr = ibv_xrcd_init_attr {
            comp_mask: (Has::IBV_XRCD_INIT_ATTR_FD | Has::IBV_XRCD_INIT_ATTR_OFLAGS).0,
            fd: if let Self::OfFile(fd) = self { fd } else { -1 },
            oflags: libc::O_CREAT,
        };
        // SAFETY: the context is open, and `attr` outlives the call.
        unsafe { Owned::create(Verb::OpenXrcd, || extended::open_xrcd(context, &mut attr)) }
    }
}

/// # Safety
/// The domains and the CQ are live, and outlast the result.
pub(super) unsafe fn create_srq(
    attr: ibv_srq_attr,
    (pd, xrcd): (*mut ibv_pd, *mut ibv_xrcd),
    cq: *mut ibv_cq,
) -> VerbResult<Owned<ibv_srq>> {
    use ibv_srq_init_attr_mask as Has;
    let has = Has::IBV_SRQ_INIT_ATTR_TYPE | Has::IBV_SRQ_INIT_ATTR_PD;
    let comp_mask = (has | Has::IBV_SRQ_INIT_ATTR_XRCD | Has::IBV_SRQ_INIT_ATTR_CQ).0;
    let srq_type = ibv_srq_type::IBV_SRQT_XRC;
    let mut init =
        ibv_srq_init_attr_ex { attr, comp_mask, srq_type, pd, xrcd, cq, ..Plain::zeroed() };
    // SAFETY: the caller vouches for all that `init` names.
    unsafe { Owned::create(Verb::CreateSrq, || extended::create_srq_ex((*pd).context, &mut init)) }
}

pub(super) struct Target {
    pub raw: Owned<ibv_qp>,
    pub address: XrcAddress,
}

impl Target {
    /// Creates a target QP, and leaves it in INIT.
    ///
    /// # Safety
    /// The SRQ is live and belongs to `xrcd`, which outlasts the result.
    pub unsafe fn create(
        shape: &Shape,
        xrcd: *mut ibv_xrcd,
        srq: *mut ibv_srq,
    ) -> VerbResult<Self> {
        let mut attr = ibv_qp_init_attr_ex {
            qp_type: ibv_qp_type::IBV_QPT_XRC_RECV,
            comp_mask: ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_XRCD.0,
            xrcd,
            ..Plain::zeroed()
        };
        let mut number = 0;
        // SAFETY: the domain, the SRQ and the new QP are live, and the rest outlives each call.
        unsafe {
            Verb::GetSrqNumber.check(extended::get_srq_num(srq, &mut number))?;
            let create = || extended::create_qp_ex((*xrcd).context, &mut attr);
            let raw = Owned::create(Verb::CreateTarget, create)?;
            Verb::TargetToInit.check(shape.init(raw.raw()))?;
            let address = XrcAddress { target: (*raw.raw()).qp_num, srq: number };
            Ok(Self { raw, address })
        }
    }

    /// Connects the target to the peer's sending QP.
    pub fn connect(&self, to: &Destination) -> VerbResult<()> {
        // SAFETY: the QP is live.
        let enter = |state, mask| unsafe { modify(self.raw.raw(), to.attributes(state), mask) };
        Verb::TargetToRtr.check(enter(IBV_QPS_RTR, Destination::PATH | Destination::RESPONDING))?;
        Verb::TargetToRts.check(enter(IBV_QPS_RTS, Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_SQ_PSN))
    }
}
