//! Talking to the other side over TCP: the originals' exchange, and our control channel after it.

pub mod control;
pub mod dest_fields;
mod dial;
pub mod exchange;
mod listener;
pub mod message;
pub mod record;
mod survey;
mod wire;
pub mod xsrq;

pub use crate::verbs::Record;
pub use control::{Control, Peer};
pub use dial::{dial, dial_once};
pub use exchange::Answer;
pub use listener::{Caller, Listener};
pub use message::{Addresses, Counts, Hello, Measured, Message, Offer, Outages, Share, Silence};
pub use wire::{Cut, Deadline, Wire};
