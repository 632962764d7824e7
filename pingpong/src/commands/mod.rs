//! The commands: arguments in, text and an exit status out.

pub mod drop_in;
mod flags;
#[allow(unsafe_code)]
mod getopt;
mod output;
