//! The traced flows whose tests could confirm or clear a link between switches.

use super::crossings::PartIndex;
use super::search::{Culprit, PathSearch};
use crate::mesh::infer::excuses::Excuses;
use crate::mesh::infer::marks::Analysis;
use crate::mesh::samples::{FlowId, Samples, TestKind};
use crate::mesh::suspect::{Symptom, Tolerance};
use crate::mesh::switches::SwitchLinkId;
use crate::mesh::tally::TestTally;
use crate::mesh::thresholds::TESTS_TO_CONFIRM;
use std::collections::{BTreeMap, BTreeSet};

/// A link in doubt gets this many more flows in each step, and as many beside it.
const FLOWS_IN_A_STEP: usize = 4;
const MAX_TESTS_OF_A_SWITCH_LINK: u32 = 24;
const MAX_SWITCH_LINKS_IN_A_STEP: usize = 64;
/// A link is cleared if less than this share of its samples is bad.
const DOUBTFUL_SHARE: f64 = 0.25;

pub struct FlowRetests<'run> {
    search: &'run PathSearch<'run>,
    samples: &'run Samples,
    /// The number of whole tests that each traced flow has had to itself.
    tests: Vec<u32>,
    pub flows: BTreeSet<FlowId>,
}

impl<'run> FlowRetests<'run> {
    pub fn new(Analysis { samples, .. }: &'run Analysis, search: &'run PathSearch) -> Self {
        let mut tests = vec![0; samples.flows.len()];
        for test in samples
            .tests
            .iter()
            .filter(|test| test.is_traced && test.kind != TestKind::Probe && !test.is_crowded)
        {
            if let Some(flow) = samples.find_flow(test.link, test.flow) {
                tests[flow as usize] += 1;
            }
        }
        Self { search, samples, tests, flows: BTreeSet::new() }
    }

    /// Follows up the bad samples that no part explains.
    pub fn add_for_unexplained(&mut self, symptom: Symptom, excuses: &Excuses) {
        let PartIndex(map) = self.search.index;
        let mut by_flow = BTreeMap::<_, (BTreeSet<_>, BTreeSet<_>)>::new();
        let bad = self.search.bad.iter().flatten();
        for crossing in bad.filter(|one| !excuses.covers(one.test, symptom)) {
            let test = &self.samples.tests[crossing.test];
            let Some(flow) = self.samples.find_flow(test.link, test.flow) else { continue };
            let (bad_tests, links) = by_flow.entry(flow).or_default();
            bad_tests.insert(crossing.test);
            links.extend(crossing.parts.iter().copied().filter(|&part| part < map.links.len()));
        }
        let mut doubted = BTreeSet::new();
        for (flow, (bad_tests, links)) in
            by_flow.into_iter().filter(|(_, (_, links))| !links.is_empty())
        {
            if symptom.tolerance() == Tolerance::Never || bad_tests.len() > 1 {
                doubted.extend(links);
            } else if self.tests[flow as usize] < 2 {
                // Noise seldom strikes the same flow again.
                self.flows.insert(flow);
            }
        }
        let doubted: Vec<_> = doubted.into_iter().filter(|&link| self.is_in_doubt(link)).collect();
        for link in doubted.into_iter().take(MAX_SWITCH_LINKS_IN_A_STEP) {
            let link = link as SwitchLinkId;
            for flow in self.least_tested(map.link(link).flows.iter().copied(), FLOWS_IN_A_STEP) {
                self.flows.insert(flow);
                self.flows.extend(self.beside(flow, link));
            }
        }
    }

    /// Adds untested flows that cross only one of two parts that explain the same samples.
    pub fn add_for_alternatives(&mut self, culprit: &Culprit) {
        let own = self.flows_over(culprit.index);
        for &alternative in &culprit.alternatives {
            let others = self.flows_over(alternative);
            let apart = own.symmetric_difference(&others).copied();
            let (tested, untested): (Vec<_>, Vec<_>) =
                apart.partition(|&flow| self.tests[flow as usize] > 0);
            if tested.len() < MAX_TESTS_OF_A_SWITCH_LINK as usize {
                self.flows.extend(untested.into_iter().take(FLOWS_IN_A_STEP));
            }
        }
    }

    fn flows_over(&self, part: usize) -> BTreeSet<FlowId> {
        let index @ PartIndex(map) = self.search.index;
        let mut flows = BTreeSet::new();
        for (id, link) in (0..).zip(&map.links) {
            let mut parts = Vec::new();
            index.add_link(id, &mut parts);
            if parts.contains(&part) {
                flows.extend(&link.flows);
            }
        }
        flows
    }

    fn is_in_doubt(&self, link: usize) -> bool {
        let flows = &self.search.index.0.links[link].flows;
        let tests: u32 = flows.iter().map(|&flow| self.tests[flow as usize]).sum();
        let own = self.search.candidates[link].tally;
        // If the flows beside it fail as often, this link is not what they have in common.
        let is_like = |siblings: TestTally| {
            siblings.bad >= TESTS_TO_CONFIRM.into() && 2.0 * siblings.bad_share() > own.bad_share()
        };
        let is_suspicious = own.bad_share() >= DOUBTFUL_SHARE && tests < MAX_TESTS_OF_A_SWITCH_LINK;
        (tests < TESTS_TO_CONFIRM.into() || is_suspicious) && !is_like(self.search.siblings(link))
    }

    /// Returns a flow between the same two ports that avoids the link.
    fn beside(&self, flow: FlowId, link: SwitchLinkId) -> Option<FlowId> {
        let PartIndex(map) = self.search.index;
        let ports = self.samples.flows[flow as usize].link;
        // The flows of one probe have consecutive ids.
        let is_alike = |&other: &FlowId| {
            self.samples.flows.get(other as usize).is_some_and(|other| other.link == ports)
        };
        let others = (0..flow).rev().take_while(is_alike).chain((flow..).take_while(is_alike));
        let avoids = |&other: &FlowId| map.links_of_flow(other).all(|crossed| crossed != link);
        self.least_tested(others.filter(avoids), 1).pop()
    }

    fn least_tested(&self, flows: impl Iterator<Item = FlowId>, count: usize) -> Vec<FlowId> {
        let mut flows: Vec<_> = flows.filter(|flow| !self.flows.contains(flow)).collect();
        let PartIndex(map) = self.search.index;
        flows.sort_by_key(|&flow| (!map.is_known_both_ways(flow), self.tests[flow as usize]));
        flows.truncate(count);
        flows
    }
}
