//! The lines of a file that `mesh --json` has written.

use crate::commands::files;
use crate::diagnosis::{Error, Result, escape, printable};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

/// The longest line is the state of a large fabric with its forwarding tables.
const MAX_LINE_BYTES: u64 = 256 << 20;

pub struct SavedLines<'path> {
    path: &'path Path,
    file: BufReader<File>,
    bytes: Vec<u8>,
    number: usize,
}

impl<'path> SavedLines<'path> {
    pub fn open(path: &'path Path) -> Result<Self> {
        let file = File::open(path).map_err(files::failure("read", path))?;
        Ok(Self {
            path,
            file: BufReader::with_capacity(64 << 10, file),
            bytes: Vec::new(),
            number: 0,
        })
    }

    pub fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            self.bytes.clear();
            self.number += 1;
            let read = (&mut self.file).take(MAX_LINE_BYTES).read_until(b'\n', &mut self.bytes);
            if read.map_err(files::failure("read", self.path))? == 0 {
                return Ok(None);
            }
            // A launcher's log also contains the progress lines.
            if !self.line().is_empty() && !self.line().starts_with(b"pingpong: ") {
                return serde_json::from_slice(self.line()).map(Some).map_err(|_| self.bad_line());
            }
        }
    }

    /// Reads the last line again, and makes all its text safe to print.
    pub fn reread<T: DeserializeOwned>(&self) -> Result<T> {
        let value = serde_json::from_slice(self.line()).map(made_printable);
        value.and_then(serde_json::from_value).map_err(|_| self.bad_line())
    }

    fn line(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes).trim_ascii()
    }

    pub fn bad_line(&self) -> Error {
        self.error(&format!("is not what `mesh --json` prints, at line {}", self.number))
    }

    pub fn not_one_run(&self) -> Error {
        self.error("is not one whole run; use the complete output of one `mesh --json`")
    }

    pub fn error(&self, what: &str) -> Error {
        Error::rule(format!("{} {what}", escape(&self.path.to_string_lossy())))
    }
}

fn made_printable(value: Value) -> Value {
    match value {
        Value::String(text) => printable(&text).into(),
        Value::Array(items) => items.into_iter().map(made_printable).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (printable(&name), made_printable(value)))
            .collect(),
        other => other,
    }
}
