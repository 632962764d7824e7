//! One side of a pingpong from start to end: open, connect, prepare, run, close.

mod connection;
mod managed;
mod observer;
mod opened;
mod postmortem;
mod prepared;
mod readdress;
mod versions;
pub mod xsrq;

pub use crate::peer::Offer;
pub use connection::Connection;
pub(crate) use managed::Managed;
pub use observer::Observer;
pub use opened::Opened;
pub(crate) use postmortem::{explain, with_events};
pub(crate) use prepared::gaps;
pub use prepared::{Outcome, Prepared};
