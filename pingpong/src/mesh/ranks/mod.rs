//! Starting the ranks, coordinating them from the head, and being one.

mod channel;
pub mod crew;
pub mod dispatch;
pub mod hostlist;
pub mod launcher;
pub mod rank;
mod ssh;
