//! Work requests, built once and posted many times.

use super::handle::Plain;
use super::queue_pair::QKEY;
use super::{RemoteBuffer, Result, Span};
use crate::diagnosis::Verb;
use rdma_sys::{ibv_send_flags as Flags, ibv_wr_opcode::*, *};
use std::ffi::c_int;
use std::{iter, ptr};

/// The most receives that one call posts.
pub const RECEIVE_BATCH: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Send,
    Write(RemoteBuffer),
    Read(RemoteBuffer),
}

#[derive(Clone, Copy, Debug)]
pub struct SendRequest {
    pub tag: u32,
    pub span: Span,
    pub operation: Operation,
    pub immediate: Option<u32>,
}

/// Where a UD QP's sends go.
#[derive(Clone, Copy)]
pub(super) struct Recipient {
    pub address: *mut ibv_ah,
    pub qp_number: u32,
}

/// A request and its one scatter entry, side by side in memory that never moves.
pub(super) struct Linked<Request> {
    pub request: Request,
    pub sge: ibv_sge,
}

fn unlinked<Request: Plain>(count: u32) -> Vec<Linked<Request>> {
    iter::repeat_with(|| Linked { request: Request::zeroed(), sge: Plain::zeroed() })
        .take(count as usize)
        .collect()
}

/// Sends that are posted as one list, of which only the last is signalled.
pub(super) struct SendList(Vec<Linked<ibv_send_wr>>);

impl SendList {
    pub fn with_capacity(count: u32) -> Self {
        Self(unlinked(count))
    }

    /// Makes `send` the last of the list, at `position`.
    pub fn end_with(
        &mut self,
        position: usize,
        send: &SendRequest,
        sge: ibv_sge,
        inline: bool,
        recipient: Recipient,
    ) {
        let Linked { request, sge: entry } = &mut self.0[position];
        *entry = sge;
        request.wr_id = u64::from(send.tag) << 32 | 2;
        request.next = ptr::null_mut();
        request.sg_list = entry;
        // Some devices read a length of zero as 2 GiB.
        request.num_sge = c_int::from(sge.length > 0);
        request.imm_data_invalidated_rkey_union.imm_data = send.immediate.unwrap_or(0).to_be();
        request.opcode = match (send.operation, send.immediate) {
            (Operation::Send, None) => IBV_WR_SEND,
            (Operation::Send, Some(_)) => IBV_WR_SEND_WITH_IMM,
            (Operation::Write(_), None) => IBV_WR_RDMA_WRITE,
            (Operation::Write(_), Some(_)) => IBV_WR_RDMA_WRITE_WITH_IMM,
            (Operation::Read(_), _) => IBV_WR_RDMA_READ,
        };
        request.send_flags = Flags::IBV_SEND_SIGNALED.0;
        if inline && request.opcode != IBV_WR_RDMA_READ {
            request.send_flags |= Flags::IBV_SEND_INLINE.0;
        }
        match send.operation {
            Operation::Send => request.wr.ud = recipient.into(),
            Operation::Write(to) | Operation::Read(to) => {
                request.wr.rdma = rdma_t { remote_addr: to.address, rkey: to.key }
            }
        }
        let request = ptr::from_mut(request);
        if let Some(previous) = position.checked_sub(1) {
            self.0[previous].request.next = request;
            self.0[previous].request.send_flags &= !Flags::IBV_SEND_SIGNALED.0;
        }
    }

    pub fn head(&mut self) -> *mut ibv_send_wr {
        self.0.first_mut().map_or(ptr::null_mut(), |first| &raw mut first.request)
    }
}

impl From<Recipient> for ud_t {
    fn from(recipient: Recipient) -> Self {
        Self { ah: recipient.address, remote_qpn: recipient.qp_number, remote_qkey: QKEY }
    }
}

