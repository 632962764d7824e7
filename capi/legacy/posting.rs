//! Work requests on a context's buffer, and waiting for them.

use super::{FullContext, full_context};
use crate::boundary::{
    borrow, guard, guard_and_report, present, print_to_stderr, remember_refusal, within,
};
use crate::common::{PINGPONG_RECV_WRID, PINGPONG_SEND_WRID};
use crate::fields::{Context, get};
use pingpong_core::diagnosis::{Finding, Kind, Result, VerbResult};
use pingpong_core::settings::Op;
use pingpong_core::stall_limit::StallLimit;
use pingpong_core::verbs::raw::{self, SendWr};
use pingpong_core::verbs::{Operation, RawCq, Slots};
use rdma_sys::{ibv_send_flags, ibv_sge, ibv_wc, ibv_wc_opcode};
use std::ffi::c_int;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{mem, ptr};

/// A request of the harness's own, and its part of the buffer.
pub struct Piece {
    pub wr_id: u64,
    pub offset: usize,
    pub length: usize,
}

/// The memory from `ctx->buf` to the end of its allocation or region.
struct Buffer {
    start: u64,
    bytes: i64,
    key: u32,
}

impl Buffer {
    #[inline(always)]
    fn part(&self, offset: u64, name: &str, length: i64, extra: u32) -> Result<ibv_sge> {
        let offset = within::<u64>("offset", offset.try_into().unwrap_or(i64::MAX), 0, self.bytes)?;
        let most = (self.bytes - offset as i64).min(c_int::MAX.into()) - i64::from(extra);
        let length = within::<u32>(name, length, 0, most)? + extra;
        Ok(ibv_sge { addr: self.start.wrapping_add(offset), length, lkey: self.key })
    }
}

// Each of these methods needs the fields to hold live objects or null, as the originals do.
impl<C: Context> FullContext<C> {
    #[inline(always)]
    unsafe fn buffer(&self) -> Result<Buffer> {
        let fields = self.public.fields();
        // SAFETY: the region is read only during this call.
        let region = unsafe { borrow(fields.mr.get(), "ctx->mr") }?;
        let start = if get(fields.extras.dm).is_null() { fields.buf.get() as usize } else { 0 };
        let room_in = |base: usize, length: usize| length.checked_sub(start.checked_sub(base)?);
        let mut room = room_in(region.addr as usize, region.length);
        // A region at address 0, as for device memory or implicit ODP, does not give the buffer's
        // size.
        if region.addr.is_null() {
            let allocated = Slots::first(&self.settings).length as usize;
            room = room_in(self.created.buffer as usize, allocated).or(room);
        }
        // Any other memory is the harness's responsibility, because inline data needs no region.
        let bytes = room.and_then(|room| room.try_into().ok()).unwrap_or(i64::MAX);
        Ok(Buffer { start: start as u64, bytes, key: region.lkey })
    }

    /// Returns an SGE for `ctx->size` plus `extra` bytes, which starts `skip` bytes into the
    /// buffer.
    #[inline(always)]
    unsafe fn message(&self, skip: u32, extra: u32) -> Result<ibv_sge> {
        // SAFETY: `ctx->mr` is live or null.
        let buffer = unsafe { self.buffer() }?;
        let size = self.public.fields().size.get();
        buffer.part(skip.into(), "ctx->size", size.into(), extra).inspect_err(print_to_stderr)
    }

    #[inline(always)]
    unsafe fn piece(&self, piece: &Piece) -> Result<ibv_sge> {
        // SAFETY: `ctx->mr` is live or null.
        let buffer = unsafe { self.buffer() }?;
        let length = piece.length.try_into().unwrap_or(i64::MAX);
        buffer.part(piece.offset as u64, "length", length, 0).inspect_err(print_to_stderr)
    }

    #[inline(always)]
    unsafe fn receive(&self, id: u64, sge: ibv_sge, count: u32) -> Result<VerbResult<()>> {
        let fields = self.public.fields();
        let queue = match fields.extras.srq {
            Some(srq) => (ptr::null_mut(), present(srq.get(), "ctx->srq")?),
            None => (present(fields.qps()[0].get(), "ctx->qp")?, ptr::null_mut()),
        };
        // SAFETY: the queue is not null, and the buffer is the harness's to keep alive.
        Ok(unsafe { raw::post_receives(queue, id, sge, count) })
    }

    #[inline(always)]
    unsafe fn receive_messages(&self, count: u32) -> Result<VerbResult<()>> {
        // SAFETY: the caller vouches for the fields.
        unsafe {
            let sge = self.message(0, self.settings.caps().header_bytes)?;
            self.receive(PINGPONG_RECV_WRID as u64, sge, count)
        }
    }

    #[inline(always)]
    unsafe fn send(&self, index: c_int, op: Op, request: SendWr) -> Result<VerbResult<()>> {
        let fields = self.public.fields();
        let index: usize = within("qp_index", index, 0, fields.qps().len() as i64 - 1)?;
        // An extended QP has only the calls that it was created with.
        let extended = if self.rights.allow(op) { get(fields.extras.qpx) } else { ptr::null_mut() };
        let qp = (present(fields.qps()[index].get(), "ctx->qp")?, extended);
        // SAFETY: the QP is not null, and what the request names is the harness's to keep alive.
        let posted = unsafe { raw::post_sends(qp, &mut [request]) };
        // Some harnesses ignore this failure, and wait for ever for what they did not send.
        let full = posted.is_err_and(|error| error.errno.abs() == libc::ENOMEM);
        if full && self.should_report_depth.swap(false, Ordering::Relaxed) {
            print_to_stderr(&Kind::Device.because(Finding::SendQueueFull));
        }
        Ok(posted)
    }
}

