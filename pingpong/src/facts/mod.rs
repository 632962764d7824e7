//! What a host has, as one network namespace sees it. The field names are part of the control
//! channel and of `doctor --json`.

mod gpu;

pub use gpu::{
    Export, GpuAbilities, GpuCard, GpuDistance, GpuInUse, GpuVendor, PciPlace, Registration,
};

use crate::diagnosis::{End, Finding, GidEntry, Place, PortState};
use crate::settings::{DeviceChoice, Protocol, Transport};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts in the control channel")]
pub struct Port {
    pub device: String,
    pub number: u8,
    pub state: PortState,
    pub ethernet: bool,
    /// Whether the port needs a GID although it is not on Ethernet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_gid: bool,
    pub iwarp: bool,
    pub lid: u16,
    pub active_mtu: u32,
    /// On Ethernet, an entry without an interface belongs to another namespace.
    pub gids: Vec<GidEntry>,
    /// The port's own interface comes first, and then VLANs and the like. On InfiniBand these are
    /// the IPoIB interfaces.
    pub interfaces: Vec<Interface>,
    /// A port counts as a compute port until it is classified.
    #[serde(default, skip_serializing_if = "PortKind::is_compute")]
    pub kind: PortKind,
    /// The adapter's PCI address, where that helps to pair two hosts' ports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<String>,
    /// How many QPs it takes to fill the port, if one is not enough.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qps: Option<u32>,
    /// Whether another port of the host is in one of its subnets, which then shows no rail.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_subnet: bool,
    /// The unreliable transport whose UDP source port follows the flow label, if rc's does too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steers: Option<Transport>,
}

/// What a port is for. The kinds that a test should prefer come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortKind {
    #[default]
    Compute,
    /// A port of any other RDMA network.
    Storage,
    FrontEnd,
    VirtualFunction,
    Management,
    Uncabled,
}

impl PortKind {
    pub fn is_compute(&self) -> bool {
        *self == Self::Compute
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Storage => "storage",
            Self::FrontEnd => "front-end",
            Self::VirtualFunction => "virtual",
            Self::Management => "management",
            Self::Uncabled => "uncabled",
        }
    }

    /// Returns why such a port is left out of a test of the fabric, or `None` if it is not.
    pub fn why_left_out(self) -> Option<&'static str> {
        match self {
            Self::Compute | Self::Storage => None,
            Self::FrontEnd => Some("it is on the front end, where the default route leads"),
            Self::VirtualFunction => {
                Some("it is a virtual function, and shares another device's cable")
            }
            Self::Management => Some("it manages the host's NVSwitches"),
            Self::Uncabled => Some("it has no cable or is switched off, and has never had a link"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    /// Whether the interface is administratively up, with or without a carrier.
    pub up: bool,
    pub addresses: Vec<IpNet>,
}

impl Interface {
    pub fn has(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.addr() == address)
    }

    /// Returns an address that is not link-local, with its prefix. IPv4 comes first.
    pub fn routable_subnet(&self) -> Option<IpNet> {
        let routable = self.addresses.iter().filter(|subnet| !is_link_local(subnet.addr()));
        routable.min_by_key(|subnet| subnet.addr().is_ipv6()).copied()
    }
}

/// The settings of an Ethernet interface that has a cable. `None` means that its driver does not
/// report the setting.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct EthernetSettings {
    pub interface: String,
    pub pfc: Option<Pfc>,
    pub pause: Option<Pause>,
    pub fec: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pfc {
    pub priorities: Vec<u8>,
    /// The code points that lead to those priorities.
    pub dscp: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Pause {
    pub rx: bool,
    pub tx: bool,
}

impl fmt::Display for Pfc {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let priorities: Vec<_> = self.priorities.iter().map(u8::to_string).collect();
        match &priorities[..] {
            [] => write!(out, "no PFC"),
            _ => write!(out, "PFC on priority {}", priorities.join(" and ")),
        }
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match (self.rx, self.tx) {
            (false, false) => "no pause frames",
            (true, false) => "pause frames on receive",
            (false, true) => "pause frames on transmit",
            (true, true) => "pause frames both ways",
        })
    }
}

/// How the kernel routes the traffic of a port's interfaces.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Routing {
    /// Whether the main table's preferred default route leads through the port.
    pub default_route: bool,
    pub gateways: Vec<IpAddr>,
    /// The neighbours that have lately failed to answer ARP or neighbour discovery.
    pub silent_neighbours: Vec<IpAddr>,
    pub vrf: Option<String>,
    pub rp_filter: Option<u32>,
    /// The port's IPv6 addresses that the kernel has found another host to have too.
    pub duplicate_addresses: Vec<IpAddr>,
}

