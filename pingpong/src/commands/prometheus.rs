//! A text file for node_exporter's collector.

use super::files;
use crate::diagnosis::{Result, printable};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

/// All are gauges.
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
        let labels = Vec::from_iter(
            labels.iter().map(|(label, text)| format!("{label}={:?}", printable(text))),
        );
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let lines = self
            .families
            .entry(family)
            .or_insert_with(|| format!("# HELP {name} {help}\n# TYPE {name} gauge\n"));
        *lines += &format!("{name}{labels} {value}\n");
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        files::replace(path, |out| {
            self.families.values().try_for_each(|lines| out.write_all(lines.as_bytes()))
        })
    }
}
