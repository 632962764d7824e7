//! Posting through the `ibv_wr_*` API.

use super::batch::{Batch, PendingRequest};
use super::handle::Handle;
use super::post::{append, recipient, remote_work, request};
use super::qp::Qp;
use super::{list, non_null, status, window};
use crate::fabric::Opcode;
use crate::nic::{Payload, Request, Tag, Work};
use crate::{Result, notice, require};
use pingpong_adapters::Quirk;
use rdma_sys::*;
use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::{ptr, slice};

/// The offset of `wr_atomic_write`, which older headers lack.
pub const ATOMIC_WRITE_ENTRY: usize = offset_of!(ibv_qp_ex, wr_abort) + size_of::<usize>();

pub fn install(verbs: &mut ibv_qp_ex) {
    // The header may declare operations that we do not know, so entries start as refusals.
    let first = offset_of!(ibv_qp_ex, wr_atomic_cmp_swp);
    let count = (size_of::<ibv_qp_ex>() - first) / size_of::<usize>();
    // SAFETY: from `first` on, the struct holds only function pointers that take the QP first.
    let operations =
        unsafe { slice::from_raw_parts_mut(ptr::from_mut(verbs).byte_add(first).cast(), count) };
    operations.fill(wr_refused as *const ());
    if let Some(entry) = operations.get_mut((ATOMIC_WRITE_ENTRY - first) / size_of::<usize>()) {
        *entry = wr_atomic_write as *const ();
    }
    macro_rules! entries {
            ($($name:ident)*) => { $(verbs.$name = Some($name);)* };
        }
    entries!(wr_start wr_abort wr_complete wr_send wr_send_imm wr_rdma_write wr_rdma_write_imm);
    entries!(wr_rdma_read wr_atomic_cmp_swp wr_atomic_fetch_add wr_set_ud_addr);
    entries!(wr_send_inv wr_local_inv wr_bind_mw wr_set_xrc_srqn);
    entries!(wr_set_sge wr_set_sge_list wr_set_inline_data wr_set_inline_data_list);
}

fn post(batch: &Batch, qp: &Qp) -> Result<()> {
    if let Some(errno) = batch.error {
        return Err(errno);
    }
    for pending in &batch.requests {
        qp.check(&pending.request, pending.inline.is_some())?;
    }
    let malforms = qp.device.settings.adapter.does(Quirk::OneRequestPerBatch);
    let mut nic = qp.device.lock();
    nic.check_room(qp.index, batch.requests.len())?;
    for (count, pending) in (1..).zip(&batch.requests) {
        let payload = match pending.inline.clone() {
            Some(range) => Payload::Inline(&batch.bytes[range]),
            None => Payload::Registered(&batch.entries[pending.entries.clone()]),
        };
        let last = count == batch.requests.len();
        nic.enqueue(
            qp.index,
            &Request { malformed: malforms && !last, last, ..pending.request },
            payload,
        );
    }
    nic.transmit(qp.index);
    Ok(())
}

/// The QP through whose table `verbs.h` called us. Nothing else calls the `wr_*` functions.
type ExtendedQp = *mut ibv_qp_ex;

fn owner(qp: ExtendedQp) -> Result<Handle<Qp>> {
    // SAFETY: `verbs.h` called us through this QP.
    unsafe { Handle::find_unlocked(qp) }
}

/// Applies `edit` to a QP's batch, which remembers the first failure for `ibv_wr_complete`.
fn edit(qp: ExtendedQp, edit: impl FnOnce(&mut Batch, Handle<Qp>) -> Result<()>) {
    let Ok(qp) = owner(qp) else { return };
    let Ok(mut batch) = qp.builder.batch() else { return };
    if batch.error.is_none() {
        batch.error = edit(&mut batch, qp).err();
    }
}

extern "C" fn wr_start(qp: ExtendedQp) {
    let Ok(qp) = owner(qp) else { return };
    qp.builder.building.enter();
    let mut batch = qp.builder.batch.borrow_mut();
    batch.requests.clear();
    batch.entries.clear();
    batch.bytes.clear();
    batch.error = None;
}

extern "C" fn wr_abort(qp: ExtendedQp) {
    if let Ok(qp) = owner(qp) {
        qp.builder.building.leave();
    }
}

extern "C" fn wr_complete(qp: ExtendedQp) -> c_int {
    status(|| {
        let qp = owner(qp)?;
        let posted = post(&*qp.builder.batch()?, &qp);
        qp.builder.building.leave();
        posted
    })
}

extern "C" fn wr_refused(qp: ExtendedQp) {
    edit(qp, |_, _| Err(notice::unsupported("an ibv_wr_* operation that the program called")))
}

fn add_request(batch: &mut Batch, qp: Handle<Qp>, work: Work, tag: Tag) -> Result<()> {
    require(batch.requests.len() < qp.caps.max_send_wr as usize, libc::ENOMEM)?;
    // SAFETY: these two fields belong to the thread that is building.
    let (id, flags) = unsafe { ((*qp.public()).wr_id, (*qp.public()).wr_flags) };
    batch.requests.push(PendingRequest {
        request: request(id, flags, work, tag),
        entries: 0..0,
        inline: None,
    });
    Ok(())
}

