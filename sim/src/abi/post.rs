//! Posting work, as lists and through the `ibv_wr_*` API.

use super::address::Ah;
use super::qp::Qp;
use super::srq::Srq;
use super::{list, status};
use crate::fabric::Opcode;
use crate::nic::{Nic, Payload, ReceiveQueue, Recipient, Remote, Request};
use crate::{Result, require};
use pingpong_adapters::Quirk;
use rdma_sys::ibv_qp_type::IBV_QPT_UD;
use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::{ibv_send_flags as Flags, *};
use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::{ptr, slice};

#[inline]
fn request(id: u64, flags: u32, immediate: Option<u32>, remote: Option<Remote>) -> Request {
    let has = |flag: Flags| flags & flag.0 != 0;
    Request {
        id,
        signaled: has(Flags::IBV_SEND_SIGNALED),
        solicited: has(Flags::IBV_SEND_SOLICITED),
        fenced: has(Flags::IBV_SEND_FENCE),
        remote,
        garbled: false,
        immediate,
        recipient: None,
    }
}

fn aimed(opcode: Opcode, key: u32, address: u64, operands: [u64; 2]) -> Option<Remote> {
    Some(Remote { opcode, key, address, operands })
}

#[inline]
unsafe fn recipient(ah: *mut ibv_ah, qp_number: u32, qkey: u32) -> Result<Recipient> {
    // SAFETY: see the module `abi`.
    let ah = unsafe { ah.cast::<Ah>().as_ref() }.ok_or(libc::EINVAL)?;
    Ok(Recipient { route: ah.route, qp_number: qp_number & 0xff_ffff, qkey })
}

/// Adds to inline data, which may be anywhere in memory.
#[inline]
unsafe fn append(
    bytes: &mut Vec<u8>,
    address: *const u8,
    length: usize,
    caps: &ibv_qp_cap,
) -> Result<()> {
    require(length <= caps.max_inline_data as usize - bytes.len(), libc::EINVAL)?;
    // SAFETY: see the module `abi`.
    bytes.extend_from_slice(unsafe { list(address, length as isize) }?);
    Ok(())
}

#[inline]
unsafe fn enqueue(nic: &mut Nic, qp: &Qp, wr: *const ibv_send_wr) -> Result<()> {
    // SAFETY: see the module `abi`. Each union is read as the opcode and the QP's type say.
    unsafe {
        let immediate = || Some((*wr).imm_data_invalidated_rkey_union.imm_data);
        let rdma = |opcode| aimed(opcode, (*wr).wr.rdma.rkey, (*wr).wr.rdma.remote_addr, [0; 2]);
        let atomic = |opcode| {
            let atomic_t { remote_addr, compare_add, swap, rkey } = (*wr).wr.atomic;
            aimed(opcode, rkey, remote_addr, [compare_add, swap])
        };
        let (immediate, remote) = match (*wr).opcode {
            IBV_WR_SEND => (None, None),
            IBV_WR_SEND_WITH_IMM => (immediate(), None),
            IBV_WR_RDMA_WRITE => (None, rdma(Opcode::Write)),
            IBV_WR_RDMA_WRITE_WITH_IMM => (immediate(), rdma(Opcode::Write)),
            IBV_WR_RDMA_READ => (None, rdma(Opcode::Read)),
            IBV_WR_ATOMIC_CMP_AND_SWP => (None, atomic(Opcode::CompareSwap)),
            IBV_WR_ATOMIC_FETCH_AND_ADD => (None, atomic(Opcode::FetchAdd)),
            _ => return Err(libc::EOPNOTSUPP),
        };
        let inline = (*wr).send_flags & Flags::IBV_SEND_INLINE.0 != 0
            && !qp.device.settings.adapter.does(Quirk::InlineFlagIgnored);
        remote.map_or(Ok(()), |remote| qp.check(remote.opcode, inline))?;
        nic.check_room(qp.index, 1)?;
        let mut request = request((*wr).wr_id, (*wr).send_flags, immediate, remote);
        require(request.signaled || !qp.must_signal, libc::EINVAL)?;
        if qp.verbs.qp_base.qp_type == IBV_QPT_UD {
            let ud_t { ah, remote_qpn, remote_qkey } = (*wr).wr.ud;
            request.recipient = Some(recipient(ah, remote_qpn, remote_qkey)?);
        }
        let entries = list((*wr).sg_list, (*wr).num_sge as isize)?;
        require(entries.len() <= qp.caps.max_send_sge as usize, libc::EINVAL)?;
        let payload = if !inline {
            Payload::Registered(entries)
        } else {
            let mut bytes = nic.inline_buffer();
            entries.iter().try_for_each(|entry| {
                append(&mut bytes, entry.addr as *const u8, entry.length as usize, &qp.caps)
            })?;
            Payload::Inline(bytes)
        };
        nic.enqueue(qp.index, &request, payload);
    }
    Ok(())
}

pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    mut wr: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe {
        let qp = &*qp.cast::<Qp>();
        let (mut nic, mut result) = (qp.device.lock(), Ok(()));
        while !wr.is_null() && result.is_ok() {
            result = enqueue(&mut nic, qp, wr)
                .inspect_err(|_| refused.as_mut().into_iter().for_each(|refused| *refused = wr));
            wr = (*wr).next;
        }
        nic.transmit(qp.index);
        status(result)
    }
}

/// Posts a list through `on`. If that fails, `refused` is the first request that was not posted.
#[inline]
unsafe fn post_receives(
    mut wr: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
    on: impl FnOnce(&mut dyn FnMut(&mut ReceiveQueue) -> Result<()>) -> Result<()>,
) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe {
        let posted = on(&mut |queue| {
            while let Some(request) = wr.as_ref() {
                queue.post(request.wr_id, list(request.sg_list, request.num_sge as isize)?)?;
                wr = request.next;
            }
            Ok(())
        });
        status(
            posted.inspect_err(|_| refused.as_mut().into_iter().for_each(|refused| *refused = wr)),
        )
    }
}

pub unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe {
        let Qp { device, index, .. } = &*qp.cast();
        post_receives(wr, refused, |post| device.lock().post_receives(*index, post))
    }
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe {
        let Srq { device, index, .. } = &*srq.cast();
        post_receives(wr, refused, |post| device.lock().post_shared_receives(*index, post))
    }
}

/// What lies between `ibv_wr_start` and `ibv_wr_complete`. It is posted whole or not at all.
#[derive(Default)]
pub struct Batch {
    drafts: Vec<Draft>,
    /// The drafts' scatter entries and inline bytes, end to end.
    entries: Vec<ibv_sge>,
    bytes: Vec<u8>,
    error: Option<i32>,
}

struct Draft {
    request: Request,
    entries: std::ops::Range<usize>,
    inline: Option<std::ops::Range<usize>>,
}

impl Batch {
    pub fn install(verbs: &mut ibv_qp_ex) -> Self {
        // The header may declare operations that we have never heard of. All of them are refused.
        let first = offset_of!(ibv_qp_ex, wr_atomic_cmp_swp);
        let count = (size_of::<ibv_qp_ex>() - first) / size_of::<usize>();
        // SAFETY: from there on the struct is function pointers, and each takes the QP first.
        let operations = unsafe {
            slice::from_raw_parts_mut(ptr::from_mut(verbs).byte_add(first).cast(), count)
        };
        operations.fill(Some(wr_refused as unsafe extern "C" fn(*mut ibv_qp_ex)));
        verbs.wr_start = Some(wr_start);
        verbs.wr_abort = Some(wr_abort);
        verbs.wr_complete = Some(wr_complete);
        verbs.wr_send = Some(wr_send);
        verbs.wr_send_imm = Some(wr_send_imm);
        verbs.wr_rdma_write = Some(wr_rdma_write);
        verbs.wr_rdma_write_imm = Some(wr_rdma_write_imm);
        verbs.wr_rdma_read = Some(wr_rdma_read);
        verbs.wr_atomic_cmp_swp = Some(wr_atomic_cmp_swp);
        verbs.wr_atomic_fetch_add = Some(wr_atomic_fetch_add);
        verbs.wr_set_sge = Some(wr_set_sge);
        verbs.wr_set_sge_list = Some(wr_set_sge_list);
        verbs.wr_set_inline_data = Some(wr_set_inline_data);
        verbs.wr_set_inline_data_list = Some(wr_set_inline_data_list);
        verbs.wr_set_ud_addr = Some(wr_set_ud_addr);
        Self::default()
    }

