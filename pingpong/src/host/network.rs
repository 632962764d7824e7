//! This namespace's interfaces, their addresses, and the routes through them.

use super::netlink::{self, Reply};
use super::sysfs::text;
use crate::causes::gid::is_link_local;
use crate::diagnosis::GidEntry;
use crate::facts::{Interface, Routes, Wiring};
use ipnet::IpNet;
use netlink_packet_core::{DefaultNla, Emitable, parse_ip, parse_string};
use std::io;
use std::net::{IpAddr, Ipv6Addr};

/// The sizes of `ifinfomsg`, `ifaddrmsg` and `rtmsg`.
type LinkReply = Reply<16>;
type AddressReply = Reply<8>;
type RouteReply = Reply<12>;

pub struct NetDevice {
    pub index: u32,
    pub interface: Interface,
    pub hardware_address: Vec<u8>,
    pub loopback: bool,
    master: Option<u32>,
}

pub struct Network {
    /// Empty where a sandbox refuses to tell.
    pub links: Vec<NetDevice>,
}

impl Network {
    pub fn read() -> Self {
        let read = || -> io::Result<Vec<NetDevice>> {
            let (links, addresses) =
                (netlink::dump(libc::RTM_GETLINK)?, netlink::dump(libc::RTM_GETADDR)?);
            Ok(links.iter().filter_map(|reply| link(reply, &addresses)).collect())
        };
        Self { links: read().unwrap_or_default() }
    }

    pub fn link(&self, name: &str) -> Option<&NetDevice> {
        self.links.iter().find(|link| link.interface.name == name)
    }

    pub fn wiring(&self) -> Vec<Wiring> {
        let up = self.links.iter().filter(|link| link.interface.up);
        let all =
            up.flat_map(|link| link.interface.addresses.iter().map(move |&subnet| (link, subnet)));
        let wire = |(link, subnet): (&NetDevice, IpNet)| {
            let NetDevice { index, master, .. } = *link;
            let interface = link.interface.name.clone();
            let is_set = |setting: &str| {
                let value =
                    |scope: &str| text(format!("/proc/sys/net/ipv4/conf/{scope}/{setting}").into());
                ["all", &interface].into_iter().any(|scope| value(scope).as_deref() != Some("0"))
            };
            let answers_for_others = !is_set("arp_ignore") && !is_set("arp_filter");
            // A VRF's traffic is bound to it, which this lookup is not.
            let leaves_by = master.is_none().then(|| self.way_to_neighbour(subnet)).flatten();
            Wiring { interface, index, subnet, master, answers_for_others, leaves_by }
        };
        all.filter(|(_, subnet)| subnet.addr().is_ipv4() && !is_link_local(subnet.addr()))
            .map(wire)
            .collect()
    }

    /// Whether the default route leaves by the interface that has this address.
    pub fn leads_outside(&self, address: IpAddr) -> bool {
        // Nothing is sent, and no other route is likely to cover these.
        let (any, far): (IpAddr, IpAddr) = match address {
            IpAddr::V4(_) => ([0; 4].into(), [240, 0, 0, 1].into()),
            IpAddr::V6(_) => ([0; 16].into(), [0x4000, 0, 0, 0, 0, 0, 0, 1].into()),
        };
        self.way(any, far)
            .is_some_and(|link| link.interface.addresses.iter().any(|own| own.addr() == address))
    }

    fn way_to_neighbour(&self, subnet: IpNet) -> Option<String> {
        let own = || self.links.iter().flat_map(|link| &link.interface.addresses);
        let neighbour = subnet.hosts().find(|host| own().all(|own| own.addr() != *host))?;
        self.way(subnet.addr(), neighbour).map(|link| link.interface.name.clone())
    }

    fn way(&self, from: IpAddr, to: IpAddr) -> Option<&NetDevice> {
        let index = route(from, to, None).ok()?.first()?.number(libc::RTA_OIF)?;
        self.links.iter().find(|link| link.index == index)
    }

    pub fn routes(&self) -> impl Routes {
        |from: &GidEntry, to| self.has_route(from, to)
    }

    /// Only the kernel's own "no" counts as one.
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

fn link(reply: &LinkReply, addresses: &[AddressReply]) -> Option<NetDevice> {
    let (index, flags) = (reply.word(4), reply.word(8));
    let address = |reply: &AddressReply| {
        // On a point-to-point link, IFA_ADDRESS is the other end's.
        let own = reply.attribute(libc::IFA_LOCAL).or(reply.attribute(libc::IFA_ADDRESS))?;
        IpNet::new(parse_ip(own).ok()?, reply.header[1]).ok()
    };
    let interface = Interface {
        name: parse_string(reply.attribute(libc::IFLA_IFNAME)?).ok()?,
        up: flags & libc::IFF_UP as u32 != 0,
        addresses: addresses
            .iter()
            .filter(|one| one.word(4) == index)
            .filter_map(address)
            .collect(),
    };
    let hardware_address = reply.attribute(libc::IFLA_ADDRESS).unwrap_or_default().into();
    let (loopback, master) =
        (flags & libc::IFF_LOOPBACK as u32 != 0, reply.number(libc::IFLA_MASTER));
    Some(NetDevice { index, interface, hardware_address, loopback, master })
}

/// The lookup that the kernel's RDMA core makes, with every rule and table.
fn route(from: IpAddr, to: IpAddr, through: Option<u32>) -> io::Result<Vec<RouteReply>> {
    /// Without it, IPv4 takes whatever has no route to be on the link.
    const RTM_F_FIB_MATCH: u32 = 0x2000;
    let (family, bits) = if to.is_ipv4() { (libc::AF_INET, 32) } else { (libc::AF_INET6, 128) };
    let octets = |address: IpAddr| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let mut body = vec![family as u8, bits, bits, 0, 0, 0, 0, 0];
    body.extend(RTM_F_FIB_MATCH.to_ne_bytes());
    let mut attributes = vec![
        DefaultNla::new(libc::RTA_SRC, octets(from)),
        DefaultNla::new(libc::RTA_DST, octets(to)),
    ];
    attributes
        .extend(through.map(|index| DefaultNla::new(libc::RTA_OIF, index.to_ne_bytes().into())));
    attributes.emit(&mut body).map_err(io::Error::other)?;
    netlink::ask(libc::RTM_GETROUTE, 0, body)
}
