//! The memory that a server's clients share.

use crate::diagnosis::{Finding, Kind, Result, over_limit};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct MemoryBudget {
    limit: u64,
    taken: AtomicU64,
}

/// A part of the budget, which is given back when this is dropped.
pub struct Reservation<'budget> {
    budget: &'budget MemoryBudget,
    bytes: u64,
}

impl MemoryBudget {
    pub fn new(limit: u64) -> Self {
        Self { limit, taken: AtomicU64::new(0) }
    }

    pub fn reserve(&self, bytes: u64) -> Result<Reservation<'_>> {
        over_limit("the bytes of the server's --max-memory for this test", bytes, self.limit)?;
        let add = |taken: u64| (bytes <= self.limit - taken).then(|| taken + bytes);
        match self.taken.fetch_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(Reservation { budget: self, bytes }),
            Err(taken) => Err(Kind::Busy
                .because(Finding::MemoryInUse { needed: bytes, free: self.limit - taken })),
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.budget.taken.fetch_sub(self.bytes, Relaxed);
    }
}
