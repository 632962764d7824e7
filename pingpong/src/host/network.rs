//! This namespace's interfaces, their addresses, and the routes through them.

use super::Sysfs;
use super::netlink;
use super::sysfs::text;
use crate::diagnosis::{Finding, GidEntry};
use crate::facts::{Bond, BondMember, Interface, Port, Routes, Wiring, is_link_local};
use ipnet::IpNet;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage};
use netlink_packet_route::route::{RouteAttribute, RouteFlags, RouteMessage};
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};

pub struct NetDevice {
    pub index: u32,
    pub interface: Interface,
    pub hardware_address: Vec<u8>,
    pub loopback: bool,
    /// The IPv6 addresses that the kernel has found another host to have too.
    pub duplicates: Vec<IpAddr>,
    pub master: Option<u32>,
    kind: Option<InfoKind>,
    has_link: bool,
}

pub struct Network {
    /// The links of this namespace. The list is empty where a sandbox refuses netlink.
    pub links: Vec<NetDevice>,
}

impl Network {
    pub fn read() -> Self {
        Self { links: read_links().unwrap_or_default() }
    }

    pub fn link(&self, name: &str) -> Option<&NetDevice> {
        self.links.iter().find(|link| link.interface.name == name)
    }

    /// An IPoIB bond does not count, because verbs do not go through it.
    pub fn bond_of(&self, port: &Port) -> Option<Bond> {
        let mut links = port.interfaces.iter().filter_map(|interface| self.link(&interface.name));
        let bond = links.find(|link| port.ethernet && link.kind == Some(InfoKind::Bond))?;
        let members = self.links.iter().filter(|link| link.master == Some(bond.index));
        let members = members
            .map(|link| BondMember { name: link.interface.name.clone(), has_link: link.has_link });
        let name = bond.interface.name.clone();
        let gbit_per_s = Sysfs::default().interface_gbit_per_s(&name);
        Some(Bond { name, members: members.collect(), gbit_per_s })
    }

    /// Describes each IPv4 address that is not link-local, on each interface that is up.
    pub fn wiring(&self) -> Vec<Wiring> {
        let mut wiring = Vec::new();
        for link in self.links.iter().filter(|link| link.interface.up) {
            for &subnet in &link.interface.addresses {
                if subnet.addr().is_ipv4() && !is_link_local(subnet.addr()) {
                    wiring.push(self.wiring_of(link, subnet));
                }
            }
        }
        wiring
    }

    fn wiring_of(&self, link: &NetDevice, subnet: IpNet) -> Wiring {
        let interface = link.interface.name.clone();
        let answers_for_others =
            !is_sysctl_set(&interface, "arp_ignore") && !is_sysctl_set(&interface, "arp_filter");
        let filters_by_route = has_strict_rp_filter(&interface)
            || sysctl_values(&interface, "arp_filter").contains(&Some(1));
        let leaves_by = match link.master {
            // A VRF's traffic is bound to the VRF. Our lookup is not, so it would find another
            // route.
            Some(_) => None,
            None => self.egress_to_neighbour(subnet),
        };
        Wiring {
            interface,
            index: link.index,
            subnet,
            master: link.master,
            answers_for_others,
            filters_by_route,
            leaves_by,
        }
    }

    /// Finds that the kernel drops the packets from `remote` that arrive for the GID `local`. An
    /// adapter takes its packets before the kernel sees them, so this holds only for Soft-RoCE.
    pub fn reverse_path_filter(&self, local: &GidEntry, remote: Ipv6Addr) -> Option<Finding> {
        let link = self.link(local.interface.as_deref()?)?;
        let interface = link.interface.name.clone();
        let remote = IpAddr::from(remote.to_ipv4_mapped()?);
        if link.master.is_some() || !has_strict_rp_filter(&interface) || self.is_own(remote) {
            return None;
        }
        let other = self.egress(local.gid.to_canonical(), remote)?.interface.name.clone();
        (other != interface).then_some(Finding::ReversePathFilter { interface, remote, other })
    }

