//! Starting the ranks, coordinating them from the head, and being one.

mod admission;
pub mod channel;
pub mod dispatch;
pub mod head;
pub mod hostlist;
pub mod launcher;
mod port_watch;
pub mod rank;
pub mod secret;
mod ssh;
mod worker;
