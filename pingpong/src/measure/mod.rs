//! Measuring a link. The client brings a plan, and the server follows it size by size.

mod address_proof;
mod budget;
mod choice;
mod flow;
mod interval_row;
mod limits;
mod link_test;
mod observed;
mod pair;
mod plan;
mod request;
mod row;
mod setup;
mod stage;
mod trial;

pub use budget::MemoryBudget;
pub use choice::Choices;
pub use interval_row::IntervalRow;
pub use limits::Limits;
pub use link_test::{Effort, LinkResult, LinkTestSpec, LocalEnd, Obstacle, Services, test_link};
pub use pair::{Measurement, Report, follow, follow_any, measure};
pub use plan::{Plan, Via};
pub use request::Request;
pub use row::{QpRow, Row};
pub use setup::Setup;
