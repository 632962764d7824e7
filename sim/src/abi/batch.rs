//! The requests that a program has built through the `ibv_wr_*` API and has not yet posted.

use super::ThreadLock;
use crate::nic::Request;
use crate::{Result, require};
use rdma_sys::ibv_sge;
use std::cell::{RefCell, RefMut};
use std::ops::Range;

/// A QP's batch. It belongs to one thread from `ibv_wr_start` until `ibv_wr_complete` or
/// `ibv_wr_abort`.
#[derive(Default)]
pub struct Builder {
    pub building: ThreadLock,
    pub batch: RefCell<Batch>,
}

/// A list of requests that is posted completely or not at all.
#[derive(Default)]
pub struct Batch {
    pub requests: Vec<PendingRequest>,
    /// The scatter entries of all the requests, end to end.
    pub entries: Vec<ibv_sge>,
    /// The inline data of all the requests, end to end.
    pub bytes: Vec<u8>,
    pub error: Option<i32>,
}

pub struct PendingRequest {
    pub request: Request,
    pub entries: Range<usize>,
    pub inline: Option<Range<usize>>,
}

impl Builder {
    pub fn batch(&self) -> Result<RefMut<'_, Batch>> {
        require(self.building.is_mine(), libc::EINVAL)?;
        Ok(self.batch.borrow_mut())
    }
}

impl Batch {
    pub fn last_request(&mut self) -> Result<&mut PendingRequest> {
        self.requests.last_mut().ok_or(libc::EINVAL)
    }
}
