//! The framing of both of our channels: one line of JSON for each message, up to a limit.

use serde::Serialize;
use std::io::{BufRead, Read};

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages have only names for keys");
    line.push(b'\n');
    line
}

/// A reader that collects one line at a time from the pieces that arrive.
pub struct LineReader {
    line: Vec<u8>,
    max_bytes: usize,
}

pub struct LineTooLong;

impl LineReader {
    pub fn new(max_bytes: usize) -> Self {
        Self { line: Vec::new(), max_bytes }
    }

    /// Reads up to the end of a line. Returns `None` if `input` ends or fails before that.
    pub fn read(&mut self, input: &mut impl BufRead) -> Result<Option<Vec<u8>>, LineTooLong> {
        let room = self.max_bytes - self.line.len();
        // What was read before a failure stays in `line`.
        let _ = input.take(room as u64).read_until(b'\n', &mut self.line);
        if self.line.ends_with(b"\n") {
            Ok(Some(std::mem::take(&mut self.line)))
        } else if self.line.len() == self.max_bytes {
            Err(LineTooLong)
        } else {
            Ok(None)
        }
    }
}
