//! A whole host that the software device can imitate: its adapters, and the networks they are on.

use crate::Link;

pub struct Machine {
    pub name: &'static str,
    pub product: &'static str,
    pub devices: &'static [MachineDevice],
    /// Each rail's GPU, by its PCI address, in the order of the rails.
    pub gpus: [&'static str; 8],
    /// Each group of facts, and where it was read.
    pub sources: &'static [(&'static str, &'static str)],
}

/// One PCI function, which has one port.
#[derive(Clone, Copy)]
pub struct MachineDevice {
    pub name: &'static str,
    pub interface: &'static str,
    pub pci_address: &'static str,
    pub numa_node: u8,
    pub card: &'static Card,
    pub network: &'static Network,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Cabled,
    Uncabled,
    /// The device is another container's. It is in sysfs, but it has no file in /dev.
    Withheld,
}

pub struct Card {
    /// The name of the adapter's profile.
    pub adapter: &'static str,
    pub pci_id: u16,
    pub board_id: &'static str,
    pub firmware: &'static str,
    /// A virtual function has no link of its own.
    pub pcie: Option<PcieLink>,
}

#[derive(Clone, Copy)]
pub struct PcieLink {
    pub lanes: u8,
    pub gt_per_s: u8,
    pub is_behind_switch: bool,
}

/// Ports that reach each other, on all hosts and on all of their rails.
pub struct Network {
    pub name: &'static str,
    /// It differs from the numbers of the machine's other networks.
    pub number: u8,
    pub link: Link,
    pub gbit_per_s: u16,
    pub addressing: Addressing,
    /// The priority that PFC makes lossless.
    pub lossless_priority: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// The interfaces have no IP address.
    None,
    /// All ports of all hosts are in one /16.
    OneSubnet,
    /// The same, and the hosts' default route leads there.
    DefaultRoute,
    /// Each port has a /31 to its leaf, and a routing table of its own.
    RoutedToLeaf,
    /// The network ends inside the host.
    Internal,
}

impl Machine {
    pub fn is_container(&self) -> bool {
        self.devices.iter().any(|device| device.presence == Presence::Withheld)
    }

    /// Returns each GPU's address, with the adapter that is nearest to it.
    pub fn gpus_with_adapters(
        &self,
    ) -> impl Iterator<Item = (&'static str, &'static MachineDevice)> {
        self.gpus.into_iter().zip(self.devices.iter().filter(|device| device.network.number == 0))
    }

    /// Returns the number of the device that has this name.
    pub fn device_number(&self, name: &str) -> Option<u8> {
        self.devices.iter().position(|device| device.name == name).map(|number| number as u8)
    }
}

impl MachineDevice {
    /// Returns the length of the interface's IPv4 prefix, if it has an address.
    pub fn prefix_length(&self) -> Option<u8> {
        match (self.presence, self.network.addressing) {
            (Presence::Cabled, Addressing::OneSubnet | Addressing::DefaultRoute) => Some(16),
            (Presence::Cabled, Addressing::RoutedToLeaf) => Some(31),
            _ => None,
        }
    }
}
