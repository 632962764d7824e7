//! The receives that a program has posted.

use super::events::Events;
use super::memory::ScatterList;
use super::region::Domain;
use crate::{Result, require};
use rdma_sys::ibv_event_type::IBV_EVENT_SRQ_LIMIT_REACHED;
use rdma_sys::ibv_sge;
use std::collections::VecDeque;

pub struct Receive {
    pub id: u64,
    pub list: ScatterList,
}

/// A QP's own receive queue, or an SRQ.
pub struct ReceiveQueue {
    pub posted: VecDeque<Receive>,
    pub depth: u32,
    /// How many entries have completed but are not yet free.
    pub unpolled: usize,
    pub max_sges: u32,
    /// The SRQ limit. When fewer receives than this remain, an event is raised once.
    pub limit: u32,
    subject: usize,
    pub(super) domain: Domain,
}

/// A message of which a QP has received only a part.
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
        self.posted.push_back(Receive { id, list: ScatterList::new(list) });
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
