//! Talking to the other side over TCP: the originals' exchange, and our control channel after it.

pub mod control;
pub mod dest_fields;
mod dial;
pub mod exchange;
pub mod json_lines;
mod listener;
pub mod message;
pub mod record;
mod role;
mod survey;
mod wire;
pub mod xsrq;

pub use crate::verbs::Record;
pub use control::{Control, Peer};
pub use dial::{dial, dial_once};
pub use exchange::Answer;
pub use listener::{Caller, Listener};
pub use message::{Addresses, Counts, Hello, LaneCounts, Measured, Message, Outages, Silence};
pub use role::TcpRole;
pub use wire::{Cut, Deadline, Wire};
