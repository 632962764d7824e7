//! A text file for node_exporter's collector.

use super::files::OutputFile;
use crate::diagnosis::{Result, printable};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

/// One command's metrics, all of which are gauges.
pub struct Metrics {
    command: &'static str,
    families: BTreeMap<&'static str, String>,
}

impl Metrics {
    pub fn new(command: &'static str) -> Self {
        let mut metrics = Self { command, families: BTreeMap::new() };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        metrics.add("timestamp_seconds", "When this was written.", &[], now as f64);
        metrics
    }

    pub fn add(&mut self, family: &'static str, help: &str, labels: &[(&str, &str)], value: f64) {
        let name = format!("pingpong_{}_{family}", self.command);
        // Printable text is quoted as in Rust.
        let labels: Vec<String> =
            labels.iter().map(|(label, text)| format!("{label}={:?}", printable(text))).collect();
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let lines = self
            .families
            .entry(family)
            .or_insert_with(|| format!("# HELP {name} {help}\n# TYPE {name} gauge\n"));
        *lines += &format!("{name}{labels} {value}\n");
    }

    fn has_its_kind_in(&self, path: &Path) -> bool {
        let mut beginning = String::new();
        path.is_file()
            && File::open(path)
                .and_then(|file| file.take(64).read_to_string(&mut beginning))
                .is_ok()
            && beginning.contains(&format!("pingpong_{}_", self.command))
    }

    pub fn write(&self, file: &OutputFile) -> Result<()> {
        let text: String = self.families.values().map(String::as_str).collect();
        file.write(|out| out.write_all(text.as_bytes()))
    }
}

/// Takes the last run's verdict out of the file, so that it does not stand if this one is killed.
pub fn begin(command: &'static str, path: &Path) -> Result<OutputFile> {
    let file = OutputFile::open(path)?;
    if file.is_replaced() {
        let mut metrics = Metrics::new(command);
        metrics.add("unfinished", "A run has begun, and has given no verdict.", &[], 1.0);
        metrics.write(&file)?;
    }
    Ok(file)
}

/// Puts `failure` in the file of a run that has ended in an error. That error may have been in the
/// `arguments`, so they are searched and not parsed.
pub fn record_failure(arguments: &[OsString], failure: &Metrics) {
    let named_at = |at: usize| match arguments[at].as_bytes().strip_prefix(b"--prometheus")? {
        [] => arguments.get(at + 1).map(Path::new),
        [b'=', path @ ..] => Some(Path::new(OsStr::from_bytes(path))),
        _ => None,
    };
    let Some(path) = (0..arguments.len()).rev().find_map(named_at) else { return };
    // After a slip in the arguments, the path may be that of any file.
    if !failure.has_its_kind_in(path) {
        return;
    }
    // The run's own error is the one to report. On a full disk, the file can still be emptied.
    let written = OutputFile::open(path)
        .and_then(|file| if file.is_replaced() { failure.write(&file) } else { Ok(()) });
    if written.is_err() {
        let _ = File::create(path);
    }
}
