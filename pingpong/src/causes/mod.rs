//! Rules over facts: which addresses to use, and what stands in the way. Nothing here has a device,
//! so each rule is tested as a table.

pub mod counters;
pub mod evidence;
pub mod gid;
pub mod host_checks;
#[cfg(test)]
pub mod made_up;
pub mod pairing;
pub mod path;
pub mod probes;
pub mod siblings;
