//! Adds what is known of the cables to what traces have shown. Where the two differ, the traces
//! stand.

use super::{Switch, SwitchId, SwitchLink, SwitchLinkId, SwitchMap, SwitchPath};
use crate::causes::flows::MAX_HOPS;
use crate::facts::Plug;
use crate::mesh::inventory::commonest;
use crate::mesh::samples::Samples;
use crate::mesh::schedule::PortId;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;

#[derive(Default, Serialize, Deserialize)]
pub struct KnownCables {
    pub leaves: HashMap<PortId, LeafOfPort>,
    /// The switch port that has each address, and the one at the other end of its cable.
    pub addresses: HashMap<Ipv4Addr, [Plug; 2]>,
    pub forwarding: Option<Forwarding>,
}

#[derive(Serialize, Deserialize)]
pub struct LeafOfPort {
    pub plug: Plug,
    /// If the `plug` is only the host's, the port's own leaf is the one beside it on this rail.
    pub beside_on_rail: Option<usize>,
}

/// How InfiniBand switches forward.
#[derive(Serialize, Deserialize)]
pub struct Forwarding {
    /// Each switch's port for each LID.
    pub tables: HashMap<String, HashMap<u16, u8>>,
    /// The other end of each switch's cables, by the switch and its port.
    pub neighbours: HashMap<String, HashMap<String, Plug>>,
    /// The ports that still have the LIDs of the tables.
    pub lids: HashMap<PortId, u16>,
}

impl KnownCables {
    pub fn add_to(&self, map: &mut SwitchMap, samples: &Samples) {
        self.add_leaves(map);
        self.name_links(map);
        if let Some(forwarding) = &self.forwarding {
            ForwardingWalk::new(forwarding, map).add_paths(samples);
        }
    }

    fn add_leaves(&self, map: &mut SwitchMap) {
        let key = |port: &PortId| {
            self.leaves.get(port).map(|leaf| (&leaf.plug.switch, leaf.beside_on_rail))
        };
        let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
        for port in self.leaves.keys() {
            groups.entry(key(port)).or_default().insert(*port);
        }
        for (group, ports) in groups {
            let Some((name, beside_on_rail)) = group else { continue };
            // A traced leaf has this name only if the two agree on more than half their ports.
            let traced: Vec<_> = ports.iter().filter_map(|&port| map.leaf_of(port)).collect();
            let agrees = |&(leaf, count): &(SwitchId, usize)| {
                let listed = map.switch(leaf).ports.iter().filter(|port| key(port).is_some());
                2 * count > traced.len() && 2 * count > listed.count()
            };
            let leaf = match commonest(traced.iter().copied()) {
                Some(usual) => Some(usual).filter(agrees).map(|(leaf, _)| leaf),
                None => Some(map.add_switch(Switch::default())),
            };
            for port in ports {
                match (map.leaf_of(port), leaf) {
                    (None, Some(leaf)) => map.plug_in(port, leaf),
                    (Some(own), _) if Some(own) != leaf && beside_on_rail.is_none() => {
                        map.disputed.insert(port, name.clone());
                    }
                    _ => {}
                }
            }
            if let (Some(leaf), None) = (leaf, beside_on_rail) {
                map.switches[leaf as usize].name = Some(name.clone());
            }
        }
    }

    /// Names each link by the address at its end, or else by the one at its start.
    fn name_links(&self, map: &mut SwitchMap) {
        for id in 0..map.links.len() {
            let cable = |link: &SwitchLink| self.addresses.get(&link.address?);
            let link = &map.links[id];
            let reverse = link.reverse.and_then(|reverse| cable(map.link(reverse)));
            let plugs = cable(link)
                .map(|[own, peer]| [peer, own])
                .or(reverse.map(|plugs| plugs.each_ref()));
            let Some(plugs) = plugs else { continue };
            let switches = [link.from, link.to].map(|switch| switch as usize);
            let fits = |end: usize| {
                map.switches[switches[end]]
                    .name
                    .as_ref()
                    .is_none_or(|name| *name == plugs[end].switch)
            };
            if (0..2).all(fits) {
                map.links[id].ports = plugs.map(|plug| plug.port.clone());
                for (switch, plug) in switches.into_iter().zip(plugs) {
                    map.switches[switch].name = Some(plug.switch.clone());
                }
            }
        }
    }
}

struct ForwardingWalk<'run> {
    forwarding: &'run Forwarding,
    map: &'run mut SwitchMap,
    switches: HashMap<String, SwitchId>,
    /// The link that leaves each port of a switch.
    links: HashMap<Plug, SwitchLinkId>,
}

impl<'run> ForwardingWalk<'run> {
    fn new(forwarding: &'run Forwarding, map: &'run mut SwitchMap) -> Self {
        let named =
            (0..).zip(&map.switches).filter_map(|(id, switch)| Some((switch.name.clone()?, id)));
        Self { forwarding, switches: named.collect(), map, links: HashMap::new() }
    }

    fn add_paths(mut self, samples: &Samples) {
        for [from, to] in
            samples.links.iter().flat_map(|link| [link.ends, [link.ends[1], link.ends[0]]])
        {
            let Some(leaf) = self.map.leaf_of(from) else { continue };
            if self.map.forwarded_paths.contains_key(&(leaf, to)) {
                continue;
            }
            let Some(cables) = self.cables(leaf, to) else { continue };
            let count = cables.len();
            let links =
                cables.into_iter().enumerate().map(|(hop, ends)| self.link(ends, 2 * hop < count));
            let path = SwitchPath {
                links: links.collect(),
                is_whole: true,
                blocked_within: 0..count,
                has_end: false,
            };
            self.map.forwarded_paths.insert((leaf, to), path);
        }
    }

    /// Returns `None` unless the tables lead to the port's leaf.
    fn cables(&self, leaf: SwitchId, to: PortId) -> Option<Vec<[Plug; 2]>> {
        let Forwarding { tables, neighbours, lids } = self.forwarding;
        let lid = lids.get(&to)?;
        let last = self.map.switch(self.map.leaf_of(to)?).name.as_ref()?;
        let mut switch = self.map.switch(leaf).name.as_ref()?;
        let mut cables = Vec::new();
        while switch != last && cables.len() < MAX_HOPS {
            let port = tables.get(switch)?.get(lid)?.to_string();
            let to = neighbours.get(switch)?.get(&port)?;
            cables.push([Plug { switch: switch.clone(), port: Some(port) }, to.clone()]);
            switch = &to.switch;
        }
        (switch == last).then_some(cables)
    }

    /// Adds both directions of a new cable, so that one that no route takes is seen to be untested.
    fn link(&mut self, ends: [Plug; 2], is_upward: bool) -> SwitchLinkId {
        if let Some(&id) = self.links.get(&ends[0]) {
            return id;
        }
        let id = self.map.links.len() as SwitchLinkId;
        let switches = ends.each_ref().map(|plug| {
            let named = || {
                self.map.add_switch(Switch { name: Some(plug.switch.clone()), ..Switch::default() })
            };
            *self.switches.entry(plug.switch.clone()).or_insert_with(named)
        });
        for (own, other) in [(0, 1), (1, 0)] {
            self.map.links.push(SwitchLink {
                from: switches[own],
                to: switches[other],
                ports: [ends[own].port.clone(), ends[other].port.clone()],
                reverse: Some(id + other as SwitchLinkId),
                is_upward: is_upward == (own == 0),
                ..SwitchLink::default()
            });
        }
        self.links.extend(ends.into_iter().zip([id, id + 1]));
        id
    }
}
