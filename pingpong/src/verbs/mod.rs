//! The safe layer over libibverbs. Every call into that library is made here.

mod completion;
mod device;
mod extended;
mod handle;
mod memory;
mod queue_pair;
mod raw;
mod requests;
mod resources;

pub use completion::{Completion, Completions, Status};
pub use device::{
    AsyncEvent, Capabilities, Context, Device, DeviceList, GidEntry, GidType, Port, PortState,
};
pub use extended::unprotected_buffers_available;
pub use memory::{Access, BufferId, RemoteBuffer, Span};
pub use queue_pair::Destination;
pub use raw::{Handles, RawCq, RawRequest, query_port_into};
pub use requests::{Operation, RECEIVE_BATCH, SendRequest};
pub use resources::{Resources, Shape};

use crate::diagnosis::{Verb, VerbError};

type Result<T> = std::result::Result<T, VerbError>;
