//! A queue pair, and the rules for changing its state.

use super::faults::BitFlip;
use super::receive_queue::Incoming;
use super::region::Domain;
use super::send_queue::SendQueue;
use crate::port::{self, Group, PSN_MASK, Path};
use crate::{Result, notice, require};
use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::ibv_qp_type::*;
use rdma_sys::{ibv_qp_attr, ibv_qp_cap};
use std::fs;
use std::net::Ipv6Addr;
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq)]
pub enum Receives {
    Own { cq: usize },
    Shared { queue: usize, cq: usize },
    Xrc(XrcDomain),
    Nothing,
}

/// Where a QP places incoming messages.
#[derive(Clone, Copy)]
pub struct Responder {
    pub queue: usize,
    pub cq: usize,
    /// The protection domain in which one-sided requests are checked.
    pub domain: Domain,
}

/// The properties of a QP that are fixed at its creation.
#[derive(Clone, Copy)]
pub struct QpConfig {
    pub subject: usize,
    pub kind: u32,
    pub domain: Domain,
    pub send_cq: Option<usize>,
    pub receives: Receives,
    pub signal_all: bool,
    pub scatters_to_cqe: bool,
    pub caps: ibv_qp_cap,
}

pub struct QueuePair {
    pub config: QpConfig,
    pub number: u32,
    /// Where incoming messages go. With XRC, this is the SRQ that the last packet chose.
    pub responder: Option<Responder>,
    /// Everything that `ibv_modify_qp` has set, with both PSNs kept current.
    pub attr: ibv_qp_attr,
    /// The path to the peer, or `None` if no port has the connected address.
    pub path: Option<Path>,
    pub sends: SendQueue,
    pub incoming: Option<Incoming>,
    /// The corruption to inject into the read response that the QP is sending.
    pub response_flip: Option<BitFlip>,
    pub groups: Vec<Membership>,
}

/// The only type of QP that a driver adds here is EFA's.
pub const SRD: u32 = IBV_QPT_DRIVER;

#[inline]
pub fn is_reliable(kind: u32) -> bool {
    matches!(kind, IBV_QPT_RC | IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV | SRD)
}

#[inline]
pub fn is_datagram(kind: u32) -> bool {
    matches!(kind, IBV_QPT_UD | SRD)
}

/// Returns the attributes that the kernel ignores. An XRC QP is half of an RC QP, and the kernel
/// drops the attributes of the other half.
fn ignored(kind: u32) -> Mask {
    match kind {
        IBV_QPT_XRC_SEND => Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER,
        IBV_QPT_XRC_RECV => {
            Mask::IBV_QP_MAX_QP_RD_ATOMIC | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY
        }
        _ => Mask(0),
    }
}

/// Returns the attributes that a transition requires, and the optional ones that it allows.
fn rules(kind: u32, from: u32, to: u32) -> Result<(Mask, Mask)> {
    let none = Mask(0);
    let datagram_or =
        |datagram: Mask, connected: Mask| if is_datagram(kind) { datagram } else { connected };
    let reliable = |mask: Mask| {
        if is_reliable(kind) && kind != SRD { Mask(mask.0 & !ignored(kind).0) } else { none }
    };
    let guard = datagram_or(Mask::IBV_QP_QKEY, Mask::IBV_QP_ACCESS_FLAGS);
    let placement = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | guard;
    let path =
        Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
    let responder = reliable(Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER);
    let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
    let while_sending = Mask::IBV_QP_CUR_STATE | guard | reliable(Mask::IBV_QP_MIN_RNR_TIMER);
    match (from, to) {
        (IBV_QPS_RESET, IBV_QPS_ERR) => Err(libc::EINVAL),
        (_, IBV_QPS_RESET | IBV_QPS_ERR) => Ok((none, none)),
        (IBV_QPS_RESET, IBV_QPS_INIT) => Ok((placement, none)),
        (IBV_QPS_INIT, IBV_QPS_INIT) => Ok((none, placement)),
        (IBV_QPS_INIT, IBV_QPS_RTR) => {
            Ok((datagram_or(none, path) | responder, Mask::IBV_QP_PKEY_INDEX | guard))
        }
        (IBV_QPS_RTR, IBV_QPS_RTS) => Ok((
            Mask::IBV_QP_SQ_PSN | reliable(retries | Mask::IBV_QP_MAX_QP_RD_ATOMIC),
            while_sending | if kind == SRD { Mask::IBV_QP_RNR_RETRY } else { none },
        )),
        (IBV_QPS_RTS, IBV_QPS_RTS) => Ok((none, while_sending)),
        (IBV_QPS_RTS, IBV_QPS_SQD) => Err(notice::unsupported("the SQD state")),
        _ => Err(libc::EINVAL),
    }
}

impl QueuePair {
    pub fn state(&self) -> u32 {
        self.attr.qp_state
    }

