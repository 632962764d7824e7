//! Runs in which the leader sends numbered messages with a window of them in flight, and losses are
//! counted. The numbers travel as immediate data, so payloads stay intact.

mod layout;
mod lists;
mod numbered;
mod sender;
mod sink;

pub use layout::StreamLayout;
pub use numbered::{Numbered, fill_for_reading};
pub use sender::Sender;
pub use sink::Sink;
