//! Choosing a GID on RoCE.

use crate::diagnosis::{GidEntry, GidType};
use crate::facts::{Interface, Port, Routes, is_link_local};
use std::net::{IpAddr, Ipv6Addr};

/// The address family of a GID, in order of preference. GIDs of different families cannot reach
/// each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Ipv4,
    GlobalIpv6,
    LinkLocal,
}

pub fn family(gid: Ipv6Addr) -> Family {
    match gid.to_ipv4_mapped() {
        Some(_) => Family::Ipv4,
        None if gid.is_unicast_link_local() => Family::LinkLocal,
        None => Family::GlobalIpv6,
    }
}

/// How a local GID can reach a remote one, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    OnSubnet,
    Routed,
    NoRoute,
    OtherFamily,
}

pub fn reach(port: &Port, from: &GidEntry, to: Ipv6Addr, routes: &impl Routes) -> Reach {
    let on_subnet = port.subnet(from).is_some_and(|subnet| subnet.contains(&to.to_canonical()));
    if family(from.gid) != family(to) {
        Reach::OtherFamily
    } else if on_subnet || family(to) == Family::LinkLocal {
        Reach::OnSubnet
    } else if from.kind == GidType::RoceV2 && routes(from, to) {
        Reach::Routed
    } else {
        Reach::NoRoute
    }
}

/// Returns the port's GID on the subnet of `peer`, and prefers RoCE v2.
pub fn on_subnet_of(port: &Port, peer: Ipv6Addr) -> Option<&GidEntry> {
    let has_peer = |entry| port.subnet(entry).is_some_and(|own| own.contains(&peer.to_canonical()));
    usable(port).filter(|&entry| has_peer(entry)).min_by_key(|entry| entry.kind != GidType::RoceV2)
}

/// Returns the GIDs that an address handle can name with its eight-bit index.
pub fn usable(port: &Port) -> impl Iterator<Item = &GidEntry> {
    port.gids.iter().filter(|entry| entry.index <= u8::MAX.into())
}

/// Chooses the best GID for reaching `peer`. `tcp` is the local address of the TCP connection.
pub fn choose<'port>(
    port: &'port Port,
    peer: Option<Ipv6Addr>,
    tcp: Option<IpAddr>,
    routes: &impl Routes,
) -> Option<&'port GidEntry> {
    let tcp_interface = tcp.and_then(|tcp| port.interface_with(tcp)).map(|found| &found.name);
    usable(port).min_by_key(|entry| {
        (
            entry.interface.is_none(),
            peer.map(|peer| reach(port, entry, peer, routes)),
            entry.kind != GidType::RoceV2,
            is_link_local(entry.gid.into()),
            entry.interface.as_ref() != tcp_interface,
            family(entry.gid),
            tcp != Some(entry.gid.to_canonical()),
        )
    })
}

