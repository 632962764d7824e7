//! A text file for node_exporter's collector.

use super::files::{self, OutputFile};
use crate::diagnosis::{Result, printable};
use std::collections::BTreeMap;
use std::ffi::OsString;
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

    pub fn add_unfinished(&mut self) {
        self.add("unfinished", "A run has begun, and has not ended.", &[], 1.0);
    }

    pub fn text(&self) -> String {
        self.families.values().map(String::as_str).collect()
    }

    pub fn write(&self, file: &OutputFile) -> Result<()> {
        file.write(|out| out.write_all(self.text().as_bytes()))
    }
}

/// Takes the last run's verdict out of the file, so that it does not stand if this one is killed.
pub fn begin(command: &'static str, path: &Path) -> Result<OutputFile> {
    let mut metrics = Metrics::new(command);
    metrics.add_unfinished();
    let file = OutputFile::open(path)?;
    file.write_if_replaced(&metrics.text())?;
    Ok(file)
}

/// Puts `failure` in the file of a run that has ended in an error.
pub fn record_failure(arguments: &[OsString], failure: &Metrics) {
    let signature = format!("pingpong_{}_", failure.command);
    files::withdraw(arguments, "--prometheus", &signature, &failure.text());
}
