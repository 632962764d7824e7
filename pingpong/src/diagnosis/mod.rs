//! Failures and their causes, as plain data.

mod error;
mod finding;
mod legacy;
mod verb;

pub use error::{Error, Kind, Result, escape, over_limit};
pub use finding::{Finding, Progress, describe_gid};
pub use legacy::{Dialect, LegacyLine};
pub use verb::{Verb, VerbError};
