//! The tests that run alike on every device: Soft-RoCE, sim0, or the one in `make test DEVICE=`.

#[path = "../support/mod.rs"]
mod support;

mod asking;
mod c_library;
mod c_measuring;
mod chaos;
mod compliance;
mod core;
mod exchange;
mod failures;
mod forks;
mod measuring;
mod modes;
mod serving;
mod showing;
mod tuning;
mod verbs;
