//! Probing a path with datagrams, and the search for a cause that two of ours make with probes.

mod datagrams;
mod local_facts;
mod path_probe;
mod search;

pub use local_facts::LocalFacts;
pub use path_probe::{PathProbe, ProbeOutcome, Trust};
pub use search::{ProbeBounds, search_for_cause};
