//! Gathering facts about this host: its devices, ports, network, counters and CPU.

mod card;
mod cores;
mod counters;
pub mod cpu;
mod devices;
mod netlink;
mod network;
pub mod survey;
mod sysfs;

pub use cores::{NodeBinding, pin};
pub use counters::growth;
pub use devices::{open, open_all, open_choices, open_device, open_each, open_for};
pub use network::Network;
pub use sysfs::Sysfs;
