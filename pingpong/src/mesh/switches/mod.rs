//! The switches, the links between them, and the path that each sample has taken over those.
//!
//! `traced` learns them from the flows' routes, and `known` adds what files and LLDP say.

mod aliases;
mod distances;
pub mod known;
pub mod traced;

pub use distances::Distances;

use super::samples::{FlowId, Samples, Test};
use super::schedule::PortId;
use super::thresholds::CHANCE_OF_A_MISSED_LINK;
use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::ops::Range;

pub type SwitchId = u32;
pub type SwitchLinkId = u32;

#[derive(Clone, Debug, Default)]
pub struct Switch {
    pub name: Option<String>,
    /// The lowest address from which it has answered another switch's packets.
    pub address: Option<Ipv4Addr>,
    /// The ports that are plugged into it. A switch that has some is a leaf.
    pub ports: Vec<PortId>,
    pub has_answered: bool,
    /// This one stands for every switch that has never answered.
    pub is_unseen: bool,
}

/// One direction of a cable between two switches.
#[derive(Clone, Debug, Default)]
pub struct SwitchLink {
    pub from: SwitchId,
    pub to: SwitchId,
    /// The address from which `to` answers the packets of this link.
    pub address: Option<Ipv4Addr>,
    /// The names of the cable's ports, on `from` and on `to`.
    pub ports: [Option<String>; 2],
    pub reverse: Option<SwitchLinkId>,
    /// Whether it leads away from the hosts. Only there does a switch have a choice of links.
    pub is_upward: bool,
    /// The traced flows that cross it.
    pub flows: Vec<FlowId>,
}

#[derive(Clone, Debug, Default)]
pub struct SwitchPath {
    pub links: Vec<SwitchLinkId>,
    /// The path of a dead flow may be known only up to the link where it ends.
    pub is_whole: bool,
    /// If the flow is dead or narrow, one of these `links` is the cause, as far as traces show.
    pub blocked_within: Range<usize>,
    /// Whether a trace has been blocked too.
    pub has_end: bool,
}

#[derive(Default)]
pub struct SwitchMap {
    pub switches: Vec<Switch>,
    pub links: Vec<SwitchLink>,
    /// The ports that traces show on another leaf than the one of this name, where they should be.
    pub disputed: BTreeMap<PortId, String>,
    /// The leaf of each port, where it is known.
    leaves: HashMap<PortId, SwitchId>,
    /// The path of each traced flow from each of its ends.
    traced_paths: Vec<[Option<SwitchPath>; 2]>,
    /// The path from a leaf to a port, by the switches' forwarding tables.
    forwarded_paths: HashMap<(SwitchId, PortId), SwitchPath>,
}

impl SwitchMap {
    pub fn switch(&self, id: SwitchId) -> &Switch {
        &self.switches[id as usize]
    }

    pub fn link(&self, id: SwitchLinkId) -> &SwitchLink {
        &self.links[id as usize]
    }

    pub fn leaf_of(&self, port: PortId) -> Option<SwitchId> {
        self.leaves.get(&port).copied()
    }

    pub fn traced_leaf_of(&self, port: PortId) -> Option<SwitchId> {
        self.leaf_of(port).filter(|&leaf| self.switch(leaf).has_answered)
    }

    /// Returns whether two ports are on different leaves, if traces have found both leaves.
    pub fn are_traced_apart(&self, ends: [PortId; 2]) -> Option<bool> {
        Some(self.traced_leaf_of(ends[0])? != self.traced_leaf_of(ends[1])?)
    }

    /// Returns whether too few flows were traced to be sure that every uplink has had one.
    pub fn may_lack_links(&self) -> bool {
        // Each switch has its number of uplinks, and of flows over them.
        let mut uplinks = vec![(0, 0); self.switches.len()];
        for link in self.links.iter().filter(|link| link.is_upward) {
            let (links, flows) = &mut uplinks[link.from as usize];
            *links += 1;
            *flows += link.flows.len() as i32;
        }
        let may_have_another = |(switch, (links, flows)): (&Switch, (i32, i32))| {
            let more = f64::from(links + 1);
            let has_uplinks = switch.has_answered && (links > 0 || !switch.ports.is_empty());
            has_uplinks && more * (1.0 - more.recip()).powi(flows) > CHANCE_OF_A_MISSED_LINK
        };
        self.switches.iter().zip(uplinks).any(may_have_another)
    }

    /// Returns the lower id of the two directions, which stands for their cable.
    pub fn cable_of(&self, link: SwitchLinkId) -> SwitchLinkId {
        self.link(link).reverse.map_or(link, |reverse| reverse.min(link))
    }

    /// Returns the links that a traced flow is known to cross, in either direction.
    pub fn links_of_flow(&self, flow: FlowId) -> impl Iterator<Item = SwitchLinkId> {
        let paths = self.traced_paths.get(flow as usize).into_iter().flatten().flatten();
        paths.flat_map(|path| &path.links).copied()
    }

    pub fn is_known_both_ways(&self, flow: FlowId) -> bool {
        (0..2).all(|sender| self.path_of_flow(flow, sender).is_some())
    }

    pub fn path_of_flow(&self, flow: FlowId, sender: usize) -> Option<&SwitchPath> {
        self.traced_paths.get(flow as usize)?[sender].as_ref()
    }

    /// Returns the path of the test's sample from each end.
    pub fn paths(&self, samples: &Samples, test: &Test) -> [Option<&SwitchPath>; 2] {
        if test.is_traced {
            let flow = samples.find_flow(test.link, test.flow);
            return [0, 1].map(|sender| self.path_of_flow(flow?, sender));
        }
        if self.forwarded_paths.is_empty() {
            return [None; 2];
        }
        let [near, far] = samples.link(test.link).ends;
        [[near, far], [far, near]]
            .map(|[from, to]| self.forwarded_paths.get(&(self.leaf_of(from)?, to)))
    }

    /// Returns the path of a flow from the first port to the second.
    pub fn path_between(
        &self,
        samples: &Samples,
        ends: [PortId; 2],
        flow: u16,
    ) -> Option<&SwitchPath> {
        let link = samples.find_link(ends)?;
        let test = Test {
            link,
            flow,
            is_traced: samples.find_flow(link, flow).is_some(),
            ..Test::default()
        };
        self.paths(samples, &test)[usize::from(ends[0] > ends[1])]
    }

    fn add_switch(&mut self, switch: Switch) -> SwitchId {
        self.switches.push(switch);
        self.switches.len() as SwitchId - 1
    }

    fn plug_in(&mut self, port: PortId, leaf: SwitchId) {
        self.leaves.insert(port, leaf);
        self.switches[leaf as usize].ports.push(port);
    }
}
