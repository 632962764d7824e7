//! Measuring a link. The client brings a plan, and the server follows it size by size.

mod choice;
mod pair;
mod plan;
mod row;
mod trial;

pub use choice::Choices;
pub use pair::{Measurement, Report, follow, measure};
pub use plan::{Plan, Request};
pub use row::Row;
