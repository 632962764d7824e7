//! Learns the switches and their links from the routes of the traced flows.

use super::aliases::{Alias, Aliases, Hops, Numbering};
use super::{Switch, SwitchId, SwitchLink, SwitchLinkId, SwitchMap, SwitchPath};
use crate::causes::flows::Route;
use crate::mesh::samples::{FlowId, Samples};
use crate::mesh::schedule::PortId;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;

/// A route whose addresses have been turned into switches.
struct Walk<'run> {
    flow: FlowId,
    sender: usize,
    route: &'run Route,
    /// These are fewer than the route's hops if the flow ends before the last link.
    switches: Vec<SwitchId>,
}

impl Walk<'_> {
    fn is_whole(&self) -> bool {
        self.switches.len() == self.route.hops.len()
    }

    /// Yields each link, with the address that has answered at its end.
    fn steps(&self) -> impl Iterator<Item = ([SwitchId; 2], Option<Ipv4Addr>)> {
        let pairs = self.switches.windows(2).map(|pair| [pair[0], pair[1]]);
        pairs.zip(self.route.hops[1..].iter().copied())
    }
}

pub fn learn(samples: &Samples) -> SwitchMap {
    let mut routes = Vec::new();
    let mut hops = Vec::new();
    for (id, flow) in (0..).zip(&samples.flows) {
        let ends = samples.link(flow.link).ends;
        for (sender, route) in flow.routes.iter().enumerate() {
            let Some(route) = route else { continue };
            routes.push((id, sender, route));
            hops.push(Hops { ends: [ends[sender], ends[1 - sender]], addresses: &route.hops });
        }
    }
    let mut learner =
        Learner { aliases: Aliases::of(&hops), ids: HashMap::new(), map: SwitchMap::default() };
    learner.add_leaves(&hops);
    let mut walks = Vec::new();
    for ((flow, sender, route), hops) in routes.into_iter().zip(&hops) {
        let switches = learner.switches_on(route, hops.ends);
        walks.extend(switches.map(|switches| Walk { flow, sender, route, switches }));
    }
    let mut map = learner.map;
    let dead_ends = guess_dead_ends(&mut map, &walks);
    map.traced_paths = vec![[None, None]; samples.flows.len()];
    add_links(&mut map, &walks, &dead_ends);
    map
}

struct Learner {
    aliases: Aliases,
    ids: HashMap<Alias, SwitchId>,
    map: SwitchMap,
}

impl Learner {
    fn switch(&mut self, alias: Alias) -> SwitchId {
        let lowest = self.aliases.lowest(alias);
        *self.ids.entry(lowest).or_insert_with(|| {
            self.map.add_switch(Switch { has_answered: true, ..Switch::default() })
        })
    }

    /// A router is a leaf only if routes lead from it to another. One router for all hosts may have
    /// a whole layer 2 fabric below it, and an anycast gateway is many leaves with one address.
    fn add_leaves(&mut self, routes: &[Hops]) {
        let mut is_leaf = HashMap::new();
        for route in routes.iter().filter(|route| route.addresses.len() > 1) {
            let [from, to] = route.ends.map(|port| self.aliases.lowest(Alias::LeafOf(port)));
            for end in [from, to] {
                *is_leaf.entry(end).or_insert(true) &= from != to;
            }
        }
        let ports: BTreeSet<_> = routes.iter().flat_map(|route| route.ends).collect();
        for port in ports {
            let alias = self.aliases.lowest(Alias::LeafOf(port));
            if self.aliases.is_answering(port) && is_leaf.get(&alias) == Some(&true) {
                let leaf = self.switch(alias);
                self.map.plug_in(port, leaf);
            }
        }
    }

    /// Returns `None` for a route that has a gap, or that comes to one switch twice.
    fn switches_on(
        &mut self,
        route: &Route,
        [sender, receiver]: [PortId; 2],
    ) -> Option<Vec<SwitchId>> {
        self.map.leaf_of(sender)?;
        let mut switches = Vec::new();
        for (hop, &address) in route.hops.iter().map_while(Option::as_ref).enumerate() {
            let id = self.switch(Alias::Address(address));
            if hop > 0 {
                let lowest = &mut self.map.switches[id as usize].address;
                *lowest = Some(lowest.map_or(address, |other| other.min(address)));
            }
            switches.push(id);
        }
        // The receiver's leaf is asked most often, and so is the first to stop answering.
        if switches.len() + 1 == route.hops.len() {
            switches.push(self.map.leaf_of(receiver)?);
        }
        let ends_here = route.ends_there && switches.len() == usize::from(route.reached);
        let is_known = switches.len() == route.hops.len() || ends_here;
        let distinct: BTreeSet<_> = switches.iter().collect();
        (is_known && distinct.len() == switches.len()).then_some(switches)
    }
}

