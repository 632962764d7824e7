//! Reads back a run from its JSON.
//!
//! The `state` line has the fabric, and the lines of the links have the tests. The runs of an
//! `earlier` release have no such line, so their fabric is pieced together first.

mod earlier;
mod lines;
mod state;
mod test_entry;
#[cfg(test)]
mod tests;

pub use lines::SavedLines;
pub use state::SavedState;
pub use test_entry::TestEntry;

use super::events::MAX_EVENTS;
use super::provenance::Provenance;
use super::timeline::Timeline;
use crate::diagnosis::{Result, escape};
use crate::mesh::fabric::Fabric;
use crate::mesh::rejudge::Evidence;
use crate::mesh::samples::{FlowId, Samples, Test, TestKind, TracedFlow};
use crate::mesh::schedule::{PortId, PortPair};
use crate::mesh::thresholds::Speed;
use earlier::EarlierRun;
use serde::Deserialize;
use std::collections::{HashMap, HashSet};
use std::path::Path;

/// A run tests no link nearly this often, and has fewer rounds.
const MAX_TESTS_OF_A_LINK: usize = 10_000;
const MAX_ROUNDS: u32 = 1 << 20;

pub struct SavedRun {
    pub evidence: Evidence,
    pub provenance: Provenance,
    pub timeline: Option<Timeline>,
}

/// The fields that tell the lines apart, and those of a link.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    r#type: String,
    host: Option<String>,
    rail: usize,
    remote_host: String,
    remote_rail: usize,
    retested: bool,
    error: Option<String>,
    baseline: Option<Speed>,
    tests: Vec<TestEntry>,
    probes: Vec<TestEntry>,
    /// Only the verdict has this.
    links: usize,
}

struct Assembly {
    state: SavedState<Fabric>,
    /// Each port, by its host's name and its rail's number.
    ports: HashMap<(String, usize), PortId>,
    pairs: HashSet<PortPair>,
    samples: Samples,
    tests: Vec<Test>,
    flows: Vec<(FlowId, TracedFlow)>,
}

pub fn read(path: &Path) -> Result<SavedRun> {
    let mut lines = SavedLines::open(path)?;
    let mut assembly = None;
    let mut events = Vec::new();
    let mut earlier = EarlierRun::default();
    loop {
        let line: Line = lines.read()?.ok_or_else(|| lines.not_one_run())?;
        match (&*line.r#type, &mut assembly) {
            ("state", None) => {
                assembly = Some(Assembly::new(lines.reread()?).ok_or_else(|| lines.bad_line())?)
            }
            ("state", Some(_)) => return Err(lines.not_one_run()),
            ("link", Some(assembly)) => assembly.add_link(line).ok_or_else(|| lines.bad_line())?,
            // Such a link has lost the state that it belongs to.
            ("link", None) if !line.tests.is_empty() => return Err(lines.not_one_run()),
            ("link", None) => earlier.links.push(lines.reread()?),
            ("problem", None) => earlier.problems.push(lines.reread()?),
            ("event", _) if events.len() < MAX_EVENTS => events.push(lines.reread()?),
            ("verdict", _) => {
                let assembly = match assembly {
                    Some(assembly) => assembly,
                    None => {
                        earlier.assemble(&lines.reread()?).ok_or_else(|| lines.not_one_run())?
                    }
                };
                if assembly.samples.links.len() != line.links || lines.read::<Line>()?.is_some() {
                    return Err(lines.not_one_run());
                }
                let mut run = assembly.finish();
                if let Some(timeline) = &mut run.timeline {
                    timeline.events = events;
                }
                return Ok(run);
            }
            ("", _) => return Err(lines.bad_line()),
            _ => {}
        }
    }
}

impl Assembly {
    fn new(state: SavedState<Fabric>) -> Option<Self> {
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

    fn add_link(&mut self, line: Line) -> Option<()> {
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

    fn finish(self) -> SavedRun {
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
            evidence: Evidence { fabric, samples, limits, scope, seconds, cutoff },
            provenance,
            timeline,
        }
    }
}
