//! The adapters that sim0 imitates.

#[path = "../support/mod.rs"]
mod support;

mod profiles;
