//! One end of a link: queues for a configuration, their addresses, and why either cannot be had.

mod create;
mod port;

pub use create::{
    MAX_REGION_BYTES, add_slots, create_queues, create_regions, expose, pingpong_shape, prefetch,
};
pub use port::{LocalPort, destination};
