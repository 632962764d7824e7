//! What keeps a host from being signed off, although a run may well pass on it. A variant's name is
//! its code in `doctor --json`.

use super::word;
use ipnet::IpNet;
use serde::Serialize;
use std::net::IpAddr;

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize)]
#[serde(tag = "code", rename_all = "snake_case")]
pub enum Defect {
    #[error("{device} has no address that a router carries; give it one with `{}`", self.command())]
    NoAddress { device: String, interface: String },
    #[error("every address of {device} is another network namespace's; `{}` shows whose", self.command())]
    NoOwnInterface { device: String },
    #[error("port {port} of {device} has MTU {found}, and others like it {usual}; {} `{}`",
        if .interface.is_some() { "try" } else { "the subnet manager sets it, as seen with" }, self.command())]
    OddMtu { device: String, port: u8, interface: Option<String>, found: u32, usual: u32 },
    #[error("port {port} of {device} runs at {found} Gbit/s, and others like it at {usual}; check its \
        cable and switch port, then `{}`", self.command())]
    OddRate { device: String, port: u8, interface: Option<String>, found: f64, usual: f64 },
    #[error("{device} has firmware {found}, and others like it {usual}; compare with `{}`", self.command())]
    OddFirmware { device: String, found: String, usual: String },
    #[error("{device} has {found}, and others like it {usual}; compare with `{}`", self.command())]
    OddPfc { device: String, interface: String, found: String, usual: String },
    #[error("{gateway}, the gateway of {device}, does not answer; check the switch port and its VLAN, \
        then `{}`", self.command())]
    SilentGateway { device: String, gateway: IpAddr },
    #[error("{device} has the address {address}, and so has {other}; find them with `{}`", self.command())]
    DuplicateAddress { device: String, address: IpAddr, other: String },
    #[error("{device} has only {found} of the {possible} PCIe lanes that it can use; reseat it or move it \
        to a wider slot, then `{}`", self.command())]
    NarrowPcie { device: String, address: String, found: u32, possible: u32 },
    #[error("{device}'s PCIe lanes run at {found} GT/s, and it can do {possible}; check the slot and the \
        BIOS, then `{}`", self.command())]
    SlowPcie { device: String, address: String, found: f64, possible: f64 },
    #[error("the PCIe link above {address} runs below what its ends support, and holds {device} to \
        {found:.0} Gbit/s; check that link's slot and cable, then `{}`", self.command())]
    PcieBottleneck { device: String, address: String, found: f64 },
    #[error("{member} has no link, so the bond {bond} of {device} lacks a member; check its cable and \
        switch port, then `{}`", self.command())]
    BondMemberDown { device: String, bond: String, member: String },
    #[error("{other} shares a subnet with {interface} and answers ARP for its address too, so traffic for \
        {device} can arrive at the wrong port; try `{}`", self.command())]
    ArpFlux { device: String, interface: String, other: String },
    #[error("the route from {}, the address of {device}, is through {other}, so rp_filter or arp_filter \
        makes {interface} ignore its neighbours; try `{}`", .subnet.addr(), self.command())]
    WrongRoute { device: String, interface: String, subnet: IpNet, other: String, table: u32 },
    #[error("--expect has devices={expected}, and there are {found} on compute rails; compare `{}`", self.command())]
    UnexpectedDevices { found: usize, expected: usize },
    #[error("--expect has rate={expected}, and port {port} of {device} {}; see `{}`",
        .found.map_or("tells none".into(), |rate| format!("runs at {rate} Gbit/s")), self.command())]
    UnexpectedRate {
        device: String,
        port: u8,
        interface: Option<String>,
        found: Option<f64>,
        expected: f64,
    },
    #[error("--expect has mtu={expected}, and port {port} of {device} has {found}; try `{}`", self.command())]
    UnexpectedMtu { device: String, port: u8, interface: Option<String>, found: u32, expected: u32 },
}

impl Defect {
    /// Returns the command to try. Only a port on Ethernet has an `interface`.
    pub fn command(&self) -> String {
        use Defect::*;
        match self {
            NoAddress { interface, .. } => {
                format!("sudo ip address add ADDRESS/PREFIX dev {}", word(interface))
            }
            NoOwnInterface { device } => {
                format!("grep -rs . /sys/class/infiniband/{}/ports/*/gid_attrs/ndevs", word(device))
            }
            OddMtu { interface: Some(name), usual: mtu, .. }
            | UnexpectedMtu { interface: Some(name), expected: mtu, .. } => {
                let frame = match mtu {
                    ..=1024 => 1500,
                    2048 => 2200,
                    _ => 9000,
                };
                format!("sudo ip link set {} mtu {frame}", word(name))
            }
            OddRate { interface: Some(name), .. }
            | UnexpectedRate { interface: Some(name), .. } => {
                format!("sudo ethtool {}", word(name))
            }
            OddMtu { device, port, .. }
            | UnexpectedMtu { device, port, .. }
            | OddRate { device, port, .. }
            | UnexpectedRate { device, port, .. } => {
                format!("ibv_devinfo -v -d {} -i {port}", word(device))
            }
            OddFirmware { device, .. } => format!("ibv_devinfo -d {}", word(device)),
            NarrowPcie { address, .. }
            | SlowPcie { address, .. }
            | PcieBottleneck { address, .. } => {
                format!("sudo lspci -vv -s {}", word(address))
            }
            OddPfc { interface, .. } => format!("dcb pfc show dev {}", word(interface)),
            SilentGateway { gateway, .. } => format!("ip neighbour show to {gateway}"),
            DuplicateAddress { address, .. } => format!("ip address show to {address}"),
            BondMemberDown { member, .. } => format!("sudo ethtool {}", word(member)),
            ArpFlux { other, .. } => {
                // With slashes, the dot in a VLAN's name stays a dot.
                let set = |setting: &str| word(&format!("net/ipv4/conf/{other}/{setting}"));
                format!("sudo sysctl -w {}=1 {}=2", set("arp_ignore"), set("arp_announce"))
            }
            WrongRoute { interface, subnet, table, .. } => format!(
                "sudo ip route add {} dev {} table {table} && sudo ip rule add from {} table {table}",
                subnet.trunc(),
                word(interface),
                subnet.addr()
            ),
            UnexpectedDevices { .. } => "rdma link; lspci -d ::0207; lspci -d ::0200".into(),
        }
    }
}
