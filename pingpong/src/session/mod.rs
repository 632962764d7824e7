//! One side of a pingpong from start to end.

mod connection;
mod opened;
pub(crate) mod postmortem;

pub use crate::run::{Gaps, Role};
pub use connection::{Connection, Offer};
pub(crate) use opened::pingpong;
pub use opened::{Observer, Opened, Outcome, Pingpong, Unobserved};
