//! The safe layer over libibverbs. Every call into that library is made here.

use crate::diagnosis::VerbError;

mod adapter;
mod completion;
mod extended;
mod handle;
mod memory;
mod queue_pair;
mod queues;
mod raw;
mod requests;
mod slots;

pub use adapter::{Adapter, Capabilities, Device, DeviceList, Port};
pub use completion::{Arrival, Completion, Completions};
pub use extended::unprotected_buffers_available;
pub use memory::{Access, RegionId, RemoteBuffer, Span};
pub use queue_pair::Destination;
pub use queues::{Queues, Shape};
pub use raw::{Handles, RawCq, RawRequest, query_port_into};
pub use requests::{Operation, RECEIVE_BATCH, SendRequest};
pub use slots::{MAX_SLOT_MEMORY, Slots};

type Result<T> = std::result::Result<T, VerbError>;
