//! Taking QPs that have sent nothing back to INIT, to connect them again.

use super::Queues;
use super::queue_pair::QueuePair;
use crate::diagnosis::{Status, VerbResult};
use std::mem;
use std::time::{Duration, Instant};

const FLUSH_LIMIT: Duration = Duration::from_millis(100);

/// What to do about a QP that cannot be reset, as on irdma.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfStuck {
    Fail,
    /// Creates a new QP. The peer must then be told its number.
    Replace,
}

/// What a disconnect has discarded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lost {
    Nothing,
    Receives,
    /// A message had arrived, and the peer believes that it was delivered.
    Message,
}

impl Queues {
    /// Takes the connected QPs back to INIT. `receives` is the number of receives that are posted.
    pub fn disconnect(&mut self, receives: u32, if_stuck: IfStuck) -> VerbResult<Lost> {
        let connected: Vec<_> =
            (0..self.qps.len()).filter(|&index| self.qps[index].remote.is_some()).collect();
        if connected.is_empty() {
            return Ok(Lost::Nothing);
        }
        // qedr resets only a QP that is in error, and leaves its entries in the CQ.
        for &index in &connected {
            self.qps[index].enter_error()?;
        }
        let flushes = self.srqs.is_empty();
        let delivered = self.drain(if flushes { receives } else { 0 })?;
        for index in connected {
            match self.qps[index].reset(&self.shape) {
                Err(_) if if_stuck == IfStuck::Replace => self.replace(index)?,
                reset => reset?,
            }
        }
        if flushes {
            assert!(self.qps.len() == 1, "another QP may still have receives");
            self.cq.assume(self.qps[0].number, self.regions.all[0].slots.length);
            for region in &mut self.regions.all {
                region.loans.give_all_back();
            }
        }
        Ok(match (delivered, flushes) {
            (true, _) => Lost::Message,
            (false, true) => Lost::Receives,
            (false, false) => Lost::Nothing,
        })
    }

    /// Empties the CQ, in which `due` entries will appear. Returns whether one was a success.
    fn drain(&mut self, mut due: u32) -> VerbResult<bool> {
        let started = Instant::now();
        let mut succeeded = false;
        while self.cq.poll()? > 0 || due > 0 && started.elapsed() < FLUSH_LIMIT {
            let polled = &self.cq.entries[..self.cq.polled];
            succeeded |= polled.iter().any(|entry| Status(entry.status) == Status::SUCCESS);
            due = due.saturating_sub(polled.len() as u32);
        }
        Ok(succeeded)
    }

    fn replace(&mut self, index: usize) -> VerbResult<()> {
        let cq = self.cq.raw.raw();
        let srq = self.qps[index].srq;
        // SAFETY: the PD, the CQ and the SRQ are ours, and are dropped after the QPs.
        let mut new = unsafe { QueuePair::create(&self.shape, &self.regions.domain, cq, srq) }?;
        new.posting.one_at_a_time = self.qps[index].posting.one_at_a_time;
        self.replaced.push(mem::replace(&mut self.qps[index], new));
        Ok(())
    }
}
