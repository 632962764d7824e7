//! Work requests, and posting them.

use super::handle::Plain;
use super::{Operation, RemoteBuffer};
use crate::diagnosis::{Verb, VerbResult};
use rdma_sys::{ibv_send_flags as Flags, ibv_wr_opcode::*, *};
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

pub(super) const QKEY: u32 = 0x1111_1111;
/// The most receives that one call posts.
pub const RECEIVE_BATCH: u32 = 16;

/// A send work request, and its one scatter entry.
pub struct SendWr {
    pub(super) request: ibv_send_wr,
    sge: ibv_sge,
    /// SRD needs an address for a write or a read too, and `request` has room for only one of them.
    address: *mut ibv_ah,
}

impl Default for SendWr {
    fn default() -> Self {
        let sge = ibv_sge { addr: 0, length: 0, lkey: 0 };
        Self { request: Plain::zeroed(), sge, address: ptr::null_mut() }
    }
}

/// A request is too large to copy for each message, so it is written in place.
impl SendWr {
    /// Makes the request a plain send. Only datagrams and XRC use `to`, which is an address handle
    /// and the number of a QP or an SRQ.
    #[inline]
    pub fn set(&mut self, id: u64, sge: ibv_sge, flags: u32, to: (*mut ibv_ah, u32)) -> &mut Self {
        self.request.wr_id = id;
        // Some devices read a length of zero as 2 GiB.
        self.request.num_sge = c_int::from(sge.length > 0);
        self.request.opcode = IBV_WR_SEND;
        self.request.send_flags = flags;
        self.request.wr.ud = ud_t { ah: to.0, remote_qpn: to.1, remote_qkey: QKEY };
        self.request.qp_type.xrc.remote_srqn = to.1;
        self.sge = sge;
        self.address = to.0;
        self
    }

    #[inline]
    pub fn set_operation(&mut self, operation: Operation, immediate: Option<u32>) {
        self.set_immediate(immediate.unwrap_or(0));
        let request = &mut self.request;
        request.opcode = match (operation, immediate) {
            (Operation::Send | Operation::SendToQueue(_), None) => IBV_WR_SEND,
            (Operation::Send | Operation::SendToQueue(_), Some(_)) => IBV_WR_SEND_WITH_IMM,
            (Operation::Write(_), None) => IBV_WR_RDMA_WRITE,
            (Operation::Write(_), Some(_)) => IBV_WR_RDMA_WRITE_WITH_IMM,
            (Operation::Read(_), _) => IBV_WR_RDMA_READ,
            (Operation::FetchAdd { .. }, _) => IBV_WR_ATOMIC_FETCH_AND_ADD,
            (Operation::CompareSwap { .. }, _) => IBV_WR_ATOMIC_CMP_AND_SWP,
        };
        let atomic = |at: RemoteBuffer, compare_add, swap| atomic_t {
            remote_addr: at.address,
            compare_add,
            swap,
            rkey: at.key,
        };
        match operation {
            Operation::Send => {}
            Operation::SendToQueue(number) => request.qp_type.xrc.remote_srqn = number,
            Operation::Write(to) | Operation::Read(to) => {
                request.wr.rdma = rdma_t { remote_addr: to.address, rkey: to.key }
            }
            Operation::FetchAdd { at, add } => request.wr.atomic = atomic(at, add, 0),
            Operation::CompareSwap { at, compare, swap } => {
                request.wr.atomic = atomic(at, compare, swap)
            }
        }
    }

    /// Copies only the fields that we ever set, which are half of the request.
    #[inline]
    pub(super) fn copy_from(&mut self, other: &Self) {
        let to = &mut self.request;
        let from = &other.request;
        to.wr_id = from.wr_id;
        to.num_sge = from.num_sge;
        to.opcode = from.opcode;
        // SAFETY: any bytes are valid for these fields, and `atomic` is as large as the other
        // members of its union.
        unsafe {
            to.wr.atomic = from.wr.atomic;
            to.qp_type.xrc = from.qp_type.xrc;
            to.imm_data_invalidated_rkey_union.imm_data =
                from.imm_data_invalidated_rkey_union.imm_data;
        }
        to.send_flags = from.send_flags;
        self.sge = other.sge;
        self.address = other.address;
    }

    /// Sets the immediate data, which only some opcodes carry.
    #[inline]
    pub(super) fn set_immediate(&mut self, immediate: u32) {
        self.request.imm_data_invalidated_rkey_union.imm_data = immediate.to_be();
    }

    pub(super) fn is_inline(&self) -> bool {
        self.request.send_flags & Flags::IBV_SEND_INLINE.0 != 0
    }

    pub(super) fn clear_inline(&mut self) {
        self.request.send_flags &= !Flags::IBV_SEND_INLINE.0;
    }

    pub(super) fn is_signalled(&self) -> bool {
        self.request.send_flags & Flags::IBV_SEND_SIGNALED.0 != 0
    }

    pub(super) fn signal(&mut self) {
        self.request.send_flags |= Flags::IBV_SEND_SIGNALED.0;
    }
}

/// A QP, and its extended QP if requests go through the `ibv_wr_*` API, or else null.
pub type SendQueue = (*mut ibv_qp, *mut ibv_qp_ex);
/// A QP, and the SRQ that it receives from, or else null.
pub type ReceiveQueue = (*mut ibv_qp, *mut ibv_srq);

