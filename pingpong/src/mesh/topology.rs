//! The parts that can be at fault, and which links cross them.

use super::fabric::Fabric;
use super::inventory::commonest;
use super::samples::{LinkId, Samples};
use super::schedule::{PortId, PortPair};
use super::switches::{SwitchId, SwitchLinkId};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The links within one rail if the two numbers are equal, or else the links between two rails.
    Rails([usize; 2]),
    Host(usize),
    /// The path from these hosts to all other hosts, on these rails.
    Group {
        hosts: Vec<usize>,
        rails: Vec<usize>,
    },
    Port(PortId),
    Link(PortPair),
    Switch(SwitchId),
    /// One direction of a cable between two switches, or the whole cable.
    SwitchLink {
        link: SwitchLinkId,
        both_ways: bool,
    },
}

impl Part {
    pub fn ports(&self, fabric: &Fabric) -> Vec<PortId> {
        match self {
            Self::Rails([one, other]) if one == other => fabric.rails[*one].clone(),
            Self::Rails(_) | Self::SwitchLink { .. } => Vec::new(),
            Self::Switch(switch) => fabric.switches.switch(*switch).ports.clone(),
            Self::Host(host) => {
                fabric.port_ids().filter(|&port| fabric.port(port).host == *host).collect()
            }
            Self::Group { hosts, rails } => {
                let ports = rails.iter().flat_map(|&rail| &fabric.rails[rail]).copied();
                ports.filter(|&port| hosts.binary_search(&fabric.port(port).host).is_ok()).collect()
            }
            Self::Port(port) => vec![*port],
            Self::Link(ends) => ends.to_vec(),
        }
    }

    /// Returns true for a port, a host or a group. The other parts only lie between ports.
    pub fn has_an_inside(&self) -> bool {
        matches!(self, Self::Port(_) | Self::Host(_) | Self::Group { .. })
    }

    pub fn is_of_switches(&self) -> bool {
        matches!(self, Self::Switch(_) | Self::SwitchLink { .. })
    }

    pub fn holds(&self, fabric: &Fabric, id: PortId) -> bool {
        let port = fabric.port(id);
        match self {
            Self::Rails(_) | Self::Link(_) | Self::Switch(_) | Self::SwitchLink { .. } => false,
            Self::Host(host) => port.host == *host,
            Self::Group { hosts, rails } => {
                rails.contains(&port.rail) && hosts.binary_search(&port.host).is_ok()
            }
            Self::Port(own) => id == *own,
        }
    }

    pub fn is_crossed_by(&self, fabric: &Fabric, ends: PortPair) -> bool {
        match self {
            Self::Rails(rails) => fabric.rails_of(ends) == *rails,
            Self::Link(own) => ends == *own,
            _ => self.holds(fabric, ends[0]) != self.holds(fabric, ends[1]),
        }
    }
}

/// Links that should be equally fast. They lie either within rails whose ports are alike, or
/// between such rails.
#[derive(Default)]
pub struct PeerGroup {
    /// The links within each rail, or between each pair of rails.
    pub rails: BTreeMap<[usize; 2], Vec<LinkId>>,
}

impl PeerGroup {
    pub fn links(&self) -> impl Iterator<Item = LinkId> {
        self.rails.values().flatten().copied()
    }

    /// Returns whether the group has at least two links to compare.
    pub fn has_peers(&self) -> bool {
        self.links().nth(1).is_some()
    }
}

pub struct Topology {
    /// The groups of links within rails come before the groups of links between rails.
    pub peer_groups: Vec<PeerGroup>,
    /// The index in `peer_groups` of each link.
    peer_group_of: Vec<u16>,
}

impl Topology {
    pub fn new(fabric: &Fabric, samples: &Samples) -> Self {
        let count = fabric.rails.len();
        let mut by_rails = vec![Vec::new(); count * count];
        for (link, id) in samples.links.iter().zip(0..) {
            let [one, other] = fabric.rails_of(link.ends);
            by_rails[one * count + other].push(id);
        }
        let kinds: Vec<_> = fabric.rails.iter().map(|rail| kind_of_rail(fabric, rail)).collect();
        let mut by_kind = BTreeMap::<_, PeerGroup>::new();
        for (at, links) in by_rails.into_iter().enumerate().filter(|(_, links)| !links.is_empty()) {
            let rails @ [one, other] = [at / count, at % count];
            let mut both = [&kinds[one], &kinds[other]];
            both.sort();
            by_kind.entry((one != other, both)).or_default().rails.insert(rails, links);
        }
        let peer_groups: Vec<_> = by_kind.into_values().collect();
        let mut peer_group_of = vec![0; samples.links.len()];
        for (group, number) in peer_groups.iter().zip(0..) {
            for link in group.links() {
                peer_group_of[link as usize] = number;
            }
        }
        Self { peer_groups, peer_group_of }
    }

    pub fn peer_group_of(&self, link: LinkId) -> usize {
        self.peer_group_of[link as usize].into()
    }

    pub fn peer_group_of_rails(&self, rails: [usize; 2]) -> Option<usize> {
        self.peer_groups.iter().position(|group| group.rails.contains_key(&rails))
    }

    pub fn links_across(&self, fabric: &Fabric, samples: &Samples, part: &Part) -> Vec<LinkId> {
        match part {
            Part::Rails(rails) => match self.peer_group_of_rails(*rails) {
                Some(group) => self.peer_groups[group].rails[rails].clone(),
                None => Vec::new(),
            },
            Part::Link(ends) => samples.find_link(*ends).into_iter().collect(),
            _ => {
                let touching =
                    part.ports(fabric).into_iter().flat_map(|port| samples.links_of(port));
                let crosses = |&link: &LinkId| part.is_crossed_by(fabric, samples.link(link).ends);
                touching.filter(crosses).collect()
            }
        }
    }
}

/// Returns the properties that determine a port's speed, as most ports of the rail have them.
fn kind_of_rail(fabric: &Fabric, rail: &[PortId]) -> impl Ord + use<> {
    let kind = |&port: &PortId| {
        let facts = fabric.facts(port).filter(|facts| facts.down.is_none())?;
        let capacity = fabric.capacity(port).map(|mbit_per_s| mbit_per_s as u32);
        let rate = facts.gbit_per_s.map(|gbit_per_s| gbit_per_s as u32);
        Some((facts.model.clone(), facts.engine, facts.ethernet, facts.active_mtu, rate, capacity))
    };
    commonest(rail.iter().filter_map(kind)).map(|(usual, _)| usual)
}