/// The hardware behind a device.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Card {
    /// The PCI and board IDs, which all cards of one model share.
    pub model: Option<String>,
    pub firmware: Option<String>,
    pub numa_node: Option<u32>,
    pub pcie: Option<Pcie>,
    /// The PCI address, which a virtual function has too.
    #[serde(skip)]
    pub slot: Option<String>,
    /// For a virtual function, the PCI address of its physical function, if this host can see that.
    #[serde(skip)]
    pub parent_slot: Option<String>,
}

/// What moves a device's data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    #[default]
    Hardware,
    /// The kernel's software devices, Soft-RoCE and siw.
    Kernel,
    /// The software device, which runs in the process that opens it.
    Process,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pcie {
    pub address: String,
    pub lanes: u32,
    pub max_lanes: u32,
    pub gt_per_s: f64,
    pub max_gt_per_s: f64,
    /// The slowest link between the card's PCIe switches and the root, if it is slower than this.
    pub bottleneck: Option<PcieLink>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PcieLink {
    /// The address of the device at the link's lower end.
    pub address: String,
    pub lanes: u32,
    pub gt_per_s: f64,
    /// Whether it runs below what both of its ends support.
    pub degraded: bool,
}

impl Pcie {
    /// Returns what the whole path to the root carries in one direction.
    pub fn gbit_per_s(&self) -> f64 {
        match &self.bottleneck {
            Some(link) => link.gbit_per_s(),
            None => pcie_gbit_per_s(self.lanes, self.gt_per_s),
        }
    }
}

impl PcieLink {
    pub fn gbit_per_s(&self) -> f64 {
        pcie_gbit_per_s(self.lanes, self.gt_per_s)
    }
}

/// Returns the bandwidth of all lanes in one direction, less the overhead of the line code.
fn pcie_gbit_per_s(lanes: u32, gt_per_s: f64) -> f64 {
    let efficiency = match gt_per_s {
        ..8.0 => 8.0 / 10.0,
        ..64.0 => 128.0 / 130.0,
        _ => 242.0 / 256.0,
    };
    f64::from(lanes) * gt_per_s * efficiency
}

/// A bond that a port's traffic goes through. The port stays active while any member has a link.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Bond {
    pub name: String,
    pub members: Vec<BondMember>,
    /// The sum of the rates of the members that can send.
    pub gbit_per_s: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BondMember {
    pub name: String,
    pub has_link: bool,
}

/// How the kernel treats an IPv4 address of an interface that is up.
pub struct Wiring {
    pub interface: String,
    pub index: u32,
    pub subnet: IpNet,
    /// The index of the VRF that the interface is in.
    pub master: Option<u32>,
    /// Whether the interface answers ARP for the addresses of the host's other interfaces.
    pub answers_for_others: bool,
    /// Whether the interface ignores ARP from a host whose route is through another interface.
    pub filters_by_route: bool,
    /// The interface through which a packet from this address to a neighbour leaves, unless it is
    /// bound to one.
    pub leaves_by: Option<String>,
}

/// A function that says whether the kernel has a route from a local GID, through that GID's
/// interface, to a remote GID.
pub trait Routes: Fn(&GidEntry, Ipv6Addr) -> bool {}

impl<F: Fn(&GidEntry, Ipv6Addr) -> bool> Routes for F {}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state == PortState::Active
    }

    pub fn protocol(&self) -> Protocol {
        if self.iwarp { Protocol::Iwarp } else { Protocol::InfiniBand }
    }

    /// Returns whether the port's GIDs follow the IP addresses of its interfaces.
    pub fn is_roce(&self) -> bool {
        self.ethernet && !self.iwarp
    }

    pub fn inactive(&self) -> Option<Finding> {
        if self.is_active() {
            return None;
        }
        let interface = self.interfaces.first();
        Some(Finding::PortNotActive {
            device: self.device.clone(),
            port: self.number,
            state: self.state,
            ethernet: self.ethernet,
            interface: interface.map(|interface| interface.name.clone()),
            no_carrier: self.ethernet && interface.is_some_and(|interface| interface.up),
        })
    }

    /// Returns the device's name, followed by the port's number unless that is 1.
    pub fn name(&self) -> String {
        port_name(&self.device, self.number)
    }

    pub fn is_excluded_by(&self, choice: &DeviceChoice) -> bool {
        choice.excludes_port(&self.device, self.number)
            || self.interfaces.iter().any(|interface| choice.excludes(&interface.name))
    }

    pub fn end(&self, gid_index: Option<u32>) -> End {
        End { device: self.device.clone(), port: self.number, gid_index }
    }

    pub fn gid(&self, index: u32) -> Option<&GidEntry> {
        self.gids.iter().find(|entry| entry.index == index)
    }

    pub fn subnet(&self, entry: &GidEntry) -> Option<IpNet> {
        let addresses = &self.interface(entry.interface.as_deref()?)?.addresses;
        addresses.iter().copied().find(|own| own.addr() == entry.gid.to_canonical())
    }

    pub fn interface(&self, name: &str) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.name == name)
    }

    pub fn interface_with(&self, address: IpAddr) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.has(address))
    }

    pub fn routable_subnet(&self) -> Option<IpNet> {
        self.interfaces
            .iter()
            .filter_map(Interface::routable_subnet)
            .min_by_key(|subnet| subnet.addr().is_ipv6())
    }

    /// Returns whether `address` is the broadcast address of one of the port's IPv4 subnets. A /31
    /// has none.
    pub fn broadcasts_to(&self, address: IpAddr) -> bool {
        let mut subnets = self.interfaces.iter().flat_map(|interface| &interface.addresses);
        address.is_ipv4()
            && subnets.any(|subnet| subnet.prefix_len() < 31 && subnet.broadcast() == address)
    }

    /// Returns whether the port has a GID that a router carries, in this namespace.
    pub fn has_routable_gid(&self) -> bool {
        self.gids.iter().any(|entry| entry.interface.is_some() && !is_link_local(entry.gid.into()))
    }

    /// Keeps only the interfaces and GIDs that -d and -g allow. Returns `None` if the port lacks
    /// the interface or the GID that they name.
    pub fn narrowed(mut self, interface: Option<&str>, gid_index: Option<u32>) -> Option<Self> {
        let has_all = interface.is_none_or(|name| self.interface(name).is_some())
            && gid_index.is_none_or(|index| self.gid(index).is_some());
        self.interfaces.retain(|own| interface.is_none_or(|name| own.name == name));
        if self.ethernet {
            self.gids.retain(|entry| match (gid_index, interface) {
                (Some(index), _) => entry.index == index,
                (None, Some(name)) => entry.interface.as_deref() == Some(name),
                (None, None) => true,
            });
        }
        has_all.then_some(self)
    }
}

