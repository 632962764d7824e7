//! Testing every link of a cluster, and naming the parts that are at fault.
//!
//! The head finds the `rails`, makes a `schedule` and runs a `campaign`, whose rounds `dispatch` hands to
//! the `crew`. Each `rank` examines its own links. `judge` and `blame` are pure.

pub mod hostlist;
pub mod launcher;