/// Posts a list of sends. An error says how many were posted.
///
/// # Safety
/// The QP is live and can make each request. Their memory and addresses stay until they complete.
#[inline(always)]
pub unsafe fn post_sends(qp: SendQueue, list: &mut [SendWr]) -> VerbResult<()> {
    let list = ptr::from_mut(list);
    // SAFETY: the list is borrowed throughout, and the caller vouches for what it names.
    unsafe {
        link(list);
        post_linked(qp, list)
    }
}

/// Makes each request point to its scatter entry and to the next request.
///
/// # Safety
/// The list is live, and nothing else uses it.
#[inline(always)]
pub(super) unsafe fn link(list: *mut [SendWr]) {
    let mut next = ptr::null_mut();
    for position in (0..list.len()).rev() {
        // SAFETY: the position lies within the list.
        unsafe {
            let wr = list.cast::<SendWr>().add(position);
            (*wr).request.next = next;
            (*wr).request.sg_list = &raw mut (*wr).sge;
            next = &raw mut (*wr).request;
        }
    }
}

/// As `post_sends`, for a list that is not empty and has not moved since `link`.
///
/// # Safety
/// The contract is that of `post_sends`, and nothing else uses the list.
#[inline(always)]
pub(super) unsafe fn post_linked(qp: SendQueue, list: *mut [SendWr]) -> VerbResult<()> {
    let mut refused = ptr::null_mut();
    // SAFETY: the caller vouches for the list and for what it names.
    unsafe {
        let status = if qp.1.is_null() {
            ibv_post_send(qp.0, &raw mut (*list.cast::<SendWr>()).request, &mut refused)
        } else {
            post_extended(qp.1, &*list)
        };
        Verb::PostSend.check(status).map_err(|error| {
            error.at((*list).iter().position(|wr| ptr::eq(&wr.request, refused)).unwrap_or(0))
        })
    }
}

#[inline(never)]
unsafe fn post_extended(qp: *mut ibv_qp_ex, list: &[SendWr]) -> c_int {
    // SAFETY: the QP and the list are live. Each union is read as its opcode says that it was
    // written.
    unsafe {
        ibv_wr_start(qp);
        for SendWr { request, sge, address } in list {
            (*qp).wr_id = request.wr_id;
            // Soft-RoCE wants the inline flag as well as the inline setter.
            (*qp).wr_flags = request.send_flags;
            let immediate = request.imm_data_invalidated_rkey_union.imm_data;
            let remote = request.wr.rdma;
            match request.opcode {
                IBV_WR_SEND_WITH_IMM => ibv_wr_send_imm(qp, immediate),
                IBV_WR_RDMA_WRITE => ibv_wr_rdma_write(qp, remote.rkey, remote.remote_addr),
                IBV_WR_RDMA_WRITE_WITH_IMM => {
                    ibv_wr_rdma_write_imm(qp, remote.rkey, remote.remote_addr, immediate)
                }
                IBV_WR_RDMA_READ => ibv_wr_rdma_read(qp, remote.rkey, remote.remote_addr),
                IBV_WR_ATOMIC_FETCH_AND_ADD => {
                    let atomic_t { remote_addr, compare_add, rkey, .. } = request.wr.atomic;
                    ibv_wr_atomic_fetch_add(qp, rkey, remote_addr, compare_add)
                }
                IBV_WR_ATOMIC_CMP_AND_SWP => {
                    let atomic_t { remote_addr, compare_add, swap, rkey } = request.wr.atomic;
                    ibv_wr_atomic_cmp_swp(qp, rkey, remote_addr, compare_add, swap)
                }
                _ => ibv_wr_send(qp),
            }
            let number = request.qp_type.xrc.remote_srqn;
            if !address.is_null() {
                ibv_wr_set_ud_addr(qp, *address, number, QKEY);
            } else if (*qp).qp_base.qp_type == ibv_qp_type::IBV_QPT_XRC_SEND {
                ibv_wr_set_xrc_srqn(qp, number);
            }
            if request.send_flags & Flags::IBV_SEND_INLINE.0 != 0 {
                ibv_wr_set_inline_data(qp, sge.addr as *mut _, sge.length as usize);
            } else {
                ibv_wr_set_sge_list(qp, request.num_sge as usize, sge);
            }
        }
        ibv_wr_complete(qp)
    }
}

/// Posts `count` receives into `sge`. An error says how many were posted.
///
/// # Safety
/// The queue is live, and the memory stays until the receives complete.
#[inline]
pub unsafe fn post_receives(
    to: ReceiveQueue,
    id: u64,
    mut sge: ibv_sge,
    count: u32,
) -> VerbResult<()> {
    let (qp, srq) = to;
    let sg_list = &raw mut sge;
    let mut posted = 0;
    let mut chain = [const { MaybeUninit::uninit() }; RECEIVE_BATCH as usize];
    while posted < count {
        let batch = (count - posted).min(RECEIVE_BATCH);
        let mut head = ptr::null_mut();
        for link in chain[..batch as usize].iter_mut().rev() {
            head = link.write(ibv_recv_wr { wr_id: id, next: head, sg_list, num_sge: 1 });
        }
        let mut refused = head;
        // SAFETY: the chain outlives the call, and the caller vouches for the rest.
        let status = unsafe {
            if srq.is_null() {
                ibv_post_recv(qp, head, &mut refused)
            } else {
                ibv_post_srq_recv(srq, head, &mut refused)
            }
        };
        Verb::PostReceive.check(status).map_err(|error| {
            let accepted = chain.iter().position(|link| link.as_ptr() == refused).unwrap_or(0);
            error.at(posted as usize + accepted)
        })?;
        posted += batch;
    }
    Ok(())
}
