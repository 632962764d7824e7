//! One end of a link: its buffers, its queues and their addresses, and why any cannot be had.

mod buffers;
mod port;
mod queues;

pub use buffers::{check_srd_send, create_regions, prefetch, reuse_regions, try_gpu};
pub use port::{LocalPort, check_path_options, check_port};
pub use queues::{create_queues, queue_shape};
