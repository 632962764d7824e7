//! Chooses the flow of each test, so that the tests cover the links between switches.

use super::explore::TRACED_AT_ONCE;
use super::fabric::Fabric;
use super::load::pass::LoadStream;
use super::samples::{FlowId, LinkId, Samples, Test, TestKind};
use super::switches::{SwitchMap, SwitchPath};
use crate::causes::flows::{FlowRange, LAST_LABEL};
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

pub struct FlowPicker {
    last_label: u16,
    traced: HashMap<LinkId, Vec<FlowId>>,
    /// How often each traced flow has been picked.
    picks: Vec<u32>,
    /// Whether each link between switches is on the path of a picked flow.
    is_covered: Vec<bool>,
    /// Then a fresh flow may take a link that no traced one does.
    may_lack_links: bool,
}

impl FlowPicker {
    /// Runs with different seeds take different flows.
    pub fn new(seed: u16) -> Self {
        Self {
            last_label: seed % LAST_LABEL,
            traced: HashMap::new(),
            picks: Vec::new(),
            is_covered: Vec::new(),
            may_lack_links: false,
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
        self.may_lack_links = map.may_lack_links();
    }

    /// Returns the label for the link's next test.
    pub fn pick(&mut self, fabric: &Fabric, samples: &Samples, link: LinkId) -> u16 {
        let map = &fabric.switches;
        let merit = |&flow: &FlowId| {
            (map.is_known_both_ways(flow), self.news(map, flow), Reverse(self.picks[flow as usize]))
        };
        match self.traced.get(&link).and_then(|flows| flows.iter().copied().max_by_key(merit)) {
            Some(flow) if !self.may_lack_links || self.news(map, flow) > 0 => {
                self.take(map, flow);
                samples.flows[flow as usize].label
            }
            _ => self.fresh(1).first,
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
                (map.is_known_both_ways(flow), Reverse(load[0].max(load[1])), self.news(map, flow))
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

    /// Returns the streams' links between leaves that have no traced flow, each with a new label.
    pub fn untraced_links(
        &mut self,
        fabric: &Fabric,
        samples: &Samples,
        streams: &[LoadStream],
    ) -> Vec<(LinkId, u16)> {
        let is_apart =
            |stream: &&LoadStream| fabric.switches.are_traced_apart(stream.ends) == Some(true);
        let links =
            streams.iter().filter(is_apart).filter_map(|stream| samples.find_link(stream.ends));
        let links: BTreeSet<_> = links.filter(|link| !self.traced.contains_key(link)).collect();
        links.into_iter().map(|link| (link, self.fresh(TRACED_AT_ONCE).first)).collect()
    }

    /// Gives each stream a flow. Where routes are known, those share the links as evenly as they can.
    pub fn spread(&mut self, fabric: &Fabric, samples: &Samples, streams: &mut [LoadStream]) {
        let map = &fabric.switches;
        let mut loads = vec![0; map.links.len()];
        for stream in streams.iter_mut().filter(|stream| fabric.has_flows(stream.ends)) {
            let sender = usize::from(stream.ends[0] > stream.ends[1]);
            let flows = samples.find_link(stream.ends).and_then(|link| self.traced.get(&link));
            let with_path = |&flow: &FlowId| {
                Some((flow, map.path_of_flow(flow, sender).filter(|path| path.is_whole)?))
            };
            let crowding = |&(flow, path): &(FlowId, &SwitchPath)| {
                let counts = path.links.iter().map(|&link| loads[link as usize]);
                (counts.clone().max(), counts.sum::<u32>(), self.picks[flow as usize])
            };
            let Some((flow, path)) =
                flows.into_iter().flatten().filter_map(with_path).min_by_key(crowding)
            else {
                stream.flow = self.fresh(1).first;
                continue;
            };
            stream.flow = samples.flows[flow as usize].label;
            self.picks[flow as usize] += 1;
            for &link in &path.links {
                loads[link as usize] += u32::from(!stream.is_bystander);
            }
        }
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

/// Returns, for each link between switches, whether a whole test has had it to itself.
pub fn covered_links(map: &SwitchMap, samples: &Samples) -> Vec<bool> {
    let mut is_covered = vec![false; map.links.len()];
    if is_covered.is_empty() {
        return is_covered;
    }
    for test in samples.tests.iter().filter(|test| test.kind != TestKind::Probe && !test.is_crowded)
    {
        for path in map.paths(samples, test).into_iter().flatten() {
            for &link in &path.links {
                is_covered[link as usize] = true;
            }
        }
    }
    is_covered
}

/// Marks the tests from the `first` on. Where switches choose paths by a hash, two tests of one
/// round may meet on a link and halve each other's rate, however healthy the fabric is.
pub fn mark_crowded(map: &SwitchMap, samples: &mut Samples, first: usize) {
    if map.links.is_empty() {
        return;
    }
    let mut marks = Vec::new();
    for round in samples.tests[first..].chunk_by(|one, other| one.round == other.round) {
        let is_between_leaves = |test: &Test| {
            test.kind != TestKind::Probe
                && map.are_traced_apart(samples.link(test.link).ends) == Some(true)
        };
        let mut users = HashMap::<_, u32>::new();
        let mut tests = 0;
        let mut has_unknown_paths = false;
        for test in round.iter().filter(|test| is_between_leaves(test)) {
            let paths = map.paths(samples, test);
            tests += 1;
            has_unknown_paths |= paths.iter().any(Option::is_none);
            for &link in paths.iter().flatten().flat_map(|path| &path.links) {
                *users.entry(link).or_default() += 1;
            }
        }
        let shares_a_link = |test: &Test| {
            map.paths(samples, test)
                .iter()
                .flatten()
                .flat_map(|path| &path.links)
                .any(|link| users[link] > 1)
        };
        let is_crowded = |test| {
            tests > 1 && is_between_leaves(test) && (has_unknown_paths || shares_a_link(test))
        };
        marks.extend(round.iter().map(is_crowded));
    }
    for (test, is_crowded) in samples.tests[first..].iter_mut().zip(marks) {
        test.is_crowded = is_crowded;
    }
}
