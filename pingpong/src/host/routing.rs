//! The gateways that routes lead through, and the neighbours that have not answered.

use super::netlink;
use super::network::{NetDevice, Network, rp_filter};
use crate::facts::{Port, Routing};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteVia,
};
use std::net::IpAddr;

/// The most gateways, and the most silent neighbours, that are kept for a port.
const MAX_ADDRESSES: usize = 16;

pub struct RoutingTables {
    hops: Vec<NextHop>,
    /// Each has the index of its interface.
    silent_neighbours: Vec<(u32, IpAddr)>,
}

struct NextHop {
    interface: u32,
    gateway: Option<IpAddr>,
    /// Its rank among the main table's default routes, if it belongs to one. A rail may have a
    /// default route in a table of its own.
    default_rank: Option<DefaultRank>,
}

/// The least is the route that most traffic takes. Any network may offer a further one by DHCP or
/// by router advertisements.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DefaultRank {
    is_ipv6: bool,
    metric: u32,
}

impl RoutingTables {
    pub fn read() -> Self {
        let routes = netlink::routes().unwrap_or_default();
        let neighbours = netlink::neighbours().unwrap_or_default();
        Self {
            hops: routes.iter().flat_map(next_hops).collect(),
            silent_neighbours: neighbours.iter().filter_map(silent_neighbour).collect(),
        }
    }

    pub fn of(&self, port: &Port, network: &Network) -> Routing {
        let links: Vec<&NetDevice> =
            port.interfaces.iter().filter_map(|interface| network.link(&interface.name)).collect();
        let is_own = |index: u32| links.iter().any(|link| link.index == index);
        let hops = || self.hops.iter().filter(|hop| is_own(hop.interface));
        let mut gateways: Vec<_> = hops().filter_map(|hop| hop.gateway).collect();
        gateways.sort_unstable();
        gateways.dedup();
        gateways.truncate(MAX_ADDRESSES);
        let silent = self.silent_neighbours.iter().filter(|(index, _)| is_own(*index));
        let mut silent_neighbours: Vec<_> = silent.map(|&(_, address)| address).collect();
        silent_neighbours.sort_by_key(|address| (!gateways.contains(address), *address));
        silent_neighbours.truncate(MAX_ADDRESSES);
        let addressed = links.iter().find(|link| link.interface.routable_subnet().is_some());
        let best = self.hops.iter().filter_map(|hop| hop.default_rank).min();
        Routing {
            default_route: best.is_some() && hops().any(|hop| hop.default_rank == best),
            gateways,
            silent_neighbours,
            vrf: addressed.and_then(|link| network.vrf_of(link)),
            rp_filter: addressed.and_then(|link| rp_filter(&link.interface.name)),
            duplicate_addresses: links.iter().flat_map(|link| link.duplicates.clone()).collect(),
        }
    }
}

fn next_hops(route: &RouteMessage) -> Vec<NextHop> {
    let header = &route.header;
    let is_default =
        header.destination_prefix_length == 0 && header.table == RouteHeader::RT_TABLE_MAIN;
    let metric = route.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Priority(metric) => Some(*metric),
        _ => None,
    });
    let is_ipv6 = header.address_family == AddressFamily::Inet6;
    let default_rank = is_default.then_some(DefaultRank { is_ipv6, metric: metric.unwrap_or(0) });
    let hop =
        |interface, attributes| NextHop { interface, gateway: gateway(attributes), default_rank };
    let mut hops = Vec::new();
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Oif(index) => hops.push(hop(*index, &route.attributes)),
            RouteAttribute::MultiPath(paths) => {
                hops.extend(paths.iter().map(|path| hop(path.interface_index, &path.attributes)));
            }
            _ => {}
        }
    }
    hops
}

fn gateway(attributes: &[RouteAttribute]) -> Option<IpAddr> {
    attributes.iter().find_map(|attribute| match *attribute {
        RouteAttribute::Gateway(RouteAddress::Inet(address)) => Some(address.into()),
        RouteAttribute::Gateway(RouteAddress::Inet6(address))
        | RouteAttribute::Via(RouteVia::Inet6(address)) => Some(address.into()),
        _ => None,
    })
}

fn silent_neighbour(neighbour: &NeighbourMessage) -> Option<(u32, IpAddr)> {
    let address = match *neighbour.attributes.first()? {
        NeighbourAttribute::Destination(NeighbourAddress::Inet(address)) => address.into(),
        NeighbourAttribute::Destination(NeighbourAddress::Inet6(address)) => address.into(),
        _ => return None,
    };
    (neighbour.header.state == NeighbourState::Failed)
        .then_some((neighbour.header.ifindex, address))
}
