//! The commands: arguments in, text and an exit status out.

mod doctor;
pub mod drop_in;
mod figures;
mod files;
mod flags;
#[allow(unsafe_code)]
mod getopt;
mod measure;
pub mod mesh;
mod options;
mod output;
pub mod prometheus;
mod selftest;
mod serve;
mod sim;
mod sim_fault;
mod sim_lists;
pub mod tool;
mod units;
mod wrap;
