//! Completion queues, basic and extended, and their channels.

use super::Shape;
use super::domain::Domain;
use super::extended;
use super::handle::{Owned, Plain};
use crate::diagnosis::{Error, Finding, Kind, LegacyLine, Status, Verb, VerbResult};
use crate::os;
use rdma_sys::{ibv_create_cq_wc_flags as Fields, *};
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};
use std::{array, ptr};

const BATCH: usize = 32;

#[cold]
pub(super) fn failed_completion(status: Status, id: u64) -> Error {
    // SAFETY: the call returns a static C string for any value.
    let name = unsafe { CStr::from_ptr(ibv_wc_status_str(status.0)) }.to_string_lossy();
    Kind::Completion.because(Finding::FailedCompletion { status }).then(LegacyLine::FailedStatus {
        name: name.into(),
        status: status.0,
        id,
    })
}

#[cold]
pub(super) fn bad_completion(status: Status, id: u32, polled: usize) -> Error {
    let error = match status {
        Status::SUCCESS => {
            Error::new(Kind::Completion).then(format!("Completion for unknown wr_id {}", id as i32))
        }
        _ => failed_completion(status, id.into()),
    };
    error.then(LegacyLine::ParseCompletion(polled))
}

pub(super) struct CompletionQueue {
    pub raw: Owned<ibv_cq>,
    pub channel: Owned<ibv_comp_channel>,
    /// The descriptor that a completion makes readable, if there is a channel.
    pub channel_fd: Option<RawFd>,
    timestamped: bool,
    timestamp_only: bool,
    /// The result of the last poll.
    pub entries: [ibv_wc; BATCH],
    pub timestamps: [u64; BATCH],
    pub polled: usize,
}

impl CompletionQueue {
    /// # Safety
    /// The domain outlasts the result.
    pub unsafe fn create(domain: &Domain, shape: &Shape) -> VerbResult<Self> {
        let Shape { cq_entries: entries, events, timestamps: timestamped, .. } = *shape;
        let context = domain.adapter.raw();
        let mut channel = Owned::NONE;
        let mut channel_fd = None;
        if events {
            // SAFETY: the context is open, and the channel is read only if there is one.
            unsafe {
                channel = Owned::create(Verb::CreateChannel, || ibv_create_comp_channel(context))?;
                channel_fd = Some((*channel.raw()).fd);
            }
        }
        let entries = c_int::try_from(entries).map_err(|_| Verb::CreateCq.failed(libc::EINVAL))?;
        let parent_domain = domain.parent.raw();
        let cqe = entries as u32;
        let mut attr =
            ibv_cq_init_attr_ex { cqe, channel: channel.raw(), parent_domain, ..Plain::zeroed() };
        if !parent_domain.is_null() {
            attr.comp_mask = ibv_cq_init_attr_mask::IBV_CQ_INIT_ATTR_MASK_PD.0;
        }
        let mut attempt = |fields: Fields| {
            attr.wc_flags = if timestamped { fields.0.into() } else { 0 };
            // SAFETY: the context, channel and domain are live. An extended CQ starts with a CQ.
            unsafe {
                Owned::create(Verb::CreateCq, || {
                    if timestamped || !parent_domain.is_null() {
                        extended::create_cq_ex(context, &mut attr).cast()
                    } else {
                        ibv_create_cq(context, entries, ptr::null_mut(), channel.raw(), 0)
                    }
                })
            }
        };
        let time = Fields::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
        let more = Fields::IBV_WC_EX_WITH_BYTE_LEN
            | Fields::IBV_WC_EX_WITH_IMM
            | Fields::IBV_WC_EX_WITH_QP_NUM;
        let (raw, timestamp_only) = match attempt(time | more) {
            // The original asks only for the timestamp, and a pingpong on one QP needs no more.
            Err(_) if timestamped && shape.qps == 1 && !shape.immediates => (attempt(time)?, true),
            created => (created?, false),
        };
        Ok(Self {
            raw,
            channel,
            channel_fd,
            timestamped,
            timestamp_only,
            entries: array::from_fn(|_| Plain::zeroed()),
            timestamps: [0; BATCH],
            polled: 0,
        })
    }