/// No router forwards a link-local address, and every interface may have one.
pub fn is_link_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// Returns the PCI address without its function, which all functions of one card share.
pub fn card_of(slot: &str) -> Option<&str> {
    Some(slot.rsplit_once('.')?.0)
}

pub fn port_name(device: &str, number: u8) -> String {
    match number {
        1 => device.into(),
        _ => format!("{device}:{number}"),
    }
}

/// A switch, and one of its ports if that is known.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Plug {
    pub switch: String,
    pub port: Option<String>,
}

/// What a side's options keep out of its survey. The peer learns no more of those ports.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Withheld {
    OtherPorts,
    /// One of them has the sender's address in the call, and is on a compute rail.
    CalledPort,
}

/// What a side's `-d` names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Named {
    /// The user has chosen this end.
    One,
    /// A list or a pattern only narrows the choice, as `--exclude` does.
    Several,
}

/// The description of its host that one side sends to the other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub host: String,
    /// The sender's own address in the TCP connection.
    pub tcp: Option<IpAddr>,
    pub using: End,
    /// The value of the sender's -m option.
    pub mtu: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named: Option<Named>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
    /// Each port travels in a message of its own.
    #[serde(skip)]
    pub ports: Vec<Port>,
}

impl Survey {
    pub fn port(&self, end: &End) -> Option<&Port> {
        self.ports.iter().find(|port| port.device == end.device && port.number == end.port)
    }

    pub fn place(&self, end: &End) -> Option<Place> {
        let port = self.port(end)?;
        let is_addressed_by_gid = port.ethernet || port.lid == 0;
        let entry = match end.gid_index {
            Some(index) if is_addressed_by_gid => port.gid(index),
            _ => None,
        };
        let address = entry.map(|entry| entry.gid.to_canonical());
        Some(Place { host: self.host.clone(), end: end.clone(), address, lid: port.lid })
    }
}
