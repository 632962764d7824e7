//! Tests between real kernels, on the networks that tests/vm/cluster-host describes. Clients run
//! here on host1, and servers on host2.

#[path = "../support/mod.rs"]
mod support;

mod addresses;
mod choosing;
mod doctor;
mod hidden;
mod host_state;
mod hosts;
mod iwarp;
mod meeting;
mod mesh;
mod modes;
mod probing;
