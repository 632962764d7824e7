//! libpingpong: pointers in, calls to the core, status out. The headers in `include/` are
//! generated from these files, so their doc comments are written for C callers.
//!
//! Every function takes null, or else pointers as its doc comment describes. That is the reason
//! for each `unsafe` block that gives no other.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod boundary;
mod common;
mod config;
mod fields;
mod legacy;
mod rc;
mod session;
mod srq;
mod uc;
mod ud;
