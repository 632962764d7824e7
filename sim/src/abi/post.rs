//! Posting work requests through `ibv_post_send`, `ibv_post_recv` and their relatives.

use super::address::Ah;
use super::handle::Handle;
use super::qp::Qp;
use super::srq::Srq;
use super::{list, non_null, status, window};
use crate::fabric::Opcode;
use crate::nic::{Nic, Payload, ReceiveQueue, Recipient, Remote, Request, SRD, Tag, Work};
use crate::{Result, notice, require};
use pingpong_adapters::Quirk;
use rdma_sys::ibv_mw_type::IBV_MW_TYPE_1;
use rdma_sys::ibv_qp_type::{IBV_QPT_UD, IBV_QPT_XRC_SEND};
use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::{ibv_send_flags as Flags, *};
use std::ffi::c_int;

#[inline]
pub fn request(id: u64, flags: u32, work: Work, tag: Tag) -> Request {
    let has = |flag: Flags| flags & flag.0 != 0;
    Request {
        id,
        signaled: has(Flags::IBV_SEND_SIGNALED),
        solicited: has(Flags::IBV_SEND_SOLICITED),
        fenced: has(Flags::IBV_SEND_FENCE),
        work,
        tag,
        malformed: false,
        last: false,
        recipient: None,
        srq: 0,
    }
}

pub fn remote_work(opcode: Opcode, key: u32, address: u64, operands: [u64; 2]) -> Work {
    Work::Remote(Remote { opcode, key, address, operands })
}

/// # Safety
/// `ah` is null, or is or was an address handle.
#[inline]
pub unsafe fn recipient(ah: *mut ibv_ah, qp_number: u32, qkey: u32) -> Result<Recipient> {
    // SAFETY: the caller promises an address handle.
    let path = unsafe { Handle::<Ah>::find_unlocked(ah) }?.path;
    Ok(Recipient { path, qp_number: qp_number & 0xff_ffff, qkey, selector: 0 })
}

/// Appends inline data to `bytes`, which may grow to `limit`.
///
/// # Safety
/// There are `length` bytes at `address`.
#[inline]
pub unsafe fn append(
    bytes: &mut Vec<u8>,
    address: *const u8,
    length: usize,
    limit: usize,
) -> Result<()> {
    require(length <= limit - bytes.len(), libc::EINVAL)?;
    // SAFETY: the caller promises `length` bytes.
    bytes.extend_from_slice(unsafe { list(address, length as isize) }?);
    Ok(())
}

/// # Safety
/// `wr` is a request for this type of QP.
#[inline(always)]
unsafe fn read_request(qp: &Qp, wr: *const ibv_send_wr, opcode: u32) -> Result<Request> {
    /// `IBV_WR_ATOMIC_WRITE`, which older headers lack.
    const ATOMIC_WRITE: u32 = 15;
    // SAFETY: each union is read only as the opcode and the QP's type say.
    unsafe {
        let word = || (*wr).imm_data_invalidated_rkey_union.imm_data;
        let rdma =
            |opcode| remote_work(opcode, (*wr).wr.rdma.rkey, (*wr).wr.rdma.remote_addr, [0; 2]);
        let atomic = |opcode| {
            let atomic_t { remote_addr, compare_add, swap, rkey } = (*wr).wr.atomic;
            remote_work(opcode, rkey, remote_addr, [compare_add, swap])
        };
        let (work, tag) = match opcode {
            IBV_WR_SEND => (Work::Send, Tag::None),
            IBV_WR_SEND_WITH_IMM => (Work::Send, Tag::Immediate(word())),
            IBV_WR_SEND_WITH_INV => (Work::Send, Tag::Invalidate(word())),
            IBV_WR_RDMA_WRITE => (rdma(Opcode::Write), Tag::None),
            IBV_WR_RDMA_WRITE_WITH_IMM => (rdma(Opcode::Write), Tag::Immediate(word())),
            IBV_WR_RDMA_READ => (rdma(Opcode::Read), Tag::None),
            IBV_WR_ATOMIC_CMP_AND_SWP => (atomic(Opcode::CompareSwap), Tag::None),
            IBV_WR_ATOMIC_FETCH_AND_ADD => (atomic(Opcode::FetchAdd), Tag::None),
            ATOMIC_WRITE => (rdma(Opcode::AtomicWrite), Tag::None),
            IBV_WR_LOCAL_INV => (Work::Invalidate(word()), Tag::None),
            IBV_WR_BIND_MW => {
                let bind_mw_t { mw, rkey, bind_info } = (*wr).bind_mw_tso_union.bind_mw;
                (window::binding(qp, mw, ibv_mw_type::IBV_MW_TYPE_2, rkey, &bind_info)?, Tag::None)
            }
            _ => {
                return Err(notice::unsupported(
                    "an opcode that the program gave to ibv_post_send",
                ));
            }
        };
        let mut request = request((*wr).wr_id, (*wr).send_flags, work, tag);
        request.last = (*wr).next.is_null();
        // The address shares a union with the remote buffer, so on SRD this API has only sends.
        if qp.kind == IBV_QPT_UD || qp.kind == SRD && matches!(work, Work::Send) {
            let ud_t { ah, remote_qpn, remote_qkey } = (*wr).wr.ud;
            request.recipient = Some(recipient(ah, remote_qpn, remote_qkey)?);
        } else if qp.kind == IBV_QPT_XRC_SEND {
            request.srq = (*wr).qp_type.xrc.remote_srqn;
        }
        Ok(request)
    }
}

