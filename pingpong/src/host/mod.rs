//! Gathering facts about this host: its devices, ports, network, counters and CPU.

mod card;
mod cores;
mod counters;
pub mod cpu;
mod devices;
pub mod ethernet;
mod gpu_cards;
pub mod gpus;
mod host_ports;
mod kinds;
pub mod lldp;
mod netlink;
mod network;
mod routing;
pub mod survey;
mod sysfs;
mod vpd;

pub use card::engine;
pub use cores::{NodeBinding, cores_of_a_port, pin};
pub use counters::{CounterFiles, growth};
pub use devices::{open, open_all, open_choices, open_device, open_each, open_for, unmatched};
pub use ethernet::pause_counters;
pub use host_ports::HostPorts;
pub use kinds::classify;
pub use network::Network;
pub use routing::RoutingTables;
pub use sysfs::Sysfs;
