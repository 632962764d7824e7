//! The safe layer over libibverbs. Every call into that library is made here.
//!
//! `Queues` own their `Regions`, which hold their `Adapter` open.

mod adapter;
mod completion;
mod extended;
mod handle;
pub mod loans;
mod memory;
mod queue_pair;
mod queues;
pub mod raw;
mod regions;
mod requests;
mod slots;

pub use adapter::{Adapter, Capabilities, Device, DeviceList, Port};
pub use completion::{Arrival, Completion, RawCq};
pub use extended::unprotected_buffers_available;
pub use queue_pair::{Destination, Shape};
pub use queues::Queues;
pub use regions::Regions;
pub use requests::{Operation, RECEIVE_BATCH, SendRequest};
pub use slots::{RemoteBuffer, Slots, Span};
