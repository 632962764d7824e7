//! Running a workload. Nothing here has a device, a socket or a clock of its own.

mod course;
mod driver;
mod intervals;
mod lane;
mod lanes;
mod meter;
mod pattern;
mod payload;
mod pingpong;
mod qp_index;
mod receive_ring;
pub mod reliable;
mod samples;
mod silence;
mod stall;
pub mod stream;
mod tally;
mod targets;
mod timer;
mod timestamps;
mod turns;
mod workload;

pub use course::{Course, Length, Pace, Rate};
pub use driver::{Driver, Supervisor};
pub use intervals::Interval;
pub use lane::Lane;
pub use lanes::{Direction, Lanes};
pub use meter::{Meter, Reading};
pub use payload::{Check, Payload};
pub use pingpong::Pingpong;
pub use qp_index::QpIndex;
pub use samples::{Bar, RoundTrips};
pub use silence::{Silence, Silences};
pub use targets::Targets;
pub use timestamps::Gaps;
pub use workload::{Part, Role, Workload};
