//! Tests of `ibv_pingpong mesh` on the software device.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod endings;
mod evidence;
mod faults;
mod files;
mod gpus;
mod launching;
mod loads;
mod machines;
mod monitor;
mod outputs;
mod paths;
mod reports;
mod saved;
mod sending;
mod soak;
mod topology;
