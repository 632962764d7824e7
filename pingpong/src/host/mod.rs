//! What this host has.

mod counters;
mod devices;
mod netlink;
mod network;
pub mod survey;
mod sysfs;

pub use devices::{find_device, list_devices, open, open_all, open_choices, open_device, open_for};
pub use network::Network;
pub use sysfs::Sysfs;
