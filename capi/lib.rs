//! libpingpong: pointers in, calls to the core, status out. The headers in `include/` are
//! generated from these files, so their doc comments are written for C callers.
//!
//! Every function takes null, or else pointers as its doc comment describes. Where C can pass an
//! `Option` of a reference, the signature says so and nothing is cast.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod boundary;
mod common;
mod config;
mod error;
mod fields;
mod legacy;
mod result;
mod session;
mod sized;

// cbindgen expands no macros, so each transport spells out its functions. They only pass their
// arguments on to `legacy`, whose contract is theirs.
#[allow(unsafe_op_in_unsafe_fn)]
mod rc;
#[allow(unsafe_op_in_unsafe_fn)]
mod srq;
#[allow(unsafe_op_in_unsafe_fn)]
mod uc;
#[allow(unsafe_op_in_unsafe_fn)]
mod ud;
