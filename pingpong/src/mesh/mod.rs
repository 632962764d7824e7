//! Testing every link of a cluster, and naming the parts that are at fault.
//!
//! `run` is the main loop. It has the `ranks` test the rounds of a `schedule`, and keeps all
//! `samples`. `infer` then names the suspects, and `plan` chooses retests for whatever is still in
//! doubt. On RoCE each test has one of the `flows`, and the run first has to `explore` the
//! `switches` that those cross. docs/mesh-verdict.md explains the model.

pub mod assessment;
mod cables;
mod explore;
pub mod fabric;
pub mod flows;
pub mod gpu_tests;
pub mod history;
pub mod infer;
pub mod inventory;
pub mod known_cables;
mod left_out;
pub mod load;
pub mod made_up;
pub mod made_up_routed;
pub mod measurement;
pub mod monitor;
mod oddities;
pub mod outages;
mod packing;
mod plan;
mod rails;
pub mod ranks;
pub mod references;
pub mod rejudge;
pub mod run;
pub mod samples;
pub mod schedule;
pub mod suspect;
pub mod switch_trials;
pub mod switches;
pub mod tally;
#[cfg(test)]
pub mod tests;
pub mod thresholds;
pub mod topology;
pub mod topology_file;
pub mod trials;
