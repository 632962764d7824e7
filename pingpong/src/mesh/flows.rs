//! Chooses the flow of each test, so that the tests cover the links between switches.

use super::fabric::Fabric;
use super::samples::{FlowId, LinkId, Samples, TestKind};
use super::switches::SwitchMap;
use crate::causes::flows::{FlowRange, LAST_LABEL};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

pub struct FlowPicker {
    last_label: u16,
    /// The labels that each link's next tests must take.
    requested: HashMap<LinkId, Vec<u16>>,
    /// After those, a link in doubt repeats the flow on which it has failed.
    pub repeated: BTreeMap<LinkId, u16>,
    traced: HashMap<LinkId, Vec<FlowId>>,
    /// How often each traced flow has been picked.
    picks: Vec<u32>,
    /// Whether each link between switches is on the path of a picked flow.
    is_covered: Vec<bool>,
}

impl FlowPicker {
    /// Runs with different seeds take different flows.
    pub fn new(seed: u16) -> Self {
        Self {
            last_label: seed % LAST_LABEL,
            requested: HashMap::new(),
            repeated: BTreeMap::new(),
            traced: HashMap::new(),
            picks: Vec::new(),
            is_covered: Vec::new(),
        }
    }

    pub fn fresh(&mut self, count: u16) -> FlowRange {
        if self.last_label + count > LAST_LABEL {
            self.last_label = 0;
        }
        let first = self.last_label + 1;
        self.last_label += count;
        FlowRange { first, count }
    }

    /// Takes in the flows that were traced since the last call, and the map that they have made.
    pub fn update(&mut self, map: &SwitchMap, samples: &Samples) {
        for (id, flow) in (0..).zip(&samples.flows).skip(self.picks.len()) {
            self.traced.entry(flow.link).or_default().push(id);
        }
        self.picks.resize(samples.flows.len(), 0);
        self.is_covered = covered_links(map, samples);
    }

    pub fn request(&mut self, link: LinkId, label: u16) {
        self.requested.entry(link).or_default().push(label);
    }

    /// Returns the label for the link's next test.
    pub fn pick(&mut self, fabric: &Fabric, samples: &Samples, link: LinkId) -> u16 {
        let requested = self.requested.get_mut(&link).and_then(Vec::pop);
        if let Some(label) = requested.or(self.repeated.get(&link).copied()) {
            return label;
        }
        let map = &fabric.switches;
        let merit = |&flow: &FlowId| (self.news(map, flow), Reverse(self.picks[flow as usize]));
        match self.traced.get(&link).and_then(|flows| flows.iter().copied().max_by_key(merit)) {
            Some(flow) => {
                self.take(map, flow);
                samples.flows[flow as usize].label
            }
            None => self.fresh(1).first,
        }
    }

    /// Returns few flows that cross all the links that are not yet covered.
    pub fn covering_flows(&mut self, map: &SwitchMap, samples: &Samples) -> Vec<FlowId> {
        let mut chosen = Vec::new();
        // Each port's tests run one after another, so the flows should be spread over the ports.
        let mut loads = HashMap::<_, u32>::new();
        let ends = |flow: FlowId| samples.link(samples.flows[flow as usize].link).ends;
        for (id, link) in map.links.iter().enumerate() {
            let merit = |&flow: &FlowId| {
                let load = ends(flow).map(|end| loads.get(&end).copied().unwrap_or(0));
                (Reverse(load[0].max(load[1])), self.news(map, flow))
            };
            if self.is_covered[id] {
                continue;
            }
            let Some(flow) = link.flows.iter().copied().max_by_key(merit) else { continue };
            self.take(map, flow);
            for end in ends(flow) {
                *loads.entry(end).or_default() += 1;
            }
            chosen.push(flow);
        }
        chosen
    }

    fn news(&self, map: &SwitchMap, flow: FlowId) -> usize {
        map.links_of_flow(flow).filter(|&link| !self.is_covered[link as usize]).count()
    }

    fn take(&mut self, map: &SwitchMap, flow: FlowId) {
        self.picks[flow as usize] += 1;
        for link in map.links_of_flow(flow) {
            self.is_covered[link as usize] = true;
        }
    }
}

/// Returns, for each link between switches, whether a whole test has sent over it.
pub fn covered_links(map: &SwitchMap, samples: &Samples) -> Vec<bool> {
    let mut is_covered = vec![false; map.links.len()];
    if is_covered.is_empty() {
        return is_covered;
    }
    for test in samples.tests.iter().filter(|test| test.kind != TestKind::Probe) {
        for path in map.paths(samples, test).into_iter().flatten() {
            for &link in &path.links {
                is_covered[link as usize] = true;
            }
        }
    }
    is_covered
}
