//! Failures and their causes, as plain data.

mod error;
mod finding;
mod legacy;

pub use error::{Error, Kind, Result, escape, over_limit};
pub use finding::{Finding, Progress, describe_gid};
pub use legacy::LegacyLine;
