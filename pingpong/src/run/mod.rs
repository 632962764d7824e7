//! The engine that runs a pingpong on any transport, and the parts that other runs share.

pub mod meter;
mod pattern;
mod payload;
mod pingpong;
mod receive_ring;
pub mod reliable;
pub mod stream;
mod tally;
mod timer;
mod timestamps;
mod turns;
mod watch;

pub use pattern::{Pattern, verify_length};
pub use payload::{Check, Payload};
pub use pingpong::{Engine, Pace, Unpaced};
pub use receive_ring::ReceiveRing;
pub use timestamps::Gaps;
pub use turns::{Half, Progress, Role};
pub use watch::Watch;

use crate::diagnosis::{Error, Finding, Kind, LegacyLine, Result, Status};
use crate::verbs::{Completion, status_name};

/// A work request's id: the originals' 1 or 2, with an index of the run's choosing above it.
#[derive(Clone, Copy)]
pub struct RequestId(pub u64);

impl RequestId {
    pub fn new(half: Half, index: u32) -> Self {
        Self(u64::from(index) << 32 | half as u64)
    }

    pub fn index(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// What completed. `polled` is the number of completions that came with it, for the error line.
#[inline]
pub fn classify(completion: &Completion, polled: usize) -> Result<(Half, RequestId)> {
    match (completion.status(), completion.id() as u32) {
        (Status::SUCCESS, 1) => Ok((Half::Receive, RequestId(completion.id()))),
        (Status::SUCCESS, 2) => Ok((Half::Send, RequestId(completion.id()))),
        (status, id) => Err(bad_completion(status, id.into(), polled)),
    }
}

#[cold]
fn bad_completion(status: Status, id: u64, polled: usize) -> Error {
    let error = match status {
        Status::SUCCESS => {
            Error::new(Kind::Completion).then(format!("Completion for unknown wr_id {}", id as i32))
        }
        _ => Kind::Completion.because(Finding::FailedCompletion { status }).then(format!(
            "Failed status {} ({}) for wr_id {id}",
            status_name(status),
            status.0
        )),
    };
    error.then(LegacyLine::ParseCompletion(polled))
}