    /// Finds that `address` is on the subnet of an interface in a VRF, which our sockets are not in.
    pub fn vrf_in_the_way(&self, address: SocketAddr) -> Option<Finding> {
        let is_on_subnet = |link: &&NetDevice| {
            link.interface.addresses.iter().any(|subnet| subnet.contains(&address.ip()))
        };
        let link = self.links.iter().find(is_on_subnet)?;
        let vrf = self.vrf_of(link)?;
        let is_inside = source_towards(address).is_ok_and(|source| link.interface.has(source));
        let interface = link.interface.name.clone();
        (!is_inside).then_some(Finding::InVrf { address: address.ip(), interface, vrf })
    }

    pub fn vrf_of(&self, link: &NetDevice) -> Option<String> {
        let master = self.links.iter().find(|other| Some(other.index) == link.master)?;
        (master.kind == Some(InfoKind::Vrf)).then(|| master.interface.name.clone())
    }

    /// Returns the interfaces that have the port's cables: its own, or the members of its bond.
    pub fn cabled_links(&self, port: &Port) -> Vec<&NetDevice> {
        let names: Vec<_> = match self.bond_of(port) {
            Some(bond) => bond.members.into_iter().map(|member| member.name).collect(),
            None => port.interfaces.iter().take(1).map(|own| own.name.clone()).collect(),
        };
        names.iter().filter_map(|name| self.link(name)).collect()
    }

    fn is_own(&self, address: IpAddr) -> bool {
        self.links.iter().any(|link| link.interface.has(address))
    }

    /// Returns whether the default route leaves through the interface that has `address`.
    pub fn leads_outside(&self, address: IpAddr) -> bool {
        // Nothing is sent to `far`, and only the default route is likely to cover it.
        let (any, far): (IpAddr, IpAddr) = match address {
            IpAddr::V4(_) => ([0; 4].into(), [240, 0, 0, 1].into()),
            IpAddr::V6(_) => ([0; 16].into(), [0x4000, 0, 0, 0, 0, 0, 0, 1].into()),
        };
        self.egress(any, far).is_some_and(|link| link.interface.has(address))
    }

    fn egress_to_neighbour(&self, subnet: IpNet) -> Option<String> {
        let neighbour = subnet.hosts().find(|&host| !self.is_own(host))?;
        self.egress(subnet.addr(), neighbour).map(|link| link.interface.name.clone())
    }

    /// Returns the interface through which the kernel would send a packet.
    fn egress(&self, from: IpAddr, to: IpAddr) -> Option<&NetDevice> {
        let route = route(from, to, None).ok().flatten()?;
        let index = route.attributes.iter().find_map(|attribute| match attribute {
            RouteAttribute::Oif(index) => Some(*index),
            _ => None,
        })?;
        self.links.iter().find(|link| link.index == index)
    }

    pub fn routes(&self) -> impl Routes {
        |from: &GidEntry, to| self.has_route(from, to)
    }

    /// Returns false only if the kernel says that `to` is unreachable, and not if the lookup fails.
    fn has_route(&self, from: &GidEntry, to: Ipv6Addr) -> bool {
        let link = from.interface.as_deref().and_then(|name| self.link(name));
        let Some(link) = link else { return true };
        let found = route(from.gid.to_canonical(), to.to_canonical(), Some(link.index));
        !matches!(
            found.err().and_then(|error| error.raw_os_error()),
            Some(libc::ENETUNREACH | libc::EHOSTUNREACH)
        )
    }
}

/// Returns an IPv4 setting's value for all interfaces, and for this one.
fn sysctl_values(interface: &str, setting: &str) -> [Option<u32>; 2] {
    ["all", interface].map(|scope| {
        text(format!("/proc/sys/net/ipv4/conf/{scope}/{setting}").into())?.parse().ok()
    })
}

/// Returns whether an IPv4 setting is on, for this interface or for all. In doubt it is on.
fn is_sysctl_set(interface: &str, setting: &str) -> bool {
    sysctl_values(interface, setting) != [Some(0); 2]
}

