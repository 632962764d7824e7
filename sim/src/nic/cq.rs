//! Completion queues.

use super::events::Events;
use crate::port::MAX_CQ_ENTRIES;
use crate::{Result, require, sys};
use rdma_sys::ibv_event_type::IBV_EVENT_CQ_ERR;
use rdma_sys::ibv_wc_status::IBV_WC_SUCCESS;
use std::collections::VecDeque;
use std::sync::Arc;

#[derive(Clone, Copy, Default)]
pub struct Completion {
    pub id: u64,
    pub timestamp: u64,
    pub status: u32,
    pub opcode: u32,
    pub length: u32,
    pub immediate: u32,
    pub flags: u32,
    pub qp_number: u32,
    pub source_qp: u32,
    /// How many entries of the QP's send queue become free when this completion is polled.
    pub frees: u32,
    pub source_lid: u16,
    pub service_level: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Armed {
    No,
    ForSolicited,
    ForAny,
}

pub struct CompletionQueue {
    subject: usize,
    pub entries: VecDeque<Completion>,
    pub capacity: usize,
    pub armed: Armed,
    pub channel: Option<Arc<Events>>,
    /// The valid bits of a timestamp, or 0 if the queue takes no timestamps.
    timestamp_mask: u64,
    overrun: bool,
}

/// Returns a queue's capacity. As in hardware, the ring is a power of two with one entry always
/// empty.
fn round_up(entries: i64) -> Result<usize> {
    require((1..=MAX_CQ_ENTRIES.into()).contains(&entries), libc::EINVAL)?;
    Ok((entries as usize + 1).next_power_of_two() - 1)
}

impl CompletionQueue {
    pub fn new(
        subject: usize,
        entries: i64,
        channel: Option<Arc<Events>>,
        timestamp_mask: u64,
    ) -> Result<Self> {
        let capacity = round_up(entries)?;
        Ok(Self {
            subject,
            entries: VecDeque::new(),
            capacity,
            armed: Armed::No,
            channel,
            timestamp_mask,
            overrun: false,
        })
    }

    pub(super) fn resize(&mut self, entries: i64, coming: usize) -> Result<usize> {
        let capacity = round_up(entries)?;
        require(capacity >= self.entries.len() + coming, libc::EINVAL)?;
        self.capacity = capacity;
        Ok(capacity)
    }

    /// Adds a completion. A full queue drops it, and raises `IBV_EVENT_CQ_ERR` in `events`.
    #[inline(always)]
    pub fn push(&mut self, mut completion: Completion, solicited: bool, events: &Events) {
        if self.entries.len() == self.capacity {
            if !std::mem::replace(&mut self.overrun, true) {
                events.raise(self.subject, IBV_EVENT_CQ_ERR as u32);
            }
            return;
        }
        if self.timestamp_mask != 0 {
            completion.timestamp = sys::now() & self.timestamp_mask;
        }
        self.entries.push_back(completion);
        let urgent = solicited || completion.status != IBV_WC_SUCCESS;
        if self.armed == Armed::ForAny || self.armed == Armed::ForSolicited && urgent {
            self.armed = Armed::No;
            if let Some(channel) = &self.channel {
                channel.raise(self.subject, 0);
            }
        }
    }
}
