//! For callers who hold libibverbs' own pointers, and may change them between calls.

use super::handle::Plain;
use super::requests::{self, ReceiveList, Recipient};
use super::{Queues, Result, extended};
use crate::diagnosis::Verb;
use crate::os;
use rdma_sys::*;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::time::{Duration, Instant};
use std::{ptr, slice};

/// The objects inside a [`Queues`], apart from its QPs. Absent ones are null.
#[derive(Clone, Copy)]
pub struct Handles {
    pub context: *mut ibv_context,
    pub channel: *mut ibv_comp_channel,
    pub pd: *mut ibv_pd,
    pub mr: *mut ibv_mr,
    pub dm: *mut ibv_dm,
    pub cq: *mut ibv_cq,
    pub srq: *mut ibv_srq,
    pub ah: *mut ibv_ah,
    pub buffer: *mut u8,
}

impl Queues {
    pub fn handles(&self) -> Handles {
        let buffer = &self.buffers[0];
        Handles {
            context: self.context.raw.0,
            channel: self.cq.channel.0,
            pd: self.domain.raw(),
            mr: buffer.region.0,
            dm: buffer.on_device.0,
            cq: self.cq.raw.0,
            srq: self.srq.0,
            ah: self.address.0,
            buffer: buffer.host.start,
        }
    }

    pub fn raw_qps(&self) -> impl Iterator<Item = (*mut ibv_qp, *mut ibv_qp_ex)> {
        self.qps.iter().map(|qp| (qp.raw.0, qp.extended))
    }

    /// Takes these objects in place of its own, which it forgets.
    ///
    /// # Safety
    /// Each is live or null, and the buffer came from `malloc` unless it is unchanged. From now
    /// on the resources may only be closed, or connected if the PD and QPs are not null.
    pub unsafe fn adopt(&mut self, handles: Handles, qps: &[*mut ibv_qp]) {
        let buffer = &mut self.buffers[0];
        (buffer.region.0, buffer.on_device.0, buffer.host.start) =
            (handles.mr, handles.dm, handles.buffer);
        (self.cq.raw.0, self.cq.channel.0) = (handles.cq, handles.channel);
        (self.srq.0, self.address.0, self.context.raw.0) =
            (handles.srq, handles.ah, handles.context);
        if self.domain.parent().is_none() {
            self.domain.plain.0 = handles.pd;
        }
        for (qp, &raw) in self.qps.iter_mut().zip(qps) {
            qp.raw.0 = raw;
        }
    }
}

/// A work request with one scatter entry, on queues that the caller holds.
pub struct RawRequest {
    pub id: u64,
    pub sge: ibv_sge,
}

impl RawRequest {
    /// Posts `count` copies to `srq`, or to `qp` if that is null.
    ///
    /// # Safety
    /// The queue is live, and the memory stays so until the receives complete.
    pub unsafe fn receive(self, qp: *mut ibv_qp, srq: *mut ibv_srq, count: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ReceiveList::new(self.id, self.sge).post(qp, srq, count) }
    }

    /// Sends, through `extended` unless that is null. Only UD looks at `address` and `qp_number`.
    ///
    /// # Safety
    /// The QP and address are live, and the memory stays so until the send completes.
    pub unsafe fn send(
        mut self,
        (qp, extended): (*mut ibv_qp, *mut ibv_qp_ex),
        flags: u32,
        (address, qp_number): (*mut ibv_ah, u32),
    ) -> Result<()> {
        let mut request = ibv_send_wr {
            wr_id: self.id,
            num_sge: c_int::from(self.sge.length > 0),
            sg_list: &mut self.sge,
            opcode: ibv_wr_opcode::IBV_WR_SEND,
            send_flags: flags,
            wr: wr_t { ud: Recipient { address, qp_number }.into() },
            ..Plain::zeroed()
        };
        // SAFETY: the caller's promise.
        unsafe { requests::post_sends(qp, extended, &mut request) }
    }
}

/// A completion queue that belongs to someone else.
#[derive(Clone, Copy)]
pub struct RawCq<'owner>(*mut ibv_cq, PhantomData<&'owner ibv_cq>);

impl RawCq<'_> {
    /// # Safety
    /// The CQ outlives the result.
    pub unsafe fn new(raw: *mut ibv_cq) -> Self {
        Self(raw, PhantomData)
    }

    /// What the provider reported at creation or at the last resize.
    pub fn capacity(self) -> c_int {
        // SAFETY: the CQ is live.
        unsafe { (*self.0).cqe }
    }

    pub fn resize(self, entries: c_int) -> Result<()> {
        // SAFETY: the CQ is live.
        Verb::ResizeCq.check(unsafe { ibv_resize_cq(self.0, entries) })
    }

    /// Asks for an event at the next completion.
    pub fn arm(self) -> Result<()> {
        // SAFETY: the CQ is live.
        Verb::ArmCq.check(unsafe { ibv_req_notify_cq(self.0, 0) })
    }

    /// Takes the event that made the channel readable, and asks for the next.
    pub fn rearm(self) -> Result<()> {
        let (mut cq, mut user_data) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the CQ is live. Its channel is checked, and names a live CQ with each event.
        unsafe {
            if (*self.0).channel.is_null() {
                return Err(Verb::GetCqEvent.failed(libc::EINVAL));
            }
            Verb::GetCqEvent.check(ibv_get_cq_event((*self.0).channel, &mut cq, &mut user_data))?;
            ibv_ack_cq_events(cq, 1);
        }
        self.arm()
    }

    /// Waits for completions, asleep if the CQ has a channel. Returns 0 when the time is up.
    ///
    /// # Safety
    /// `into` has room for `room` entries.
    pub unsafe fn wait(
        self,
        into: *mut ibv_wc,
        room: c_int,
        limit: Option<Duration>,
    ) -> Result<c_int> {
        let started = Instant::now();
        // SAFETY: the CQ is live, and so is its channel if it has one.
        let channel = unsafe { (*self.0).channel.as_ref() }.map(|channel| channel.fd);
        if channel.is_some() {
            self.arm()?;
        }
        loop {
            let left = limit.map(|limit| limit.saturating_sub(started.elapsed()));
            // SAFETY: the caller's promise.
            match unsafe { ibv_poll_cq(self.0, room, into) } {
                0 if left != Some(Duration::ZERO) => {}
                count @ 0.. => return Ok(count),
                status => return Err(Verb::PollCq.failed(status)),
            }
            if channel.is_some_and(|channel| os::readable([channel], left) == [true]) {
                self.rearm()?;
            }
        }
    }
}

/// Fills a `struct ibv_port_attr` of the caller's size, which may differ from ours.
///
/// # Safety
/// The context is open, and `attr` has `size` writable bytes.
pub unsafe fn query_port_into(
    context: *mut ibv_context,
    port: u8,
    attr: *mut c_void,
    size: usize,
) -> Result<()> {
    let mut roomy = [0_u64; 32];
    let (room, filled) = (size_of_val(&roomy), roomy.as_mut_ptr());
    // SAFETY: `roomy` is larger than any version of the struct, and the caller vouches for `attr`.
    unsafe {
        Verb::QueryPort.check(match extended::query_port(context, port, filled.cast(), room) {
            libc::EOPNOTSUPP => ibv_query_port(context, port, filled.cast()),
            status => status,
        })?;
        let size = size.min(room);
        slice::from_raw_parts_mut(attr.cast::<u8>(), size)
            .copy_from_slice(slice::from_raw_parts(filled.cast(), size));
    }
    Ok(())
}