/// Returns the address that makes rdma_cm use this port. On RoCE that is the address of the GID.
pub fn for_rdma_cm(
    port: &Port,
    gid_index: Option<u32>,
    tcp: Option<IpAddr>,
    peer: Option<IpAddr>,
) -> Option<(&Interface, IpAddr)> {
    if port.is_roce() {
        let entry = port.gid(gid_index?)?;
        return Some((port.interface(entry.interface.as_deref()?)?, port.subnet(entry)?.addr()));
    }
    let all =
        port.interfaces.iter().flat_map(|one| one.addresses.iter().map(move |own| (one, own)));
    let best = all.min_by_key(|(_, subnet)| {
        let own = subnet.addr();
        let other_family = peer.is_some_and(|peer| peer.is_ipv4() != own.is_ipv4());
        let other_subnet = peer.is_some_and(|peer| !subnet.contains(&peer));
        (other_family, other_subnet, is_link_local(own), tcp != Some(own), own.is_ipv6())
    });
    best.map(|(interface, subnet)| (interface, subnet.addr()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::made_up::{gid, roce, routes, survey};

    #[test]
    fn the_gid_is_the_one_that_can_reach_the_peer() {
        const TWO: &str = "eth0=10.0.0.1/24 eth0.7=10.7.0.1/24";
        for (table, peer, tcp, routed, expected) in [
            // With nothing known, RoCE v2 is preferred, then IPv4, and link-local comes last.
            ("e=fe80::1/64 e=2001:db8::1/64 v1:e=10.0.0.1/24 e=10.0.0.1/24", "", "", "", 3),
            ("e=fe80::1/64 e=2001:db8::1/64 v1:e=10.0.0.1/24", "", "", "", 1),
            ("v1:e=10.0.0.1/24 e=fe80::1/64", "", "", "", 1),
            ("e=169.254.3.4/16 e=2001:db8::1/64", "", "", "", 1),
            // A pod sees the host's addresses and other pods', without their interfaces.
            ("=10.0.0.1/24 =10.0.0.2/24 net1=10.0.0.3/24", "10.0.0.9", "", "", 2),
            ("=10.0.0.1/24 net1=fe80::1/64", "", "", "", 1),
            // The TCP connection's interface is preferred, and then its address.
            (TWO, "", "10.7.0.1", "", 1),
            ("e=10.0.0.1/24 e=10.0.0.2/24", "", "10.0.0.2", "", 1),
            ("e=2001:db8::1/64 e=10.0.0.1/24", "", "2001:db8::1", "", 1),
            ("e=10.0.0.1/24 e.7=2001:db8::1/64", "", "2001:db8::1", "", 1),
            // The peer's family, its subnet and a route to it count for more than TCP does.
            ("e=10.0.0.1/24 e=fe80::1/64", "fe80::2", "10.0.0.1", "", 1),
            ("e=10.0.0.1/24 e=2001:db8::1/64", "2001:db9::2", "", "", 1),
            (TWO, "10.7.0.2", "10.0.0.1", "eth0", 1),
            (TWO, "10.9.0.2", "10.0.0.1", "eth0.7", 1),
            ("v1:a=10.0.0.1/24 v1:b=10.7.0.1/24", "10.9.0.2", "", "b", 0),
            ("a=10.0.0.1/24 v1:b=10.7.0.1/24", "10.7.0.2", "", "", 1),
        ] {
            let port = roce("mlx5_0", table);
            let peer = (!peer.is_empty()).then(|| gid(peer));
            let chosen = choose(&port, peer, tcp.parse().ok(), &routes(routed));
            assert_eq!(chosen.map(|entry| entry.index), Some(expected), "{table} to {peer:?}");
        }
    }

    #[test]
    fn rdma_cm_gets_the_gids_address_or_the_one_nearest_to_the_peer() {
        const THREE: &str = "e=fe80::1/64 e=10.0.0.1/24 e.7=10.7.0.1/24";
        for (kind, tcp, peer, expected) in [
            ("", "10.0.0.1", "10.0.0.2", "fe80::1"),
            ("iwarp ", "", "", "10.0.0.1"),
            ("iwarp ", "10.7.0.1", "", "10.7.0.1"),
            ("ib ", "10.0.0.1", "10.7.0.2", "10.7.0.1"),
            ("ib ", "10.7.0.1", "10.9.0.2", "10.7.0.1"),
            ("ib ", "10.7.0.1", "fe80::2", "fe80::1"),
        ] {
            let port = &survey(1, &format!("a {kind}{THREE}"), "").ports[0];
            let chosen = for_rdma_cm(port, Some(0), tcp.parse().ok(), peer.parse().ok());
            assert_eq!(chosen.unwrap().1.to_string(), expected, "{kind}{tcp} to {peer}");
        }
        assert_eq!(for_rdma_cm(&survey(1, "a ib", "").ports[0], None, None, None), None);
    }

    #[test]
    fn an_index_that_no_address_handle_can_hold_is_never_chosen() {
        let mut port = roce("mlx5_0", "e=10.0.0.1/24");
        port.gids[0].index = 256;
        assert_eq!(choose(&port, None, None, &routes("")), None);
    }
}
