//! Measuring a link.
//!
//! 1. `client` and `server` shake hands. With a plain peer, `plain` runs the originals' pingpong.
//! 2. `path` chooses the two ports, and the client sends its `TestSpec`.
//! 3. `sweep` has the client prove its address, and then runs one `trial` for each size.
//! 4. `runner` connects and drives each trial, and `recorder` makes a `Row` of it.
//!
//! The mesh's `link_test` takes the same `path` and `runner`, with several specs on one path.

mod address_proof;
mod budget;
mod client;
mod flow;
mod interval_row;
mod limits;
mod link_result;
mod link_spec;
mod link_test;
mod path;
mod paths;
mod plain;
mod ports;
mod recorder;
mod row;
mod runner;
mod server;
mod setup;
mod sizing;
mod spec;
mod sweep;
mod threads;
mod traffic;
mod trial;
mod validate;

pub use budget::MemoryBudget;
pub use client::{Request, measure};
pub use interval_row::IntervalRow;
pub use limits::Limits;
pub use link_result::{Effort, LinkResult, Obstacle};
pub use link_spec::{LinkTestSpec, LinkWork, Services, StreamKind};
pub use link_test::{LinkEnd, LinkHooks, test_link};
pub use path::ServerPort;
pub use ports::LocalPorts;
pub use recorder::{Measurement, Report};
pub use row::{QpRow, Row};
pub use runner::KeptBuffers;
pub use server::{follow, follow_any, listen};
pub use setup::Setup;
pub use sizing::{qps_to_fill, threads_to_verify};
pub use spec::{TestSpec, sizes_of};
