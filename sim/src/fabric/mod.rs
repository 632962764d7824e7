//! The wire between processes: files in /dev/shm that only their user can open.
//!
//! Each open device is a [`Node`], and two nodes that talk share a [`Link`] for all their QPs.
//! Nothing shared is ever locked or has two writers at once, so a dead process blocks no other.
//! Numbers in shared memory are little-endian, so that an emulated program can talk to a native
//! one.

mod counters;
pub mod folder;
#[allow(unsafe_code)]
mod lane;
#[allow(unsafe_code)]
mod link;
mod node;
mod target;

pub use counters::{Counter, Counters, read_counters};
pub use lane::{Extent, FRAGMENT_BYTES, Header, PacketStatus, SLOT_PAYLOAD};
pub use link::{Link, SentPacket};
pub use node::{Node, NodeId, Urgency};
pub use target::{Opcode, TARGET_BYTES, Target};
