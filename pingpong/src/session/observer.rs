//! What a session has to show along the way.

use crate::diagnosis::Diagnosis;
use crate::peer::Record;

pub trait Observer {
    /// These are the addresses of this side's QPs.
    fn local(&mut self, _records: &[Record]) {}
    /// These are the addresses of the peer's QPs.
    fn remote(&mut self, _records: &[Record]) {}
    fn note(&mut self, _diagnosis: Diagnosis) {}
}

/// The observer for callers that show nothing.
impl Observer for () {}
