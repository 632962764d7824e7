//! EFA's SRD, which delivers each message once and in any order.
//!
//! A responder has no sequence numbers here, so it could not tell a duplicate. A QP therefore has
//! one packet in flight at a time.

use super::Nic;
use super::qp::QueuePair;
use rdma_sys::ibv_access_flags as Access;

/// A request that has not begun trades places with one of this many, itself among them.
const SHUFFLED_REQUESTS: usize = 8;

impl QueuePair {
    /// Sets the attributes that a program gives an RC QP, and that EFA's firmware chooses itself.
    pub(super) fn set_srd_attributes(&mut self) {
        let attr = &mut self.attr;
        attr.qp_access_flags = (Access::IBV_ACCESS_REMOTE_WRITE | Access::IBV_ACCESS_REMOTE_READ).0;
        attr.max_rd_atomic = 1;
        attr.max_dest_rd_atomic = 1;
        attr.timeout = 14;
        attr.retry_cnt = 7;
        attr.min_rnr_timer = 12;
        attr.rnr_retry = 7;
    }
}

impl Nic {
    /// Chooses the request that an SRD QP sends next. Returns whether it may send now.
    #[cold]
    pub(super) fn take_srd_turn(&mut self, index: usize) -> bool {
        let sends = &mut self.qps[index].sends;
        if self.links.iter().any(|link| link.carries(sends.epoch)) {
            return false;
        }
        let waiting = sends.queue.len() - sends.cursor;
        let has_begun = sends.offset > 0 || sends.transit.is_some() || sends.timeouts > 0;
        if waiting > 1 && !has_begun && sends.queue[sends.cursor].outcome.is_none() {
            let ahead = self.faults.draw() * waiting.min(SHUFFLED_REQUESTS) as f64;
            sends.queue.swap(sends.cursor, sends.cursor + ahead as usize);
        }
        true
    }
}
