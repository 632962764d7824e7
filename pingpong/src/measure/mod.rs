//! Measuring a link. The client brings a plan, and the server follows it size by size.

mod choice;
mod examination;
mod limits;
mod observed;
mod pair;
mod plan;
mod row;
mod trial;

pub use choice::Choices;
pub use examination::{Crossing, Obstacle, Regimen, Services, examine};
pub use limits::Limits;
pub use pair::{Measurement, Report, Request, follow, follow_any, measure};
pub use plan::Plan;
pub use row::Row;
