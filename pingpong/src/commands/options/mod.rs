//! The options of `ibv_pingpong`. One table for each command makes its parser, its help and its
//! part of the manual page. The shells' completions read the help.

mod devices;
mod host_commands;
#[cfg(test)]
mod manual;
mod measuring;
mod mesh;
mod parse;
mod path;
mod perftest;
mod sim;
mod table;

pub use devices::{read_devices, read_gpu, read_last_devices};
pub use host_commands::{DOCTOR, SELFTEST, SERVE};
pub use measuring::parse_measuring;
pub use mesh::{MESH, REPORT, RULES};
pub use parse::{last, list, usage_error, value};
pub use path::read_path;
pub use sim::SIM;
