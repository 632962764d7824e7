//! Failures and their causes, as plain data. Words come last.

mod advice;
mod circumstances;
mod class;
mod defect;
mod device;
mod error;
mod finding;
mod legacy;
mod remedy;
mod terms;
mod text;
mod verb;
mod viewpoint;
mod words;

pub use circumstances::{Circumstances, Counters, Moved};
pub use class::Class;
pub use defect::Defect;
pub use device::{AsyncEvent, End, GidEntry, GidType, Place, PortState, Status};
pub use error::{Diagnosis, Error, Kind, Result, Side, over_limit};
pub use finding::{Finding, Progress};
pub use legacy::{Dialect, LegacyLine};
pub use remedy::Remedy;
pub use terms::{Feature, Flaw, LimitSetting, Resource, Setting, Stray};
pub use text::{escape, printable, word};
pub use verb::{Verb, VerbError, VerbResult};
