//! The core of the pingpong commands and of libpingpong. docs/architecture.md is the map.
//!
//! The stable interfaces are the commands and the C library. All that is public here is only
//! shared between this workspace's crates and may change at any time.

#![doc(hidden)]
#![deny(unsafe_code)]

pub mod causes;
pub mod commands;
pub mod diagnosis;
pub mod endpoint;
pub mod facts;
#[allow(unsafe_code)]
pub mod gpu;
pub mod host;
mod locked_memory;
pub mod measure;
pub mod mesh;
#[allow(unsafe_code)]
mod os;
pub mod peer;
pub mod probe;
mod rdma_cgroup;
pub mod run;
pub mod session;
pub mod settings;
pub mod stall_limit;
#[allow(unsafe_code)]
pub mod verbs;

pub use commands::drop_in::drop_in;
pub use commands::tool::ibv_pingpong;
pub use settings::Transport;