/// Returns, for each switch after which flows vanish, the switch to which it sends them.
fn guess_dead_ends(map: &mut SwitchMap, walks: &[Walk]) -> BTreeMap<SwitchId, SwitchId> {
    let mut tiers = BTreeMap::new();
    for walk in walks.iter().filter(|walk| !walk.is_whole()) {
        let hop = walk.switches.len() - 1;
        tiers.insert(walk.switches[hop], hop.min(walk.route.hops.len() - 1 - hop));
    }
    if tiers.is_empty() {
        return BTreeMap::new();
    }
    let links: BTreeSet<_> = walks.iter().flat_map(Walk::steps).map(|(pair, _)| pair).collect();
    let unseen = map.add_switch(Switch { is_unseen: true, ..Switch::default() });
    let next_after = |switch: SwitchId| {
        // A cable that is only ever crossed towards this switch is dead in the other direction.
        let is_one_way =
            |&&[from, to]: &&[SwitchId; 2]| to == switch && !links.contains(&[to, from]);
        let one_way: Vec<_> = links.iter().filter(is_one_way).collect();
        let others: Vec<_> = tiers.iter().filter(|(other, _)| **other != switch).collect();
        match (&one_way[..], &others[..]) {
            (&[&[neighbour, _]], _) => neighbour,
            // A cable that is dead both ways leaves a dead end at each of its two switches.
            ([], &[(&other, tier)]) if tier.abs_diff(tiers[&switch]) == 1 => other,
            _ => unseen,
        }
    };
    tiers.keys().map(|&switch| (switch, next_after(switch))).collect()
}

fn add_links(map: &mut SwitchMap, walks: &[Walk], dead_ends: &BTreeMap<SwitchId, SwitchId>) {
    let answered: BTreeSet<_> =
        walks.iter().flat_map(Walk::steps).filter(|(_, address)| address.is_some()).collect();
    let pairs: BTreeSet<_> = answered.iter().map(|(pair, _)| pair).collect();
    // Only their addresses tell two cables between the same switches apart.
    let has_parallel_cables = pairs.len() < answered.len();
    let key = |pair, address: Option<_>| (pair, if has_parallel_cables { address } else { None });

    let mut ids = HashMap::new();
    for walk in walks {
        let Route { hops, reached, ends_there } = walk.route;
        if has_parallel_cables && !ends_there && hops.contains(&None) {
            continue;
        }
        let mut steps: Vec<_> = walk.steps().collect();
        if let (false, Some(last)) = (walk.is_whole(), walk.switches.last()) {
            steps.push(([*last, dead_ends[last]], None));
        }
        let mut links = Vec::new();
        for (hop, (pair @ [from, to], address)) in steps.into_iter().enumerate() {
            let id = *ids.entry(key(pair, address)).or_insert(map.links.len() as SwitchLinkId);
            if id as usize == map.links.len() {
                let is_upward = hop < hops.len() / 2;
                map.links.push(SwitchLink { from, to, is_upward, ..SwitchLink::default() });
            }
            let link = &mut map.links[id as usize];
            link.address = link.address.or(address);
            link.flows.push(walk.flow);
            links.push(id);
        }
        let next = usize::from(*reached) - 1;
        let blocked_within = if *ends_there {
            next..next + 1
        } else if next < links.len() {
            next..links.len()
        } else {
            // The traces pass all the way, so something treats RDMA differently.
            0..links.len()
        };
        let path =
            SwitchPath { links, is_whole: walk.is_whole(), blocked_within, has_end: *ends_there };
        map.traced_paths[walk.flow as usize][walk.sender] = Some(path);
    }

    let numbering = Numbering::of(answered.iter().filter_map(|(_, address)| address.as_ref()));
    for link in &mut map.links {
        let mate = link.address.map(|address| numbering.mate(address));
        link.reverse = ids.get(&key([link.to, link.from], mate)).copied();
    }
}