/// The greater of the two values counts. 1 is a strict filter, and 2 a loose one.
pub fn rp_filter(interface: &str) -> Option<u32> {
    let [all, own] = sysctl_values(interface, "rp_filter");
    all.max(Some(own?))
}

fn has_strict_rp_filter(interface: &str) -> bool {
    rp_filter(interface) == Some(1)
}

/// Returns the address from which our sockets would call `address`. Nothing is sent.
fn source_towards(address: SocketAddr) -> io::Result<IpAddr> {
    let any: IpAddr = if address.is_ipv4() { [0; 4].into() } else { [0; 16].into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(address)?;
    Ok(socket.local_addr()?.ip())
}

fn read_links() -> io::Result<Vec<NetDevice>> {
    let links = netlink::links()?;
    let addresses = netlink::addresses()?;
    Ok(links.into_iter().filter_map(|link| net_device(link, &addresses)).collect())
}

fn net_device(link: LinkMessage, all_addresses: &[AddressMessage]) -> Option<NetDevice> {
    let mut name = None;
    let mut hardware_address = Vec::new();
    let mut master = None;
    let mut kind = None;
    for attribute in link.attributes {
        match attribute {
            LinkAttribute::IfName(value) => name = Some(value),
            LinkAttribute::Address(value) => hardware_address = value,
            LinkAttribute::Controller(value) => master = Some(value),
            LinkAttribute::LinkInfo(info) => {
                if let [LinkInfo::Kind(value)] = &info[..] {
                    kind = Some(value.clone());
                }
            }
            _ => {}
        }
    }
    let index = link.header.index;
    let addresses = all_addresses.iter().filter(|address| address.header.index == index);
    let is_duplicate =
        |address: &&AddressMessage| address.header.flags.contains(AddressHeaderFlags::Dadfailed);
    let duplicates = addresses.clone().filter(is_duplicate).filter_map(local_address);
    let duplicates = duplicates.map(|subnet| subnet.addr()).collect();
    let interface = Interface {
        name: name?,
        up: link.header.flags.contains(LinkFlags::Up),
        addresses: addresses.filter_map(local_address).collect(),
    };
    let loopback = link.header.flags.contains(LinkFlags::Loopback);
    let has_link = link.header.flags.contains(LinkFlags::LowerUp);
    Some(NetDevice {
        index,
        interface,
        hardware_address,
        loopback,
        duplicates,
        master,
        kind,
        has_link,
    })
}

fn local_address(message: &AddressMessage) -> Option<IpNet> {
    let mut local = None;
    let mut address = None;
    for attribute in &message.attributes {
        match attribute {
            AddressAttribute::Local(value) => local = Some(*value),
            AddressAttribute::Address(value) => address = Some(*value),
            _ => {}
        }
    }
    // On a point-to-point link, IFA_ADDRESS is the address of the other end.
    IpNet::new(local.or(address)?, message.header.prefix_len).ok()
}

/// Makes the route lookup that the kernel's RDMA core makes, with every rule and table.
fn route(from: IpAddr, to: IpAddr, through: Option<u32>) -> io::Result<Option<RouteMessage>> {
    let (family, prefix_length) = match to {
        IpAddr::V4(_) => (AddressFamily::Inet, 32),
        IpAddr::V6(_) => (AddressFamily::Inet6, 128),
    };
    let mut query = RouteMessage::default();
    query.header.address_family = family;
    query.header.source_prefix_length = prefix_length;
    query.header.destination_prefix_length = prefix_length;
    // Without this flag, IPv4 assumes that a destination with no route is on the link.
    query.header.flags = RouteFlags::FibMatch;
    query.attributes.push(RouteAttribute::Source(from.into()));
    query.attributes.push(RouteAttribute::Destination(to.into()));
    if let Some(index) = through {
        query.attributes.push(RouteAttribute::Oif(index));
    }
    netlink::route(query)
}
