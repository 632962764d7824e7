//! What the driver runs: a protocol as plain state, which acts only through a `Link`.

use super::{Gaps, Meter};
use crate::diagnosis::{Progress, Result};
use crate::peer::Counts;
use crate::verbs::{Arrival, Link};
use std::time::{Duration, Instant};

pub trait Workload {
    /// It never has a supervisor, so its loop need not ask.
    const PLAIN: bool = false;
    /// Its messages arrive with no completion.
    const WATCHES: bool = false;

    /// Posts what opens the run, just before its clock starts.
    fn start(&mut self, _link: &mut impl Link) -> Result<()> {
        Ok(())
    }

    /// A list has completed, whose last request had `tag`.
    fn sent(&mut self, link: &mut impl Link, qp_number: u32, tag: u32) -> Result<()>;

    fn received(&mut self, link: &mut impl Link, arrival: Arrival) -> Result<()>;

    /// Does whatever is due. It is called between any two polls.
    fn advance(&mut self, link: &mut impl Link) -> Result<()>;

    /// Whether such a message awaits `advance`.
    #[inline]
    fn has_news(&self, _link: &impl Link) -> bool {
        false
    }

    /// When something falls due although nothing has completed.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// `peer` has the peer's counts once that has finished.
    fn phase(&self, peer: Option<&Counts>) -> Phase;

    /// Grows whenever the run gets anywhere.
    fn activity(&self) -> u64;

    fn counts(&self) -> Counts;

    /// How many messages the peer must send for this side to finish, if that is fixed.
    fn goal(&self) -> Option<u64> {
        None
    }

    fn progress(&self) -> Progress {
        let Counts { sent, received, .. } = self.counts();
        Progress { sent, received, goal: self.goal() }
    }

    /// Whoever has the meter decides when the run has gone on long enough.
    fn meter(&mut self) -> Option<&mut Meter> {
        None
    }

    /// Finishes what is under way, and begins no more.
    fn wind_down(&mut self) {}

    /// The peer sees no completions, so it must be told that the run is alive.
    fn is_one_sided(&self) -> bool {
        false
    }

    /// It is that peer.
    fn sees_no_completions(&self) -> bool {
        false
    }

    /// The peer has a meter too.
    fn runs_both_ways(&self) -> bool {
        false
    }

    /// Between its receives, by the device's clock.
    fn gaps(&self) -> Option<Gaps> {
        None
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Working,
    /// Its work is done. It takes what still arrives for this long, and until the peer is done too.
    Lingering(Duration),
    /// Its work is done, and it needs nothing more of the device.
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
