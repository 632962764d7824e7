//! What the driver runs: a protocol as plain state, which acts only through a `WorkQueues`.

use super::{Gaps, Meter};
use crate::diagnosis::{Progress, Result};
use crate::peer::Counts;
use crate::verbs::{Arrival, WorkQueues};
use std::time::{Duration, Instant};

pub trait Workload {
    /// Whether the workload never has a supervisor, so that its loop need not ask for one.
    const LEAN: bool = false;
    /// Whether the workload's messages arrive without a completion.
    const WATCHES: bool = false;

    /// Posts the first requests, just before the run's clock starts.
    fn start(&mut self, _queues: &mut impl WorkQueues) -> Result<()> {
        Ok(())
    }

    /// Handles the completion of a list whose last request had `tag`.
    fn sent(&mut self, queues: &mut impl WorkQueues, qp_number: u32, tag: u32) -> Result<()>;

    fn received(&mut self, queues: &mut impl WorkQueues, arrival: Arrival) -> Result<()>;

    /// Does whatever is due. It is called between any two polls, unless `top_up` has done that.
    fn advance(&mut self, queues: &mut impl WorkQueues) -> Result<()>;

    /// Posts what the latest completions have made room for, without a look at the clock. Returns
    /// whether that was all there was to do, so that `advance` may wait for a few more polls.
    #[inline]
    fn top_up(&mut self, _queues: &mut impl WorkQueues) -> Result<bool> {
        Ok(false)
    }

    /// Returns whether a message has arrived without a completion, and awaits `advance`.
    #[inline]
    fn has_news(&self, _queues: &impl WorkQueues) -> bool {
        false
    }

    /// Returns when `advance` must next run, even if nothing completes.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Returns the run's phase. `peer` has the peer's counts once the peer has finished.
    fn phase(&self, peer: Option<&Counts>) -> Phase;

    /// Returns a counter that grows whenever the run makes progress.
    fn activity(&self) -> u64;

    fn counts(&self) -> Counts;

    /// Returns how many messages the peer must send for this side to finish, if that is fixed.
    fn goal(&self) -> Option<u64> {
        None
    }

    fn progress(&self) -> Progress {
        let Counts { sent, received, .. } = self.counts();
        Progress { sent, received, goal: self.goal() }
    }

    /// Returns the meter. The side that has one decides when the run has gone on long enough.
    fn meter(&mut self) -> Option<&mut Meter> {
        None
    }

    /// Finishes the outstanding messages, and starts no more.
    fn wind_down(&mut self) {}

    /// Returns whether the peer sees no completions, and so must be told that the run is alive.
    fn is_one_sided(&self) -> bool {
        false
    }

    /// Shows a peer that sees no completions, over RDMA, that the run has progressed since the last
    /// call. A peer need not believe what it is merely told.
    fn show_progress(&mut self, _queues: &mut impl WorkQueues) -> Result<()> {
        Ok(())
    }

    /// Returns whether this side is the target of one-sided requests, which give it no completions.
    fn sees_no_completions(&self) -> bool {
        false
    }

    /// Returns whether the peer has a meter too.
    fn runs_both_ways(&self) -> bool {
        false
    }

    /// Returns the gaps between receives, measured by the device's clock.
    fn gaps(&self) -> Option<Gaps> {
        None
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Working,
    /// The work is done. The workload accepts what still arrives for this long, and until the peer
    /// is done too.
    Lingering(Duration),
    /// The work is done, and the workload needs nothing more from the device.
    Over,
}

impl Phase {
    pub(super) fn or_longer(self, other: Self) -> Self {
        match (self, other) {
            (Self::Lingering(own), Self::Lingering(other)) => Self::Lingering(own.max(other)),
            (Self::Working, _) | (_, Self::Over) => self,
            _ => other,
        }
    }
}

/// A side's part in a workload. The leader sends first, and decides when the run is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Follower,
    Leader,
}

impl Role {
    pub fn other(self) -> Self {
        match self {
            Self::Follower => Self::Leader,
            Self::Leader => Self::Follower,
        }
    }
}

/// A role, with the meter that a leader measures by.
pub enum RunAs {
    Leader(Box<Meter>),
    Follower,
}

impl RunAs {
    pub fn role(&self) -> Role {
        match self {
            Self::Leader(_) => Role::Leader,
            Self::Follower => Role::Follower,
        }
    }
}
