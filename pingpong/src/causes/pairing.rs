//! Choosing the two ends of a path, as the kernel would.

use super::gid::{self, Family, Reach, family};
use super::mates;
use crate::diagnosis::{End, Finding, GidEntry, GidType, Kind, Place, Result};
use crate::facts::{Port, PortKind, Routes, Survey, is_link_local};
use crate::settings::Protocol;
use ipnet::IpNet;
use std::net::{IpAddr, Ipv6Addr};

/// The most addresses that are considered on each side.
const MAX_CANDIDATES: usize = 512;
/// The most pairs of addresses for which the kernel is asked for a route.
const MAX_ROUTE_QUERIES: usize = 64;

/// Chooses a port at a time when at most the peer's LID and GID are known.
pub fn first_port(
    ports: &[Port],
    tcp: Option<IpAddr>,
    peer: Option<(u16, Option<Ipv6Addr>)>,
) -> Option<&Port> {
    ports.iter().min_by_key(|port| {
        let other_link = peer.is_some_and(|(lid, _)| (port.lid == 0) != (lid == 0));
        let remote = peer.and_then(|(_, gid)| gid).filter(|&gid| !is_link_local(gid.into()));
        let on_subnet = remote.is_some_and(|remote| gid::on_subnet_of(port, remote).is_some());
        let carries_tcp = tcp.is_some_and(|tcp| port.interface_with(tcp).is_some());
        let unaddressed = port.ethernet && !port.has_routable_gid();
        (port.iwarp, !port.is_active(), other_link, !on_subnet, !carries_tcp, unaddressed)
    })
}

/// Chooses the client's end and the server's. `routes` are the client's.
pub fn best(client: &Survey, server: &Survey, routes: &impl Routes) -> Option<[End; 2]> {
    let sides = [client, server].map(candidates);
    let pairs = ranked(&sides, &Rails::of(client, server));
    let first = pairs.first()?;
    let equals = pairs.iter().take_while(|pair| pair.preference == first.preference);
    let routed = equals.take(MAX_ROUTE_QUERIES).find(|pair| pair.is_routed(routes));
    Some(routed.unwrap_or(first).ends())
}

/// Returns the protocol that both ends speak. It is an error if they differ.
pub fn protocol(surveys: &[Survey; 2], ends: &[End; 2]) -> Result<Protocol> {
    let of =
        |side: usize| surveys[side].port(&ends[side]).map_or(Protocol::InfiniBand, Port::protocol);
    let name = |side: usize| format!("{} on {}", ends[side].device, surveys[side].host);
    let finding = match (of(0), of(1)) {
        (client, server) if client == server => return Ok(client),
        (Protocol::Iwarp, _) => Finding::IwarpWithOther { iwarp: name(0), other: name(1) },
        _ => Finding::IwarpWithOther { iwarp: name(1), other: name(0) },
    };
    Err(Kind::Mismatch.because(finding))
}

/// Returns other pairs of ends that may work, the most likely first.
pub fn alternatives(client: &Survey, server: &Survey, routes: &impl Routes) -> Vec<[End; 2]> {
    let sides = [client, server].map(candidates);
    let using = [client, server].map(|side| side.using.clone());
    let changed_ports = |pair: &EndPair| {
        let same_port =
            |(end, using): &(End, &End)| (&end.device, end.port) == (&using.device, using.port);
        2 - pair.ends().into_iter().zip(&using).filter(same_port).count()
    };
    let mut pairs = ranked(&sides, &Rails::of(client, server));
    let kind_in_use = |side: &Survey| side.port(&side.using).map(|port| port.kind);
    let kind_in_use = kind_in_use(client).max(kind_in_use(server)).unwrap_or_default();
    // The front end is no substitute for a rail.
    pairs.retain(|pair| pair.client.port.kind.max(pair.server.port.kind) <= kind_in_use);
    pairs.retain(|pair @ EndPair { client: near, server: far, preference, .. }| {
        // A port that sends to itself is no substitute for two ports, and link-local addresses do
        // not identify a rail.
        let to_itself =
            client.host == server.host && near.port == far.port && changed_ports(pair) > 0;
        let unknown_rail = preference.link_local && changed_ports(pair) > 0;
        let in_use = pair.ends() == using || !near.port.ethernet && changed_ports(pair) == 0;
        // iWARP has no datagrams to probe with.
        !(preference.inactive
            || preference.foreign
            || to_itself
            || unknown_rail
            || in_use
            || near.port.iwarp)
    });
    pairs.sort_by_cached_key(|pair| {
        let Preference { link_local, affinity, .. } = pair.preference;
        (
            link_local,
            affinity,
            changed_ports(pair),
            pair.client.port.device != pair.server.port.device,
        )
    });
    let routed = pairs.iter().take(MAX_ROUTE_QUERIES).filter(|pair| pair.is_routed(routes));
    routed.map(EndPair::ends).collect()
}