    /// Sets the QP number and the length that entries have if the device does not report them.
    pub fn assume(&mut self, qp_number: u32, length: u32) {
        for entry in &mut self.entries {
            entry.qp_num = qp_number;
            entry.byte_len = length;
        }
    }

    #[inline]
    pub fn poll(&mut self) -> VerbResult<usize> {
        if self.timestamped {
            return self.poll_extended();
        }
        // SAFETY: the CQ is live, and `entries` has room for BATCH.
        let count =
            unsafe { ibv_poll_cq(self.raw.raw(), BATCH as c_int, self.entries.as_mut_ptr()) };
        self.polled = usize::try_from(count).map_err(|_| Verb::PollCq.failed(count))?;
        Ok(self.polled)
    }

    #[inline(never)]
    fn poll_extended(&mut self) -> VerbResult<usize> {
        let cq = self.raw.raw().cast::<ibv_cq_ex>();
        self.polled = 0;
        // SAFETY: the CQ was created extended, with each field that is read here.
        let status = unsafe {
            let mut status = ibv_start_poll(cq, &mut ibv_poll_cq_attr { comp_mask: 0 });
            while status == 0 {
                let entry = &mut self.entries[self.polled];
                entry.wr_id = (*cq).wr_id;
                entry.status = (*cq).status;
                if entry.status == Status::SUCCESS.0 {
                    self.timestamps[self.polled] = ibv_wc_read_completion_ts(cq);
                }
                if entry.status == Status::SUCCESS.0 && !self.timestamp_only {
                    entry.qp_num = ibv_wc_read_qp_num(cq);
                    entry.byte_len = ibv_wc_read_byte_len(cq);
                    entry.wc_flags = ibv_wc_read_wc_flags(cq);
                    entry.imm_data_invalidated_rkey_union.imm_data = ibv_wc_read_imm_data(cq);
                }
                self.polled += 1;
                status = if self.polled < BATCH { ibv_next_poll(cq) } else { libc::ENOENT };
            }
            if self.polled > 0 {
                ibv_end_poll(cq);
            }
            status
        };
        if status == libc::ENOENT { Ok(self.polled) } else { Err(Verb::PollCq.failed(status)) }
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

    /// Returns the size that the provider reported at creation or at the last resize.
    pub fn capacity(self) -> c_int {
        // SAFETY: the CQ is live.
        unsafe { (*self.0).cqe }
    }

    pub fn resize(self, entries: c_int) -> VerbResult<()> {
        // SAFETY: the CQ is live.
        Verb::ResizeCq.check(unsafe { ibv_resize_cq(self.0, entries) })
    }

    /// Asks for an event at the next completion.
    pub fn arm(self) -> VerbResult<()> {
        // SAFETY: the CQ is live.
        Verb::ArmCq.check(unsafe { ibv_req_notify_cq(self.0, 0) })
    }

    /// Takes the event that made the channel readable, and asks for the next.
    pub fn rearm(self) -> VerbResult<()> {
        let mut cq = ptr::null_mut();
        let mut user_data = ptr::null_mut();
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
    ) -> VerbResult<c_int> {
        // SAFETY: the CQ is live, and so is its channel if it has one.
        let channel = unsafe { (*self.0).channel.as_ref() }.map(|channel| channel.fd);
        if channel.is_some() {
            self.arm()?;
        }
        // A completion that is already there costs no reading of the clock.
        let mut started = None;
        let mut left = limit;
        loop {
            // SAFETY: the CQ is live, and `into` has that room.
            match unsafe { ibv_poll_cq(self.0, room, into) } {
                0 if left != Some(Duration::ZERO) => {}
                count @ 0.. => return Ok(count),
                status => return Err(Verb::PollCq.failed(status)),
            }
            let now = Instant::now();
            left = limit.map(|limit| limit.saturating_sub(now - *started.get_or_insert(now)));
            if channel.is_some_and(|channel| os::readable([channel], left) == [true]) {
                self.rearm()?;
            }
        }
    }
}