/// # Safety
/// `wr` is a request for this type of QP.
#[inline]
unsafe fn enqueue(nic: &mut Nic, qp: &Qp, wr: *const ibv_send_wr) -> Result<()> {
    // SAFETY: the caller promises a valid request, and each arm passes the request's own opcode.
    unsafe {
        match (*wr).opcode {
            // A constant opcode gives sends their own copy of the code, without the other cases.
            IBV_WR_SEND => enqueue_as(nic, qp, wr, IBV_WR_SEND),
            IBV_WR_SEND_WITH_IMM => enqueue_as(nic, qp, wr, IBV_WR_SEND_WITH_IMM),
            opcode => enqueue_as(nic, qp, wr, opcode),
        }
    }
}

/// # Safety
/// `wr` is a request with this `opcode`, for this type of QP.
#[inline(always)]
unsafe fn enqueue_as(nic: &mut Nic, qp: &Qp, wr: *const ibv_send_wr, opcode: u32) -> Result<()> {
    // SAFETY: a request that carries data has `num_sge` entries.
    let (request, flags, entries) = unsafe {
        let request = read_request(qp, wr, opcode)?;
        let count = if request.work.is_local() { 0 } else { (*wr).num_sge as isize };
        (request, (*wr).send_flags, list((*wr).sg_list, count)?)
    };
    let inline = flags & Flags::IBV_SEND_INLINE.0 != 0
        && !qp.device.settings.adapter.does(Quirk::InlineFlagIgnored);
    nic.check_room(qp.index, 1)?;
    qp.check(&request, inline)?;
    require(entries.len() <= qp.caps.max_send_sge as usize, libc::EINVAL)?;
    let limit = qp.caps.max_inline_data;
    let mut joined = Vec::new();
    let payload = match entries {
        _ if !inline => Payload::Registered(entries),
        [entry] if entry.length <= limit => {
            // SAFETY: an inline entry points to the program's memory, registered or not.
            Payload::Inline(unsafe { list(entry.addr as *const u8, entry.length as isize) }?)
        }
        _ => {
            for &ibv_sge { addr, length, .. } in entries {
                // SAFETY: an inline entry points to the program's memory, registered or not.
                unsafe { append(&mut joined, addr as *const u8, length as usize, limit as usize) }?;
            }
            Payload::Inline(&joined)
        }
    };
    nic.enqueue(qp.index, &request, payload);
    Ok(())
}

/// Lets `post` advance through a list. If `post` fails, the request at which it stopped is stored
/// in `refused`.
///
/// # Safety
/// `refused` is null or writable.
#[inline]
unsafe fn post_list<R>(
    mut next: *mut R,
    refused: *mut *mut R,
    post: impl FnOnce(&mut *mut R) -> Result<()>,
) -> c_int {
    let errno = status(|| post(&mut next));
    if errno != 0 && !refused.is_null() {
        // SAFETY: the caller promises that `refused` is writable.
        unsafe { refused.write(next) };
    }
    errno
}

pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: `verbs.h` called us through this QP, and the list ends in null.
    unsafe {
        post_list(first, refused, |wr| {
            let qp = Handle::<Qp>::find_unlocked(qp)?;
            let mut nic = qp.device.lock();
            let mut posted = Ok(());
            while !wr.is_null() {
                posted = enqueue(&mut nic, &qp, *wr);
                if posted.is_err() {
                    break;
                }
                *wr = (**wr).next;
            }
            nic.transmit(qp.index);
            posted
        })
    }
}

/// # Safety
/// `wr` is a list of receives.
#[inline(always)]
unsafe fn add_receives(queue: &mut ReceiveQueue, wr: &mut *mut ibv_recv_wr) -> Result<()> {
    // SAFETY: the list ends in null, and each request has `num_sge` entries.
    unsafe {
        while let Some(request) = wr.as_ref() {
            queue.post(request.wr_id, list(request.sg_list, request.num_sge as isize)?)?;
            *wr = request.next;
        }
    }
    Ok(())
}

pub unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: `verbs.h` called us through this QP, with a list of receives.
    unsafe {
        post_list(first, refused, |wr| {
            let qp = Handle::<Qp>::find_unlocked(qp)?;
            qp.device.lock().post_receives(qp.index, |queue| add_receives(queue, wr))
        })
    }
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: `verbs.h` called us through this SRQ, with a list of receives.
    unsafe {
        post_list(first, refused, |wr| {
            let srq = Handle::<Srq>::find_unlocked(srq)?;
            srq.device.lock().post_shared_receives(srq.index, |queue| add_receives(queue, wr))
        })
    }
}

pub unsafe extern "C" fn bind_mw(
    qp: *mut ibv_qp,
    mw: *mut ibv_mw,
    bind: *mut ibv_mw_bind,
) -> c_int {
    status(|| {
        let qp = Handle::<Qp>::find(qp)?;
        // SAFETY: `verbs.h` has already read through `bind` and `mw`.
        let (bind, old) = unsafe { (non_null(bind.as_ref())?, (*mw).rkey) };
        let key = old & !0xff | old.wrapping_add(1) & 0xff;
        let work = window::binding(&qp, mw, IBV_MW_TYPE_1, key, &bind.bind_info)?;
        let request = request(bind.wr_id, bind.send_flags, work, Tag::None);
        let mut nic = qp.device.lock();
        nic.check_room(qp.index, 1)?;
        qp.check(&request, false)?;
        nic.enqueue(qp.index, &request, Payload::Registered(&[]));
        nic.transmit(qp.index);
        // SAFETY: the window was found just now, and we hold its device's lock.
        unsafe { (*mw).rkey = key };
        Ok(())
    })
}
