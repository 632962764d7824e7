//! Testing every link of a cluster, and naming the parts that are at fault.
//!
//! The head finds the `rails`, makes a `schedule` and runs a `campaign`, whose rounds `dispatch` hands to
//! the `crew`. Each `rank` examines its own links. `judge` and `blame` are pure.

mod batches;
pub mod blame;
pub mod campaign;
mod channel;
pub mod crew;
pub mod dispatch;
pub mod fabric;
pub mod hostlist;
mod introductions;
pub mod inventory;
pub mod judge;
pub mod launcher;
pub mod link;
pub mod made_up;
mod rails;
pub mod rank;
mod remarks;
pub mod schedule;
mod ssh;
#[cfg(test)]
mod tests;
