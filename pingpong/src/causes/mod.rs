//! Rules over facts: which addresses to use, and what stands in the way. No rule needs a device, so
//! each is tested with a table.

pub mod counters;
pub mod detours;
pub mod evidence;
pub mod flows;
pub mod gid;
pub mod gpus;
pub mod host_checks;
pub mod kinds;
#[cfg(test)]
pub mod made_up;
pub mod mates;
pub mod pairing;
pub mod path;
pub mod paths;
pub mod plain_call;
pub mod probes;
pub mod siblings;
