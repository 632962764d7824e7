//! The processes of a mesh: how the ranks start, how the head coordinates them, and what each does.

mod admission;
pub mod channel;
pub mod dispatch;
pub mod head;
pub mod hostlist;
mod job;
pub mod launcher;
pub mod monitoring;
mod port_tester;
mod port_watch;
pub mod program;
pub mod rank;
pub mod secret;
pub mod ssh;
pub mod system;
mod worker;