/// Returns whether the client's and the server's addresses on Ethernet are in one subnet.
pub fn share_a_subnet([client, _]: &[Survey; 2], [near, far]: &[Place; 2]) -> bool {
    let subnet =
        client.port(&near.end).and_then(|port| port.subnet(port.gid(near.end.gid_index?)?));
    subnet.zip(far.address).is_some_and(|(subnet, address)| subnet.contains(&address))
}

/// Returns a finding if the two GIDs in use are of different RoCE versions.
pub fn other_versions(sides: &[Survey; 2]) -> Option<Finding> {
    let [client, server] = sides.each_ref().map(|side| {
        let port = side.port(&side.using).filter(|port| port.ethernet)?;
        Some(port.gid(side.using.gid_index?)?.kind)
    });
    let (client, server) = client.zip(server)?;
    (client != server).then_some(Finding::RoceVersions { client, server })
}

/// A port, with one of its GIDs if it is RoCE.
struct EndCandidate<'facts> {
    port: &'facts Port,
    /// The port's position in its survey.
    position: usize,
    entry: Option<&'facts GidEntry>,
    subnets: Vec<IpNet>,
    /// Whether the candidate's interface has the TCP connection's address.
    carries_tcp: bool,
    is_tcp_address: bool,
}

fn candidates(survey: &Survey) -> Vec<EndCandidate<'_>> {
    let mut all = Vec::new();
    for (position, port) in survey.ports.iter().enumerate() {
        let tcp = if port.kind == PortKind::FrontEnd { None } else { survey.tcp };
        let tcp_interface = tcp.and_then(|tcp| port.interface_with(tcp));
        if port.is_roce() {
            all.extend(gid::usable(port).map(|entry| EndCandidate {
                port,
                position,
                entry: Some(entry),
                subnets: if is_link_local(entry.gid.into()) {
                    Vec::new()
                } else {
                    port.subnet(entry).into_iter().collect()
                },
                carries_tcp:
                    tcp_interface.is_some_and(|tcp| entry.interface.as_ref() == Some(&tcp.name)),
                is_tcp_address: survey.tcp == Some(entry.gid.to_canonical()),
            }));
        } else {
            let carries_tcp = tcp_interface.is_some();
            all.push(EndCandidate {
                port,
                position,
                entry: None,
                subnets: mates::subnets(port),
                carries_tcp,
                is_tcp_address: carries_tcp,
            });
        }
    }
    all.truncate(MAX_CANDIDATES);
    all
}

/// What the two surveys show of the rails as a whole.
struct Rails {
    mates: Vec<[usize; 2]>,
    /// Whether both hosts have ports of several kinds. Otherwise, one host's only network may be
    /// the other's storage network.
    have_kinds: bool,
    /// Whether the client has named a port, on either side.
    are_named: bool,
}

impl Rails {
    fn of(client: &Survey, server: &Survey) -> Self {
        let has_kinds = |side: &Survey| side.ports.iter().any(|port| !port.kind.is_compute());
        Self {
            mates: mates::find(&client.ports, &server.ports),
            have_kinds: has_kinds(client) && has_kinds(server),
            are_named: client.named.is_some(),
        }
    }
}

/// The evidence that two ends belong together, from the strongest to the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Affinity {
    BothCarryTcp,
    OnServersTcpSubnet,
    OnOneSubnet,
    None,
}

/// Why the user means this pair of ends, from the strongest reason to the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Intent {
    /// The server's end has the called address, and the client's is its mate.
    CalledRail,
    /// The server's end has the called address, and the client's leads there.
    CalledPort,
    /// One end was named, and the other is its mate.
    NamedRail,
    None,
}

/// The sort key of a pair of ends. The least is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    /// The rail that was meant wins even if it is down, so that another rail cannot pass the test
    /// in its place.
    intent: Intent,
    inactive: bool,
    /// Whether the two ports' kinds differ, and the less preferred of them.
    kinds: (bool, PortKind),
    foreign: bool,
    affinity: Affinity,
    link_local: bool,
}

