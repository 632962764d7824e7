//! The safe layer over libibverbs. Every call into that library is made here.

use crate::diagnosis::VerbError;

mod completion;
mod device;
mod extended;
mod handle;
mod memory;
mod queue_pair;
mod raw;
mod requests;
mod resources;
mod slots;

pub use completion::{Arrival, Completion, Completions};
pub use device::{Capabilities, Context, Device, DeviceList, Port};
pub use extended::unprotected_buffers_available;
pub use memory::{Access, BufferId, RemoteBuffer, Span};
pub use queue_pair::Destination;
pub use raw::{Handles, RawCq, RawRequest, query_port_into};
pub use requests::{Operation, RECEIVE_BATCH, SendRequest};
pub use resources::{Resources, Shape};
pub use slots::{MAX_SLOT_MEMORY, Slots};

type Result<T> = std::result::Result<T, VerbError>;
