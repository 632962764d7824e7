//! Picks the links and flows that a monitor probes.

use crate::causes::flows::FlowRange;
use crate::mesh::explore::TRACED_AT_ONCE;
use crate::mesh::fabric::Fabric;
use crate::mesh::flows::FlowPicker;
use crate::mesh::samples::{LinkId, Samples};
use crate::mesh::schedule::{PortPair, Scope};

/// Each port sends at most this many packets at each tick, and receives as many.
const PACKETS_OF_A_PORT: usize = 64;
/// A flow's queues have room for this many.
const MOST_COPIES: usize = 32;
/// This many tell a port's fault from its peer's. A port gets more only to cover more paths.
const USUAL_LINKS_OF_A_PORT: usize = 4;
const MOST_LINKS_OF_A_PORT: usize = PACKETS_OF_A_PORT / TRACED_AT_ONCE as usize;
/// This many flows tell a link between switches from the other parts of their paths.
const FLOWS_OF_A_SWITCH_LINK: usize = 4;

#[derive(Clone, Copy)]
pub struct MonitoredLink {
    pub link: LinkId,
    pub ends: PortPair,
    pub flows: FlowRange,
    /// The packets of each flow at each tick.
    pub copies: u8,
}

struct Plan<'run> {
    fabric: &'run Fabric,
    samples: &'run Samples,
    links: Vec<MonitoredLink>,
    links_of_ports: Vec<usize>,
    flows_of_switch_links: Vec<usize>,
}

/// `samples` has the links to choose from, and the probes that have traced their flows.
pub fn plan(fabric: &Fabric, samples: &Samples, scope: Scope) -> Vec<MonitoredLink> {
    let mut plan = Plan {
        fabric,
        samples,
        links: Vec::new(),
        links_of_ports: vec![0; fabric.ports.len()],
        flows_of_switch_links: vec![0; fabric.switches.links.len()],
    };
    let mut candidates = candidates(fabric, samples, scope);
    let mut is_taken = vec![false; samples.links.len()];
    // Each link comes first once, so that no port is left without several peers.
    candidates.retain(|&(link, flows)| {
        let is_wanted = !is_taken[link as usize] && plan.has_room(link, USUAL_LINKS_OF_A_PORT);
        if is_wanted {
            is_taken[link as usize] = true;
            plan.add(link, flows);
        }
        !is_wanted
    });
    for wanted in 1..=FLOWS_OF_A_SWITCH_LINK {
        candidates.retain(|&(link, flows)| {
            let is_thin = |crossed: usize| plan.flows_of_switch_links[crossed] < wanted;
            let is_wanted =
                plan.has_room(link, MOST_LINKS_OF_A_PORT) && plan.crossed(link, flows).any(is_thin);
            if is_wanted {
                plan.add(link, flows);
            }
            !is_wanted
        });
    }
    for own in &mut plan.links {
        let [near, far] = own.ends.map(|end| plan.links_of_ports[end as usize]);
        let copies = PACKETS_OF_A_PORT / (near.max(far) * usize::from(own.flows.count));
        own.copies = copies.min(MOST_COPIES) as u8;
    }
    plan.links
}

/// The traced flows come first. Each link then has some fresh ones.
fn candidates(fabric: &Fabric, samples: &Samples, scope: Scope) -> Vec<(LinkId, FlowRange)> {
    let probes =
        samples.tests.chunk_by(|one, next| (one.link, one.flow + 1) == (next.link, next.flow));
    let ranges = probes.flat_map(|probes| probes.chunks(TRACED_AT_ONCE.into()));
    let traced = ranges.filter(|probes| probes.iter().any(|probe| probe.is_traced));
    let mut candidates: Vec<_> = traced
        .map(|probes| {
            (probes[0].link, FlowRange { first: probes[0].flow, count: probes.len() as u16 })
        })
        .collect();
    let mut picker = scope.flow_seed.map(FlowPicker::new);
    for (link, id) in samples.links.iter().zip(0..) {
        let flows = match &mut picker {
            Some(picker) if fabric.has_flows(link.ends) => picker.fresh(TRACED_AT_ONCE),
            _ => FlowRange { first: 0, count: 1 },
        };
        // A port without datagrams cannot be probed, and shows as not monitored.
        if link.ends.iter().all(|&end| fabric.facts(end).is_some_and(|facts| facts.ud)) {
            candidates.push((id, flows));
        }
    }
    candidates
}

impl Plan<'_> {
    fn has_room(&self, link: LinkId, most: usize) -> bool {
        self.samples.link(link).ends.iter().all(|&end| self.links_of_ports[end as usize] < most)
    }

    fn crossed(&self, link: LinkId, flows: FlowRange) -> impl Iterator<Item = usize> {
        let [near, far] = self.samples.link(link).ends;
        let each_way =
            flows.labels().flat_map(move |label| [([near, far], label), ([far, near], label)]);
        let paths = each_way.filter_map(|(ends, label)| {
            self.fabric.switches.path_between(self.samples, ends, label)
        });
        paths.flat_map(|path| &path.links).map(|&crossed| crossed as usize)
    }

    fn add(&mut self, link: LinkId, flows: FlowRange) {
        let ends = self.samples.link(link).ends;
        for end in ends {
            self.links_of_ports[end as usize] += 1;
        }
        for crossed in self.crossed(link, flows).collect::<Vec<_>>() {
            self.flows_of_switch_links[crossed] += 1;
        }
        self.links.push(MonitoredLink { link, ends, flows, copies: 0 });
    }
}
