//! Runs in which the client sends numbered messages with a window of them in flight, and a loss
//! is something to count. The numbers travel as immediate data, so payloads stay whole.

mod layout;
mod numbered;
mod sender;
mod sink;

pub use layout::StreamLayout;
pub use numbered::{Numbered, fill_for_reading};
pub use sender::Sender;
pub use sink::Sink;