    fn draft(&mut self) -> Result<&mut Draft> {
        self.drafts.last_mut().ok_or(libc::EINVAL)
    }
}

/// Applies `edit` to a QP's batch, which remembers the first failure for `ibv_wr_complete`.
unsafe fn edit(
    qp: *mut ibv_qp_ex,
    edit: impl FnOnce(&mut Batch, &ibv_qp_ex, &ibv_qp_cap) -> Result<()>,
) {
    // SAFETY: see the module `abi`. One thread at a time builds a batch.
    if let Qp { verbs, caps, batch: Some(batch), .. } = unsafe { &mut *qp.cast() } {
        batch.error = batch.error.or_else(|| edit(batch, verbs, caps).err());
    }
}

unsafe extern "C" fn wr_refused(qp: *mut ibv_qp_ex) {
    // SAFETY: see the module `abi`.
    unsafe { edit(qp, |_, _, _| Err(libc::EOPNOTSUPP)) }
}

unsafe extern "C" fn wr_abort(qp: *mut ibv_qp_ex) {
    // SAFETY: see the module `abi`.
    unsafe { &(*qp.cast::<Qp>()).building }.leave();
}

unsafe extern "C" fn wr_start(qp: *mut ibv_qp_ex) {
    // SAFETY: see the module `abi`.
    unsafe { &(*qp.cast::<Qp>()).building }.enter();
    // SAFETY: the batch is now this thread's.
    if let Some(batch) = unsafe { &mut (*qp.cast::<Qp>()).batch } {
        batch.drafts.clear();
        batch.entries.clear();
        batch.bytes.clear();
        batch.error = None;
    }
}

unsafe fn begin_send(qp: *mut ibv_qp_ex, immediate: Option<u32>, remote: Option<Remote>) {
    let begin = |batch: &mut Batch, verbs: &ibv_qp_ex, caps: &ibv_qp_cap| {
        require(batch.drafts.len() < caps.max_send_wr as usize, libc::ENOMEM)?;
        batch.drafts.push(Draft {
            request: request(verbs.wr_id, verbs.wr_flags, immediate, remote),
            entries: 0..0,
            inline: None,
        });
        Ok(())
    };
    // SAFETY: see the module `abi`.
    unsafe { edit(qp, begin) }
}

unsafe extern "C" fn wr_send(qp: *mut ibv_qp_ex) {
    // SAFETY: see the module `abi`.
    unsafe { begin_send(qp, None, None) }
}

unsafe extern "C" fn wr_send_imm(qp: *mut ibv_qp_ex, immediate: u32) {
    // SAFETY: see the module `abi`.
    unsafe { begin_send(qp, Some(immediate), None) }
}

unsafe extern "C" fn wr_rdma_write(qp: *mut ibv_qp_ex, key: u32, address: u64) {
    // SAFETY: the QP is live, and this thread is building its batch.
    unsafe { begin_send(qp, None, aimed(Opcode::Write, key, address, [0; 2])) }
}

unsafe extern "C" fn wr_rdma_write_imm(qp: *mut ibv_qp_ex, key: u32, address: u64, immediate: u32) {
    // SAFETY: the QP is live, and this thread is building its batch.
    unsafe { begin_send(qp, Some(immediate), aimed(Opcode::Write, key, address, [0; 2])) }
}

unsafe extern "C" fn wr_rdma_read(qp: *mut ibv_qp_ex, key: u32, address: u64) {
    // SAFETY: the QP is live, and this thread is building its batch.
    unsafe { begin_send(qp, None, aimed(Opcode::Read, key, address, [0; 2])) }
}

unsafe extern "C" fn wr_atomic_cmp_swp(
    qp: *mut ibv_qp_ex,
    key: u32,
    address: u64,
    compare: u64,
    swap: u64,
) {
    // SAFETY: the QP is live, and this thread is building its batch.
    unsafe { begin_send(qp, None, aimed(Opcode::CompareSwap, key, address, [compare, swap])) }
}

