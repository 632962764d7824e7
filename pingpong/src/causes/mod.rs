//! Rules over facts: which addresses to use, and what stands in the way. Nothing here has a device,
//! so each rule is tested as a table.

pub mod aftermath;
pub mod checkup;
pub mod counters;
pub mod gid;
#[cfg(test)]
pub mod made_up;
pub mod pairing;
pub mod path;
pub mod probes;
