//! The messages that the device prints on standard error.

use crate::fork::PerProcess;
use std::collections::BTreeSet;
use std::io::{self, Write};

pub fn once(text: String) {
    static SAID: PerProcess<BTreeSet<String>> = PerProcess::new();
    let line = format!("sim0: {text}\n");
    if SAID.lock().insert(text) {
        let _ = crate::sys::without_cancelling(|| io::stderr().write_all(line.as_bytes()));
    }
}

/// Says once that sim0 does not support `what`, and returns `EOPNOTSUPP`. A feature that only the
/// imitated adapter lacks is refused without a message, as on that adapter.
#[cold]
pub fn lacks(what: &str) -> i32 {
    once(format!("not supported: {what}"));
    libc::EOPNOTSUPP
}

pub fn unless_lacking(lacking: bool, what: &str) -> crate::Result<()> {
    if lacking { Err(lacks(what)) } else { Ok(()) }
}