/// Posts a list through `extended` if there is one.
///
/// # Safety
/// The QP is live, and so is all that the list points to.
#[inline]
pub(super) unsafe fn post_sends(
    qp: *mut ibv_qp,
    extended: *mut ibv_qp_ex,
    list: *mut ibv_send_wr,
) -> Result<()> {
    let mut refused = ptr::null_mut();
    // SAFETY: the caller's promise.
    Verb::PostSend.check(unsafe {
        if extended.is_null() {
            ibv_post_send(qp, list, &mut refused)
        } else {
            post_extended(extended, list)
        }
    })
}

#[inline(never)]
unsafe fn post_extended(qp: *mut ibv_qp_ex, mut list: *const ibv_send_wr) -> c_int {
    // SAFETY: as `post_sends`. Each union is read as its opcode says that it was written.
    unsafe {
        ibv_wr_start(qp);
        while let Some(request) = list.as_ref() {
            (*qp).wr_id = request.wr_id;
            // Soft-RoCE wants the inline flag as well as the inline setter.
            (*qp).wr_flags = request.send_flags;
            let (immediate, remote) =
                (request.imm_data_invalidated_rkey_union.imm_data, request.wr.rdma);
            match request.opcode {
                IBV_WR_SEND_WITH_IMM => ibv_wr_send_imm(qp, immediate),
                IBV_WR_RDMA_WRITE => ibv_wr_rdma_write(qp, remote.rkey, remote.remote_addr),
                IBV_WR_RDMA_WRITE_WITH_IMM => {
                    ibv_wr_rdma_write_imm(qp, remote.rkey, remote.remote_addr, immediate)
                }
                IBV_WR_RDMA_READ => ibv_wr_rdma_read(qp, remote.rkey, remote.remote_addr),
                _ => ibv_wr_send(qp),
            }
            let sge = *request.sg_list;
            if request.send_flags & Flags::IBV_SEND_INLINE.0 != 0 {
                ibv_wr_set_inline_data(qp, sge.addr as *mut _, sge.length as usize);
            } else {
                ibv_wr_set_sge_list(qp, request.num_sge as usize, request.sg_list);
            }
            list = request.next;
        }
        ibv_wr_complete(qp)
    }
}

/// A chain of identical receives. Any tail of it is a list too.
pub(super) struct ReceiveList(Vec<Linked<ibv_recv_wr>>);

impl ReceiveList {
    pub fn new(id: u64, sge: ibv_sge) -> Self {
        let mut chain = unlinked::<ibv_recv_wr>(RECEIVE_BATCH);
        let mut next = ptr::null_mut();
        for link in chain.iter_mut().rev() {
            link.sge = sge;
            link.request = ibv_recv_wr { wr_id: id, next, sg_list: &mut link.sge, num_sge: 1 };
            next = &raw mut link.request;
        }
        Self(chain)
    }

    /// # Safety
    /// As `post_receives`.
    #[inline]
    pub unsafe fn post(&mut self, qp: *mut ibv_qp, srq: *mut ibv_srq, count: u32) -> Result<()> {
        let mut posted = 0;
        while posted < count {
            let batch = (count - posted).min(RECEIVE_BATCH);
            let tail = &raw mut self.0[(RECEIVE_BATCH - batch) as usize].request;
            // SAFETY: the caller's promise.
            unsafe { post_receives(qp, srq, tail, posted) }?;
            posted += batch;
        }
        Ok(())
    }
}

/// Posts a list to `srq`, or to `qp` if that is null. A failure counts on from `posted`.
///
/// # Safety
/// The queue is live, and so is all that the list points to.
#[inline]
pub(super) unsafe fn post_receives(
    qp: *mut ibv_qp,
    srq: *mut ibv_srq,
    mut list: *mut ibv_recv_wr,
    mut posted: u32,
) -> Result<()> {
    let mut refused = list;
    // SAFETY: the caller's promise.
    unsafe {
        let status = if srq.is_null() {
            ibv_post_recv(qp, list, &mut refused)
        } else {
            ibv_post_srq_recv(srq, list, &mut refused)
        };
        while status != 0 && list != refused && !list.is_null() {
            (list, posted) = ((*list).next, posted + 1);
        }
        Verb::PostReceive.check(status).map_err(|error| error.at(posted as usize))
    }
}
