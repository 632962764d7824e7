//! One line of a list, and why it is refused.

use crate::diagnosis::{Error, escape};

/// A line that has more than a comment.
#[derive(Clone, Copy)]
pub struct Line<'text> {
    pub number: usize,
    pub text: &'text str,
}

pub struct Refusal {
    pub line: usize,
    pub reason: String,
}

impl Refusal {
    /// `source` names the list.
    pub fn of(self, source: &str) -> Error {
        Error::rule(format!("{}, line {}: {}", escape(source), self.line, self.reason))
    }
}

impl Line<'_> {
    pub fn refuse(self, reason: impl Into<String>) -> Refusal {
        Refusal { line: self.number, reason: reason.into() }
    }
}
