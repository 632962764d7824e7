//! Starting the ranks, coordinating them from the head, and being one.

pub mod channel;
pub mod crew;
pub mod dispatch;
pub mod hostlist;
pub mod launcher;
mod port_watch;
pub mod rank;
mod ssh;
mod worker;
