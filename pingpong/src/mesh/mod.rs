//! Testing every link of a cluster, and naming the parts that are at fault.
//!
//! The head finds the `rails`, makes a `schedule` and runs a `campaign`, whose rounds `dispatch` hands to
//! the `crew`. Each `rank` examines its own links. `judge` and `blame` are pure.

mod batches;
pub mod blame;
pub mod fabric;
mod introductions;
pub mod inventory;
pub mod judge;
pub mod link;
pub mod made_up;
mod rails;
pub mod ranks;
mod remarks;
pub mod run;
pub mod schedule;
#[cfg(test)]
mod tests;
