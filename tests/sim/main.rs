//! The software device and its launcher, and the faults that only it can produce.

#[path = "../support/mod.rs"]
mod support;

mod cables;
mod cluster;
mod device;
mod faults;
mod finding;
mod gpu;
mod health;
mod launcher;
mod machines;
mod misuse;
mod naming;
mod strangers;
mod tampering;
mod xsrq;
