//! What the device says on standard error.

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

/// Returns the errno for it. What only an imitated adapter lacks is refused in silence, as there.
#[cold]
pub fn lacks(what: &str) -> i32 {
    once(format!("not supported: {what}"));
    libc::EOPNOTSUPP
}

pub fn unless_lacking(lacking: bool, what: &str) -> crate::Result<()> {
    if lacking { Err(lacks(what)) } else { Ok(()) }
}