fn begin(qp: ExtendedQp, work: Work, tag: Tag) {
    edit(qp, |batch, qp| add_request(batch, qp, work, tag))
}

extern "C" fn wr_send(qp: ExtendedQp) {
    begin(qp, Work::Send, Tag::None)
}

extern "C" fn wr_send_imm(qp: ExtendedQp, immediate: u32) {
    begin(qp, Work::Send, Tag::Immediate(immediate))
}

extern "C" fn wr_send_inv(qp: ExtendedQp, key: u32) {
    begin(qp, Work::Send, Tag::Invalidate(key))
}

extern "C" fn wr_rdma_write(qp: ExtendedQp, key: u32, address: u64) {
    begin(qp, remote_work(Opcode::Write, key, address, [0; 2]), Tag::None)
}

extern "C" fn wr_rdma_write_imm(qp: ExtendedQp, key: u32, address: u64, immediate: u32) {
    begin(qp, remote_work(Opcode::Write, key, address, [0; 2]), Tag::Immediate(immediate))
}

extern "C" fn wr_rdma_read(qp: ExtendedQp, key: u32, address: u64) {
    begin(qp, remote_work(Opcode::Read, key, address, [0; 2]), Tag::None)
}

extern "C" fn wr_atomic_cmp_swp(qp: ExtendedQp, key: u32, address: u64, compare: u64, swap: u64) {
    begin(qp, remote_work(Opcode::CompareSwap, key, address, [compare, swap]), Tag::None)
}

extern "C" fn wr_atomic_fetch_add(qp: ExtendedQp, key: u32, address: u64, add: u64) {
    begin(qp, remote_work(Opcode::FetchAdd, key, address, [add, 0]), Tag::None)
}

extern "C" fn wr_atomic_write(qp: ExtendedQp, key: u32, address: u64, word: Option<&[u8; 8]>) {
    edit(qp, |batch, qp| {
        add_request(batch, qp, remote_work(Opcode::AtomicWrite, key, address, [0; 2]), Tag::None)?;
        batch.last_request()?.inline = Some(batch.bytes.len()..batch.bytes.len() + 8);
        batch.bytes.extend(non_null(word)?);
        Ok(())
    })
}

extern "C" fn wr_local_inv(qp: ExtendedQp, key: u32) {
    begin(qp, Work::Invalidate(key), Tag::None)
}

unsafe extern "C" fn wr_bind_mw(
    qp: ExtendedQp,
    mw: *mut ibv_mw,
    key: u32,
    to: *const ibv_mw_bind_info,
) {
    edit(qp, |batch, qp| {
        // SAFETY: the bind info is null or valid.
        let to = non_null(unsafe { to.as_ref() })?;
        let work = window::binding(&qp, mw, ibv_mw_type::IBV_MW_TYPE_2, key, to)?;
        add_request(batch, qp, work, Tag::None)
    })
}

unsafe extern "C" fn wr_set_ud_addr(qp: ExtendedQp, ah: *mut ibv_ah, qp_number: u32, qkey: u32) {
    edit(qp, |batch, _| {
        // SAFETY: the program passes an address handle.
        batch.last_request()?.request.recipient = Some(unsafe { recipient(ah, qp_number, qkey) }?);
        Ok(())
    })
}

extern "C" fn wr_set_xrc_srqn(qp: ExtendedQp, number: u32) {
    edit(qp, |batch, _| {
        batch.last_request()?.request.srq = number;
        Ok(())
    })
}

fn set_entries(batch: &mut Batch, qp: &Qp, entries: &[ibv_sge]) -> Result<()> {
    require(entries.len() <= qp.caps.max_send_sge as usize, libc::EINVAL)?;
    batch.last_request()?.entries = batch.entries.len()..batch.entries.len() + entries.len();
    batch.entries.extend_from_slice(entries);
    Ok(())
}

extern "C" fn wr_set_sge(qp: ExtendedQp, lkey: u32, addr: u64, length: u32) {
    edit(qp, |batch, qp| set_entries(batch, &qp, &[ibv_sge { addr, length, lkey }]))
}

unsafe extern "C" fn wr_set_sge_list(qp: ExtendedQp, count: usize, entries: *const ibv_sge) {
    // SAFETY: the list has `count` entries.
    edit(qp, |batch, qp| set_entries(batch, &qp, unsafe { list(entries, count as isize) }?))
}

unsafe extern "C" fn wr_set_inline_data(qp: ExtendedQp, addr: *mut c_void, length: usize) {
    // SAFETY: the list has one buffer, which the caller has described.
    unsafe { wr_set_inline_data_list(qp, 1, &ibv_data_buf { addr, length }) }
}

unsafe extern "C" fn wr_set_inline_data_list(
    qp: ExtendedQp,
    count: usize,
    pieces: *const ibv_data_buf,
) {
    edit(qp, |batch, qp| {
        let start = batch.bytes.len();
        let limit = start + qp.caps.max_inline_data as usize;
        // SAFETY: the list has `count` buffers, and each is as long as it says.
        unsafe {
            for piece in list(pieces, count as isize)? {
                append(&mut batch.bytes, piece.addr.cast(), piece.length, limit)?;
            }
        }
        batch.last_request()?.inline = Some(start..batch.bytes.len());
        Ok(())
    })
}
