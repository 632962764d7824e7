//! One end of a link: queues for a configuration, their addresses, and why either cannot be had.

mod create;
mod port;

pub use create::{
    check_port, create_open_regions, create_queues, create_regions, pingpong_shape, prefetch,
    shape_for,
};
pub use port::LocalPort;
