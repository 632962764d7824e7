//! The safe layer over libibverbs and librdmacm. Every call into those libraries is made here.
//!
//! `Queues` own their `Regions`, which hold their `Adapter` open.

mod adapter;
mod allocator;
mod attributes;
mod buffer;
pub mod cm;
mod completion;
mod disconnect;
mod domain;
mod efa;
mod extended;
mod gpu_direct;
mod handle;
mod link;
pub mod loans;
mod mlx5;
mod posting;
mod prepared;
mod provider;
mod queue_pair;
mod queues;
pub mod raw;
mod region;
mod regions;
mod requests;
mod rights;
mod slots;
mod xrc;

pub use adapter::{Adapter, Capabilities, Device, DeviceList, PortAttributes, ReadDepth};
pub use attributes::{Destination, Record, Shape, XrcAddress, XrcDomain};
pub use completion::RawCq;
pub use disconnect::{IfStuck, Lost};
pub use extended::unprotected_buffers_available;
pub use gpu_direct::has_dmabuf;
pub use link::{
    Arrival, Completion, Inspect, Operation, Poller, SendRequest, SlotId, Woken, WorkQueues,
};
pub use queues::Queues;
pub use regions::{MAX_REGION_BYTES, Regions};
pub use requests::RECEIVE_BATCH;
pub use rights::Rights;
pub use slots::{RemoteBuffer, Slots, Span};