    pub fn is_reliable(&self) -> bool {
        is_reliable(self.config.kind)
    }

    /// Returns the type of QP from which this QP accepts packets.
    #[inline]
    pub fn peer_type(&self) -> Option<u32> {
        match self.config.kind {
            IBV_QPT_XRC_SEND => None,
            IBV_QPT_XRC_RECV => Some(IBV_QPT_XRC_SEND),
            // A header has four bits for the type.
            kind => Some(kind & 15),
        }
    }

    /// Returns the GID of a multicast group, if the QP is a member.
    #[inline]
    pub fn group(&self, group: u32) -> Option<Ipv6Addr> {
        self.groups.iter().find(|member| member.group.get() == group).map(|member| member.gid)
    }

    #[inline]
    pub fn own_queue(&self) -> Option<usize> {
        match (self.config.receives, self.responder) {
            (Receives::Own { .. }, Some(responder)) => Some(responder.queue),
            _ => None,
        }
    }

    pub fn is_datagram(&self) -> bool {
        is_datagram(self.config.kind)
    }

    pub fn is_ud(&self) -> bool {
        self.config.kind == IBV_QPT_UD
    }

    pub fn is_srd(&self) -> bool {
        self.config.kind == SRD
    }

    /// Applies all of the masked attributes or none, and returns the state to move to. `path` is
    /// the result of checking their address.
    pub fn accept(
        &mut self,
        new: &ibv_qp_attr,
        mask: Mask,
        path: Result<Option<Path>>,
    ) -> Result<u32> {
        let mask = Mask(mask.0 & !ignored(self.config.kind).0);
        let has = |bit: Mask| mask.0 & bit.0 != 0;
        notice::refuse_if(
            has(Mask::IBV_QP_ALT_PATH | Mask::IBV_QP_PATH_MIG_STATE),
            "alternate paths",
        )?;
        let to = if has(Mask::IBV_QP_STATE) { new.qp_state } else { self.state() };
        let (required, optional) = rules(self.config.kind, self.state(), to)?;
        let allowed = required | optional | Mask::IBV_QP_STATE;
        require(mask.0 & required.0 == required.0 && mask.0 & !allowed.0 == 0, libc::EINVAL)?;
        let limits = [
            (Mask::IBV_QP_PORT, new.port_num == port::NUMBER),
            (Mask::IBV_QP_PKEY_INDEX, new.pkey_index == 0),
            (Mask::IBV_QP_PATH_MTU, (1..=5).contains(&new.path_mtu)),
            (Mask::IBV_QP_TIMEOUT, new.timeout < 32),
            (Mask::IBV_QP_MIN_RNR_TIMER, new.min_rnr_timer < 32),
            (Mask::IBV_QP_RETRY_CNT, new.retry_cnt < 8),
            (Mask::IBV_QP_RNR_RETRY, new.rnr_retry < 8),
        ];
        require(limits.iter().all(|&(bit, valid)| valid || !has(bit)), libc::EINVAL)?;
        if has(Mask::IBV_QP_AV) {
            self.path = path?.filter(|path| path.group.is_none());
        }
        if self.is_srd() && to == IBV_QPS_INIT {
            self.set_srd_attributes();
        }
        macro_rules! copy_if_masked {
            ($($bit:ident => $field:ident,)*) => {$(
                if has(Mask::$bit) {
                    self.attr.$field = new.$field;
                }
            )*};
        }
        copy_if_masked! {
            IBV_QP_PORT => port_num,
            IBV_QP_QKEY => qkey,
            IBV_QP_ACCESS_FLAGS => qp_access_flags,
            IBV_QP_AV => ah_attr,
            IBV_QP_PATH_MTU => path_mtu,
            IBV_QP_DEST_QPN => dest_qp_num,
            IBV_QP_RQ_PSN => rq_psn,
            IBV_QP_SQ_PSN => sq_psn,
            IBV_QP_MIN_RNR_TIMER => min_rnr_timer,
            IBV_QP_TIMEOUT => timeout,
            IBV_QP_RETRY_CNT => retry_cnt,
            IBV_QP_RNR_RETRY => rnr_retry,
            IBV_QP_MAX_QP_RD_ATOMIC => max_rd_atomic,
            IBV_QP_MAX_DEST_RD_ATOMIC => max_dest_rd_atomic,
        }
        for field in [&mut self.attr.rq_psn, &mut self.attr.sq_psn, &mut self.attr.dest_qp_num] {
            *field &= PSN_MASK;
        }
        Ok(to)
    }
}

/// A QP's membership of a multicast group. Dropping it leaves the group.
pub struct Membership {
    pub group: Group,
    pub gid: Ipv6Addr,
    pub file: PathBuf,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

/// An XRC domain's identity: the device and inode of its file, or zero and a serial number.
pub type XrcDomain = (u64, u64);

pub struct XrcQueue {
    pub domain: XrcDomain,
    pub responder: Responder,
}
