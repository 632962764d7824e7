//! The core of the pingpong commands and of libpingpong. docs/architecture.md is the map.
//!
//! The stable interfaces are the commands and the C library. What is hidden from these docs is
//! shared between this workspace's crates and may change at any time.

#![deny(unsafe_code)]

mod commands;
#[doc(hidden)]
pub mod diagnosis;
#[doc(hidden)]
pub mod endpoint;
#[doc(hidden)]
pub mod host;
mod measure;
#[allow(unsafe_code)]
mod os;
#[doc(hidden)]
pub mod peer;
mod run;
#[doc(hidden)]
pub mod session;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod verbs;

#[doc(hidden)]
pub use commands::drop_in::drop_in;
#[doc(hidden)]
pub use commands::tool::ibv_pingpong;
#[doc(hidden)]
pub use settings::Transport;
