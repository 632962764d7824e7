//! The messages that the device prints on standard error.

use crate::fork::PerProcess;
use std::collections::BTreeSet;
use std::io::{self, Write};

pub fn once(text: String) {
    static PRINTED: PerProcess<BTreeSet<String>> = PerProcess::new();
    let line = format!("sim0: {text}\n");
    if PRINTED.lock().insert(text) {
        let _ = crate::sys::without_cancelling(|| io::stderr().write_all(line.as_bytes()));
    }
}

/// Says once that sim0 does not support `what`, and returns `EOPNOTSUPP`. A feature that only the
/// imitated adapter lacks is refused without a message, as on that adapter.
#[cold]
pub fn unsupported(what: &str) -> i32 {
    once(format!("not supported: {what}"));
    libc::EOPNOTSUPP
}

pub fn refuse_if(refused: bool, what: &str) -> crate::Result<()> {
    if refused { Err(unsupported(what)) } else { Ok(()) }
}