/// Returns 0, or the device's errno, or `EINVAL` if the request did not get that far.
fn errno_of(post: impl FnOnce() -> Result<VerbResult<()>>) -> c_int {
    match guard(post) {
        Ok(Ok(())) => 0,
        Ok(Err(refusal)) => {
            remember_refusal(refusal);
            refusal.errno
        }
        Err(_) => libc::EINVAL,
    }
}

pub unsafe fn post_receives<C: Context>(context: *mut C, count: c_int) -> c_int {
    // SAFETY: the queue and the buffer are the harness's to keep alive.
    let post =
        || unsafe { full_context(context)?.receive_messages(within("n", count, 0, c_int::MAX)?) };
    match guard(post) {
        Ok(Ok(())) => count,
        Ok(Err(refusal)) => {
            remember_refusal(refusal);
            refusal.index as c_int
        }
        Err(_) => 0,
    }
}

pub unsafe fn post_send<C: Context>(context: *mut C, index: c_int, remote_qp: u32) -> c_int {
    // SAFETY: the QP, the address handle and the buffer are the harness's to keep alive.
    errno_of(|| unsafe {
        let full_context = full_context(context)?;
        let fields = full_context.public.fields();
        let address = match fields.extras.ah {
            Some(ah) => present(ah.get(), "ctx->ah")?,
            None => ptr::null_mut(),
        };
        let sge = full_context.message(full_context.settings.caps().header_bytes, 0)?;
        let flags = fields.send_flags.get() as u32;
        let mut send = SendWr::default();
        send.set(PINGPONG_SEND_WRID as u64, sge, flags, (address, remote_qp));
        full_context.send(index, Op::Send, send)
    })
}

pub unsafe fn receive_piece<C: Context>(context: *mut C, piece: Piece) -> c_int {
    // SAFETY: the queue and the buffer are the harness's to keep alive.
    errno_of(|| unsafe {
        let full_context = full_context(context)?;
        full_context.receive(piece.wr_id, full_context.piece(&piece)?, 1)
    })
}

/// Posts a request on a connected transport's first QP.
pub unsafe fn send_piece<C: Context>(context: *mut C, piece: Piece, operation: Operation) -> c_int {
    // SAFETY: the QP and the buffer are the harness's to keep alive.
    errno_of(|| unsafe {
        let full_context = full_context(context)?;
        let op = operation.op();
        let fields = full_context.public.fields();
        let sge = full_context.piece(&piece)?;
        let mut flags = fields.send_flags.get() as u32;
        // The inline flag is known to be valid only for messages of up to `ctx->size` bytes.
        if op == Op::Read || i64::from(sge.length) > fields.size.get().into() {
            flags &= !ibv_send_flags::IBV_SEND_INLINE.0;
        }
        let mut send = SendWr::default();
        send.set(piece.wr_id, sge, flags, (ptr::null_mut(), 0)).set_operation(operation, None);
        full_context.send(0, op, send)
    })
}

/// Waits for `count` completions. `into` is null, or has room for that many.
pub unsafe fn wait_completions<C: Context>(
    context: *mut C,
    count: c_int,
    into: *mut ibv_wc,
) -> c_int {
    const BATCH: usize = 16;
    // SAFETY: the harness keeps the fields alive, and zeros are a valid entry.
    let waited = guard_and_report(C::TRANSPORT.dialect(), || unsafe {
        let full_context = full_context(context)?;
        let count = within::<usize>("count", count, 0, c_int::MAX)?;
        let cq =
            RawCq::new(present(full_context.public.fields().cq(&full_context.created), "ctx->cq")?);
        let mut taken = 0;
        let mut entries: [ibv_wc; BATCH] = mem::zeroed();
        while taken < count {
            let room = BATCH.min(count - taken) as c_int;
            let mut polled = cq.wait(entries.as_mut_ptr(), room, Some(Duration::ZERO))?;
            if polled == 0 {
                // Reading the environment takes longer than a poll, so only a wait does it.
                let limit = StallLimit::from_environment()?;
                polled = cq.wait(entries.as_mut_ptr(), room, limit.time)?;
                if polled == 0 {
                    return Err(limit.error());
                }
            }
            let polled = &entries[..polled as usize];
            if !into.is_null() {
                into.add(taken).copy_from(polled.as_ptr(), polled.len());
            }
            for entry in polled {
                raw::check_completion(entry)?;
            }
            let is_message = |entry: &&ibv_wc| {
                entry.opcode & ibv_wc_opcode::IBV_WC_RECV != 0
                    && entry.wr_id == PINGPONG_RECV_WRID as u64
            };
            let used = polled.iter().filter(is_message).count() as u32;
            if used > 0 {
                full_context.receive_messages(used)??;
            }
            taken += polled.len();
        }
        Ok(())
    });
    waited.is_none().into()
}