/// What orders the pairs that are equally meant. The least is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "each is one step of the order")]
struct TieBreak {
    iwarp: bool,
    /// Whether the GIDs are not of RoCE v2, and their family.
    address: (bool, Family),
    not_mates: bool,
    /// On InfiniBand, a shared IP subnet says more than a shared prefix.
    off_ip_subnet: bool,
    off_subnet: bool,
    kind: PortKind,
    /// Whether the server's interface, the server's address and the client's are not the call's.
    unlike_tcp: [bool; 3],
}

impl TieBreak {
    fn of(pair @ EndPair { client, server, .. }: &EndPair) -> Self {
        let address = client.entry.map(|entry| (entry.kind != GidType::RoceV2, family(entry.gid)));
        let overlaps = mates::overlap(&client.subnets, &server.subnets);
        Self {
            iwarp: client.port.iwarp,
            address: address.unwrap_or((false, Family::Ipv4)),
            not_mates: !pair.are_mates,
            off_ip_subnet: !server.subnets.is_empty() && !overlaps,
            off_subnet: !pair.shares_a_subnet(),
            kind: client.port.kind.max(server.port.kind),
            unlike_tcp: [!server.carries_tcp, !server.is_tcp_address, !client.is_tcp_address],
        }
    }
}

struct EndPair<'facts> {
    client: &'facts EndCandidate<'facts>,
    server: &'facts EndCandidate<'facts>,
    are_mates: bool,
    preference: Preference,
}

/// Returns the pairs that could communicate at all, the best first. Equal pairs stay in the order
/// of their devices.
fn ranked<'facts>(
    [clients, servers]: &'facts [Vec<EndCandidate>; 2],
    rails: &Rails,
) -> Vec<EndPair<'facts>> {
    let all = clients.iter().flat_map(|client| servers.iter().map(move |server| (client, server)));
    let mut pairs: Vec<_> =
        all.filter_map(|(client, server)| EndPair::new(client, server, rails)).collect();
    pairs.sort_by_cached_key(|pair| (pair.preference, TieBreak::of(pair)));
    pairs
}

impl<'facts> EndPair<'facts> {
    fn new(
        client: &'facts EndCandidate,
        server: &'facts EndCandidate,
        rails: &Rails,
    ) -> Option<Self> {
        let protocol = |end: &EndCandidate| {
            (end.port.iwarp, end.entry.map(|entry| (entry.kind, family(entry.gid))))
        };
        if protocol(client) != protocol(server) {
            return None;
        }
        let any =
            |test: fn(&GidEntry) -> bool| client.entry.into_iter().chain(server.entry).any(test);
        let [near, far] = [client.port.kind, server.port.kind];
        let preference = Preference {
            intent: Intent::None,
            inactive: !(client.port.is_active() && server.port.is_active()),
            kinds: if rails.have_kinds { (near != far, near.max(far)) } else { Default::default() },
            foreign: any(|entry| entry.interface.is_none()),
            affinity: Affinity::None,
            link_local: any(|entry| is_link_local(entry.gid.into()))
                || client.port.iwarp && (client.subnets.is_empty() || server.subnets.is_empty()),
        };
        let are_mates = rails.mates.contains(&[client.position, server.position]);
        let mut pair = Self { client, server, are_mates, preference };
        pair.preference.affinity =
            match (client.carries_tcp, server.carries_tcp, pair.shares_a_subnet()) {
                (true, true, _) => Affinity::BothCarryTcp,
                (_, true, true) => Affinity::OnServersTcpSubnet,
                (_, _, true) => Affinity::OnOneSubnet,
                _ => Affinity::None,
            };
        pair.preference.intent = match pair.preference.affinity {
            _ if are_mates && server.carries_tcp => Intent::CalledRail,
            Affinity::BothCarryTcp | Affinity::OnServersTcpSubnet => Intent::CalledPort,
            _ if are_mates && rails.are_named => Intent::NamedRail,
            _ => Intent::None,
        };
        Some(pair)
    }

