//! One line of a host list, and the reason for refusing it.

use crate::diagnosis::{Error, escape};

/// A line that is neither empty nor only a comment.
#[derive(Clone, Copy)]
pub struct ListLine<'text> {
    pub number: usize,
    pub text: &'text str,
}

pub struct Refusal {
    pub line: usize,
    pub reason: String,
}

impl Refusal {
    /// Turns the refusal into an error, in which `source` names the list.
    pub fn of(self, source: &str) -> Error {
        Error::rule(format!("{}, line {}: {}", escape(source), self.line, self.reason))
    }
}

impl ListLine<'_> {
    pub fn refuse(self, reason: impl Into<String>) -> Refusal {
        Refusal { line: self.number, reason: reason.into() }
    }
}
