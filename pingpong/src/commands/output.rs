//! Writing to the terminal: at once, and without a panic when nobody is reading.

use crate::diagnosis::{Diagnosis, Error, Kind, Result};
use crate::os;
use crate::run::Gaps;
use serde::Serialize;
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

pub fn print_json(body: impl Serialize) {
    #[derive(Serialize)]
    struct Versioned<T> {
        schema: u32,
        #[serde(flatten)]
        body: T,
    }
    // By way of a value, whose keys are sorted.
    print(format_args!("{}\n", serde_json::json!(Versioned { schema: 1, body })));
}

pub fn print_json_error(error: &Error) {
    #[derive(Serialize)]
    struct Failure {
        error: String,
        kind: Kind,
    }
    print_json(Failure { error: error.summary(), kind: error.kind() });
}

pub fn gap_lines(gaps: &Gaps) -> String {
    let average = format!("{:.6}", gaps.average()).replace("NaN", "-nan");
    let what = "receive completion clock cycles";
    format!("Max {what} = {}\nMin {what} = {}\nAverage {what} = {average}\n", gaps.max, gaps.min)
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
