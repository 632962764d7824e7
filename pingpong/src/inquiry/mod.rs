//! What two of ours find out together.

mod standpoint;

pub use standpoint::Standpoint;
