//! One side of a connection from start to end: open, shake hands, run a pingpong, close.

mod channel;
mod cm_connection;
mod connection;
pub mod handshake;
mod local_endpoint;
mod observer;
mod postmortem;
mod prepared;
mod readdress;
mod versions;
pub mod xsrq;

pub use channel::{Channel, hello};
pub(crate) use cm_connection::CmConnection;
pub use connection::Connection;
pub use local_endpoint::LocalEndpoint;
pub use observer::Observer;
pub(crate) use postmortem::{FailedRun, with_events};
pub(crate) use prepared::gaps;
pub use prepared::{Outcome, Prepared};
