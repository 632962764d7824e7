//! Probing a path with datagrams, and the search for a cause that two of ours make with probes.

mod datagrams;
mod flow_probe;
mod flow_qps;
mod local_facts;
mod path_probe;
mod search;
mod steady;
mod trace;

pub use flow_probe::{FlowProbe, FlowResults};
pub use local_facts::LocalFacts;
pub use search::{ProbeBounds, search_for_cause};
pub use steady::TICK;
pub use trace::ANSWER_TIME;
