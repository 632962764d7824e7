//! Writing to the terminal: at once, and without a panic when nobody is reading.

use crate::diagnosis::{Diagnosis, Error, Result};
use crate::os;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

/// Whether standard output was a closed pipe from the first write on.
static NEVER_READ: OnceLock<bool> = OnceLock::new();

pub fn print(text: impl Display) {
    let written = io::stdout().write_all(text.to_string().as_bytes());
    NEVER_READ.get_or_init(|| written.is_err_and(|error| error.kind() == ErrorKind::BrokenPipe));
}

pub fn complain(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

pub fn note(diagnosis: impl Into<Diagnosis>) {
    complain(format_args!("pingpong: note: {}\n", diagnosis.into()));
}

pub fn exit_status(outcome: Result<ExitCode>) -> ExitCode {
    let status = outcome.unwrap_or_else(|error: Error| {
        complain(error);
        ExitCode::FAILURE
    });
    // The originals write everything as they exit. So `| head -1` costs them nothing, a reader
    // that is already gone kills them, and neither disturbs the peer.
    if NEVER_READ.get() == Some(&true) {
        os::die_of_broken_pipe();
    }
    status
}