    /// On InfiniBand without IPoIB, the subnet is the prefix of the port's GID.
    fn shares_a_subnet(&self) -> bool {
        let Self { client: near, server: far, .. } = self;
        if !near.port.ethernet && (near.subnets.is_empty() || far.subnets.is_empty()) {
            let prefix =
                |end: &EndCandidate| end.port.gid(0).map(|entry| entry.gid.to_bits() >> 64);
            return prefix(near) == prefix(far);
        }
        mates::overlap(&near.subnets, &far.subnets)
    }

    fn is_routed(&self, routes: &impl Routes) -> bool {
        match self.client.entry.zip(self.server.entry) {
            Some((from, to)) => gid::reach(self.client.port, from, to.gid, routes) <= Reach::Routed,
            None => self.preference.affinity != Affinity::None,
        }
    }

    fn ends(&self) -> [End; 2] {
        let global = (self.client.port.needs_gid || self.server.port.needs_gid).then_some(0);
        [self.client, self.server]
            .map(|end| end.port.end(end.entry.map(|entry| entry.index).or(global)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::made_up::{gid, routes, survey};

    fn shown(ends: &[End; 2]) -> String {
        let show =
            |end: &End| end.gid_index.map_or(end.device.clone(), |g| format!("{}:{g}", end.device));
        ends.each_ref().map(show).join(" ")
    }

    const RAILS: &str = "a r0=fe80::N/64 r0=10.0.0.N/24, b r1=fe80::1:N/64 r1=10.1.0.N/24";
    const SWAPPED: &str = "a r1=10.1.0.N/24, b r0=10.0.0.N/24";
    const ROUTED: &str = "a r0=fe80::N/64 r0=10.0.N.1/31, b r1=10.1.N.1/31";
    const IPOIB: &str = "a ib ib0=10.0.0.N/24, b ib ib1=10.1.0.N/24";

    #[test]
    fn the_called_address_then_a_shared_subnet_then_the_first_that_is_up() {
        const MIXED: &str = "a iwarp e=192.0.2.N/24, b r0=10.0.0.N/24";
        const VLAN: &str = "a e=10.0.0.N/24 e.7=10.7.0.N/24";
        for (client, server, tcp, routed, expected) in [
            (RAILS, RAILS, ["10.1.0.1", "10.1.0.2"], "", "b:1 b:1"),
            (RAILS, RAILS, ["fe80::1:1", "fe80::1:2"], "", "b:1 b:1"),
            (ROUTED, ROUTED, ["10.1.1.1", "10.1.2.1"], "r0 r1", "b:0 b:0"),
            (IPOIB, IPOIB, ["10.1.0.1", "10.1.0.2"], "", "b b"),
            (VLAN, VLAN, ["10.7.0.1", "10.7.0.2"], "", "a:1 a:1"),
            // The connection leaves through the management network, but goes to a rail's address.
            (RAILS, RAILS, ["", "10.1.0.2"], "", "b:1 b:1"),
            ("a r0=10.0.0.1/24, b down r1=10.1.0.1/24", RAILS, ["", "10.1.0.2"], "", "b:0 b:1"),
            // Only the server's management interface happens to have RDMA.
            (RAILS, "m e=192.0.2.2/24, b r1=10.1.0.2/24", ["", "192.0.2.2"], "r0 r1", "b:1 b:0"),
            (RAILS, RAILS, ["", ""], "", "a:1 a:1"),
            (RAILS, SWAPPED, ["", ""], "", "a:1 b:0"),
            (VLAN, "a e.7=10.7.0.2/24", ["", ""], "", "a:1 a:0"),
            (IPOIB, "a ib ib1=10.1.0.2/24", ["", ""], "", "b a"),
            // -d on one side has left it a single port.
            ("a r0=10.0.0.1/24", RAILS, ["10.1.0.1", "10.1.0.2"], "", "a:0 a:1"),
            (ROUTED, ROUTED, ["", ""], "r0 r1", "a:1 a:1"),
            (ROUTED, ROUTED, ["", ""], "r1", "b:0 b:0"),
            (ROUTED, ROUTED, ["", "10.1.2.1"], "r0 r1", "b:0 b:0"),
            ("a r0=10.0.1.1/31, b down r1=10.1.1.1/31", ROUTED, ["", "10.1.2.1"], "r0", "b:0 b:0"),
            (ROUTED, ROUTED, ["", ""], "", "a:1 a:1"),
            ("a down ib, b ib", "a ib, b ib", ["", ""], "", "b b"),
            ("a ib, b e=10.0.0.1/24", "a ib, b e=10.0.0.2/24", ["", ""], "", "a a"),
            ("a ib, b e=10.0.0.1/24", "a e=10.9.0.2/24", ["", ""], "", "b:0 a:0"),
            ("a v1:e=10.0.0.1/24 e=10.0.0.1/24", "a v1:e=10.0.0.2/24", ["", ""], "", "a:0 a:0"),
            ("a =10.0.0.9/24, b net1=10.1.0.1/24", RAILS, ["", ""], "", "b:0 b:1"),
            ("a ib", RAILS, ["", ""], "", ""),
            (MIXED, MIXED, ["192.0.2.1", "192.0.2.2"], "", "a a"),
            (MIXED, MIXED, ["", ""], "", "b:0 b:0"),
            ("a iwarp e=10.0.0.1/24", RAILS, ["10.0.0.1", "10.0.0.2"], "", ""),
            ("a iwarp e=10.0.0.1/24", IPOIB, ["10.0.0.1", "10.0.0.2"], "", ""),
        ] {
            let sides = [survey(1, client, tcp[0]), survey(2, server, tcp[1])];
            let found = best(&sides[0], &sides[1], &routes(routed));
            assert_eq!(
                found.as_ref().map(shown).unwrap_or_default(),
                expected,
                "{client} to {server}"
            );
        }
    }

    #[test]
    fn alone_a_side_goes_by_the_peers_address_and_then_by_its_own() {
        for (ports, tcp, peer, expected) in [
            (RAILS, "10.1.0.1", None, "b"),
            (RAILS, "", None, "a"),
            (RAILS, "10.1.0.1", Some((0, "10.0.0.2")), "a"),
            (RAILS, "10.1.0.1", Some((0, "fe80::2")), "b"),
            ("a down e=10.0.0.1/24, b e=fe80::1/64, c e=10.2.0.1/24", "", None, "c"),
            ("a e=10.0.0.1/24, b ib", "10.0.0.1", Some((7, "")), "b"),
        ] {
            let side = survey(1, ports, tcp);
            let peer =
                peer.map(|(lid, text): (_, &str)| (lid, (!text.is_empty()).then(|| gid(text))));
            assert_eq!(
                first_port(&side.ports, side.tcp, peer).unwrap().device,
                expected,
                "{ports}"
            );
        }
    }

    #[test]
    fn two_versions_of_roce_are_named_and_the_matching_gid_is_tried() {
        let sides =
            [survey(1, "a e=10.0.0.1/24", ""), survey(2, "a v1:e=10.0.0.2/24 e=10.0.0.2/24", "")];
        assert!(
            other_versions(&sides)
                .unwrap()
                .to_string()
                .contains("RoCE v2 and the server's RoCE v1")
        );
        assert_eq!(shown(&alternatives(&sides[0], &sides[1], &routes(""))[0]), "a:0 a:1");
        assert_eq!(other_versions(&[1, 2].map(|host| survey(host, RAILS, ""))), None);
    }

    #[test]
    fn two_processes_on_one_port_are_offered_another_gid() {
        let host = survey(1, RAILS, "");
        assert_eq!(
            alternatives(&host, &host, &routes("")).iter().map(shown).collect::<Vec<_>>(),
            ["a:1 a:1"]
        );
    }

    #[test]
    fn only_what_could_reach_the_peer_is_an_alternative() {
        for (client, server, called, routed, expected) in [
            (RAILS, RAILS, "", "", "a:1 a:1, b:1 b:1"),
            (RAILS, SWAPPED, "", "", "a:1 b:0, b:1 a:0"),
            (RAILS, SWAPPED, "10.1.0.2", "", "b:1 a:0, a:1 b:0"),
            ("a e=10.0.0.1/24 e=fe80::1/64", "a e=10.0.0.2/24 e=fe80::2/64", "", "", "a:1 a:1"),
            (SWAPPED, "a r1=10.1.0.2/24, b down r0=10.0.0.2/24", "", "", ""),
            (ROUTED, "a r0=10.0.2.1/31", "", "r1", "b:0 a:0"),
            (IPOIB, IPOIB, "", "", "b b"),
        ] {
            let found =
                alternatives(&survey(1, client, ""), &survey(2, server, called), &routes(routed));
            assert_eq!(
                found.iter().map(shown).collect::<Vec<_>>().join(", "),
                expected,
                "{client} to {server}"
            );
        }
    }
}
