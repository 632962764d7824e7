//! Testing every link of a cluster, and naming the parts that are at fault.
//!
//! `run` is the loop. It has the `ranks` test the rounds of a `schedule`, keeps all `samples`, lets
//! `infer` name the suspects, and has `plan` choose the tests that would settle what is in doubt.
//! docs/mesh-verdict.md explains the model.

pub mod fabric;
pub mod infer;
pub mod inventory;
pub mod made_up;
pub mod measurement;
mod plan;
pub mod proof;
mod rails;
pub mod ranks;
pub mod run;
pub mod samples;
pub mod schedule;
pub mod suspect;
#[cfg(test)]
pub mod tests;
pub mod thresholds;
pub mod topology;
pub mod trials;