unsafe extern "C" fn wr_atomic_fetch_add(qp: *mut ibv_qp_ex, key: u32, address: u64, add: u64) {
    // SAFETY: the QP is live, and this thread is building its batch.
    unsafe { begin_send(qp, None, aimed(Opcode::FetchAdd, key, address, [add, 0])) }
}

unsafe extern "C" fn wr_set_ud_addr(
    qp: *mut ibv_qp_ex,
    ah: *mut ibv_ah,
    qp_number: u32,
    qkey: u32,
) {
    // SAFETY: see the module `abi`.
    unsafe {
        edit(qp, |batch, _, _| {
            batch.draft()?.request.recipient = Some(recipient(ah, qp_number, qkey)?);
            Ok(())
        })
    }
}

unsafe extern "C" fn wr_set_sge(qp: *mut ibv_qp_ex, lkey: u32, addr: u64, length: u32) {
    // SAFETY: see the module `abi`.
    unsafe { wr_set_sge_list(qp, 1, &ibv_sge { addr, length, lkey }) }
}

unsafe extern "C" fn wr_set_sge_list(qp: *mut ibv_qp_ex, count: usize, entries: *const ibv_sge) {
    // SAFETY: see the module `abi`.
    unsafe {
        edit(qp, |batch, _, caps| {
            require(count <= caps.max_send_sge as usize, libc::EINVAL)?;
            batch.draft()?.entries = batch.entries.len()..batch.entries.len() + count;
            batch.entries.extend_from_slice(list(entries, count as isize)?);
            Ok(())
        })
    }
}

unsafe extern "C" fn wr_set_inline_data(qp: *mut ibv_qp_ex, addr: *mut c_void, length: usize) {
    // SAFETY: see the module `abi`.
    unsafe { wr_set_inline_data_list(qp, 1, &ibv_data_buf { addr, length }) }
}

unsafe extern "C" fn wr_set_inline_data_list(
    qp: *mut ibv_qp_ex,
    count: usize,
    pieces: *const ibv_data_buf,
) {
    // SAFETY: see the module `abi`.
    unsafe {
        edit(qp, |batch, _, caps| {
            let start = batch.bytes.len();
            for piece in list(pieces, count as isize)? {
                require(
                    piece.length <= caps.max_inline_data as usize - (batch.bytes.len() - start),
                    libc::EINVAL,
                )?;
                batch.bytes.extend_from_slice(list(piece.addr.cast(), piece.length as isize)?);
            }
            batch.draft()?.inline = Some(start..batch.bytes.len());
            Ok(())
        })
    }
}

unsafe extern "C" fn wr_complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: see the module `abi`.
    let qp = unsafe { &*qp.cast::<Qp>() };
    let Qp { verbs, device, index, batch: Some(batch), building, must_signal, .. } = qp else {
        return libc::EINVAL;
    };
    let post = || {
        batch.error.map_or(Ok(()), Err)?;
        let datagram = verbs.qp_base.qp_type == IBV_QPT_UD;
        let sound = |Draft { request, .. }: &Draft| {
            request.recipient.is_some() == datagram && (request.signaled || !must_signal)
        };
        require(batch.drafts.iter().all(sound), libc::EINVAL)?;
        for Draft { request, inline, .. } in &batch.drafts {
            request.remote.map_or(Ok(()), |remote| qp.check(remote.opcode, inline.is_some()))?;
        }
        let garbles = device.settings.adapter.does(Quirk::OneRequestPerBatch);
        let mut nic = device.lock();
        nic.check_room(*index, batch.drafts.len())?;
        for (count, draft) in (1..).zip(&batch.drafts) {
            let payload = draft.inline.clone().map_or(
                Payload::Registered(&batch.entries[draft.entries.clone()]),
                |range| {
                    let mut bytes = nic.inline_buffer();
                    bytes.extend_from_slice(&batch.bytes[range]);
                    Payload::Inline(bytes)
                },
            );
            let garbled = garbles && count < batch.drafts.len();
            nic.enqueue(*index, &Request { garbled, ..draft.request }, payload);
        }
        nic.transmit(*index);
        Ok(())
    };
    let posted = post();
    building.leave();
    status(posted)
}
