//! The receives that a program has posted.

use super::events::Events;
use super::memory::Scatter;
use super::region::Domain;
use crate::{Result, require};
use rdma_sys::ibv_event_type::IBV_EVENT_SRQ_LIMIT_REACHED;
use rdma_sys::ibv_sge;
use std::collections::VecDeque;

pub struct Receive {
    pub id: u64,
    pub list: Scatter,
}

/// A QP's own queue, or a shared one.
pub struct ReceiveQueue {
    pub posted: VecDeque<Receive>,
    pub depth: u32,
    /// Entries that have completed, and are not yet free.
    pub unpolled: usize,
    pub max_sges: u32,
    /// Falling below this raises an event, once.
    pub limit: u32,
    subject: usize,
    pub(super) domain: Domain,
}

/// The message that a QP is in the middle of.
pub struct Incoming {
    pub receive: Receive,
    pub length: usize,
}

impl ReceiveQueue {
    pub fn new(subject: usize, domain: Domain, depth: u32, max_sges: u32) -> Self {
        Self { posted: VecDeque::new(), depth, unpolled: 0, max_sges, limit: 0, subject, domain }
    }

    #[inline]
    pub fn post(&mut self, id: u64, list: &[ibv_sge]) -> Result<()> {
        require(list.len() <= self.max_sges as usize, libc::EINVAL)?;
        require(self.posted.len() + self.unpolled < self.depth as usize, libc::ENOMEM)?;
        self.posted.push_back(Receive { id, list: Scatter::new(list) });
        Ok(())
    }

    #[inline]
    pub(super) fn take(&mut self, events: &Events) -> Option<Receive> {
        let receive = self.posted.pop_front()?;
        if self.posted.len() < self.limit as usize {
            self.limit = 0;
            events.raise(self.subject, IBV_EVENT_SRQ_LIMIT_REACHED as u32);
        }
        Some(receive)
    }
}
