//! Loads: many streams that start together and run together.
//!
//! `patterns` says who sends to whom, a `pass` is one run of those streams, and `figures` says what
//! each host and each leaf got.

pub mod figures;
pub mod pass;
pub mod patterns;
