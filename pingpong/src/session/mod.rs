//! One side of a pingpong from start to end: open, connect, prepare, run, close.

mod cm_connection;
mod connection;
mod local_endpoint;
mod observer;
mod postmortem;
mod prepared;
mod readdress;
mod versions;
pub mod xsrq;

pub use crate::peer::Offer;
pub(crate) use cm_connection::CmConnection;
pub use connection::Connection;
pub use local_endpoint::LocalEndpoint;
pub use observer::Observer;
pub(crate) use postmortem::{explain, with_events};
pub(crate) use prepared::gaps;
pub use prepared::{Outcome, Prepared};
