//! Hearing what a session has to show along the way.

use crate::diagnosis::Diagnosis;
use crate::peer::Record;

pub trait Observer {
    fn local(&mut self, _records: &[Record]) {}
    fn remote(&mut self, _records: &[Record]) {}
    fn note(&mut self, _diagnosis: Diagnosis) {}
}

/// For callers that show nothing.
impl Observer for () {}
