//! Puts a run's samples together from the lines of its links.

use super::state::SavedState;
use super::test_entry::TestEntry;
use crate::commands::mesh::provenance::Provenance;
use crate::commands::mesh::timeline::Timeline;
use crate::diagnosis::escape;
use crate::mesh::fabric::Fabric;
use crate::mesh::rejudge::RunEvidence;
use crate::mesh::samples::{FlowId, Samples, Test, TestKind, TracedFlow};
use crate::mesh::schedule::{PortId, PortPair};
use crate::mesh::thresholds::Speed;
use serde::Deserialize;
use std::collections::{HashMap, HashSet};

/// A run tests no link nearly this often, and has fewer rounds.
const MAX_TESTS_OF_A_LINK: usize = 10_000;
const MAX_ROUNDS: u32 = 1 << 20;

pub struct SavedRun {
    pub evidence: RunEvidence,
    pub provenance: Provenance,
    pub timeline: Option<Timeline>,
}

/// The fields that tell the lines apart, and those of a link.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Line {
    pub r#type: String,
    pub host: Option<String>,
    pub rail: usize,
    pub remote_host: String,
    pub remote_rail: usize,
    pub retested: bool,
    pub error: Option<String>,
    pub baseline: Option<Speed>,
    pub tests: Vec<TestEntry>,
    pub probes: Vec<TestEntry>,
    /// Only the verdict has this.
    pub links: usize,
}

pub struct Assembly {
    state: SavedState<Fabric>,
    /// Each port, by its host's name and its rail's number.
    ports: HashMap<(String, usize), PortId>,
    pairs: HashSet<PortPair>,
    pub samples: Samples,
    tests: Vec<Test>,
    flows: Vec<(FlowId, TracedFlow)>,
}

impl Assembly {
    pub fn new(state: SavedState<Fabric>) -> Option<Self> {
        if !state.is_sound() {
            return None;
        }
        let fabric = &state.fabric;
        let keyed = |port| ((fabric.host_of(port).name.clone(), fabric.rail_number_of(port)), port);
        let ports = fabric.port_ids().map(keyed).collect();
        let samples = Samples::new(fabric.ports.len());
        Some(Self {
            state,
            ports,
            pairs: HashSet::new(),
            samples,
            tests: Vec::new(),
            flows: Vec::new(),
        })
    }

    pub fn add_link(&mut self, line: Line) -> Option<()> {
        let near = *self.ports.get(&(line.host?, line.rail))?;
        let far = *self.ports.get(&(line.remote_host, line.remote_rail))?;
        if near >= far
            || !self.pairs.insert([near, far])
            || line.tests.len() + line.probes.len() > MAX_TESTS_OF_A_LINK
        {
            return None;
        }
        let link = self.samples.add_link([near, far]);
        let least_attempts = if line.retested { 2 } else { 0 };
        self.samples.links[link as usize].attempts = least_attempts.max(line.tests.len() as u16);
        if let Some(reason) = line.error {
            self.samples.add_failure(link, &escape(&reason));
        }
        self.state.limits.baseline.extend(line.baseline.map(|speed| ([near, far], speed)));
        for (entries, is_probe) in [(line.probes, true), (line.tests, false)] {
            for entry in entries {
                let test = entry.test(link, is_probe);
                if test.round > MAX_ROUNDS {
                    return None;
                }
                self.tests.push(test);
                let order = entry.trace_order;
                let routes = entry.routes();
                if routes.iter().any(Option::is_some) {
                    self.flows.push((order, TracedFlow { link, label: test.flow, routes }));
                }
            }
        }
        Some(())
    }

    pub fn finish(self) -> SavedRun {
        let Self { state, mut samples, mut tests, mut flows, .. } = self;
        flows.sort_by_key(|&(order, _)| order);
        for (_, flow) in flows {
            samples.add_flow(flow);
        }
        // A round's probes came before its tests.
        tests.sort_by_key(|test| (test.round, test.kind != TestKind::Probe));
        samples.set_tests(tests);
        samples.scheduled_rounds = state.scheduled_rounds;
        samples.causes = state.causes;
        samples.diagnosed = state.diagnosed;
        samples.traces = state.traces;
        samples.loads = state.loads;
        samples.gpu_tests = state.gpu_tests;
        samples.hop_answers = state.hop_answers.into_iter().collect();
        let SavedState { fabric, limits, scope, seconds, cutoff, provenance, timeline, .. } = state;
        SavedRun {
            evidence: RunEvidence { fabric, samples, limits, scope, seconds, cutoff },
            provenance,
            timeline,
        }
    }
}
