//! What this host has.

mod devices;

pub use devices::{find_device, list_devices, open, open_device};
