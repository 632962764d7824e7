//! Every measurement of a run. A measurement is never changed or removed.

use super::load::pass::LoadPass;
use super::schedule::{PortId, PortPair};
use super::tally::TestTally;
use crate::causes::flows::Route;
use crate::diagnosis::Finding;
use crate::measure::Obstacle;
use serde::{Deserialize, Serialize};
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;

/// These two limits bound the memory that failure reasons and causes can take.
const MAX_FAILURES: usize = 1000;
const MAX_LINKS_WITH_CAUSES: usize = 10_000;

pub type LinkId = u32;
/// An index into [`Samples::flows`].
pub type FlowId = u32;

/// One direction of one test. A large cluster has millions of samples, so the struct is kept small.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The start of the timed writes, in seconds since the start of the run.
    pub at_s: f32,
    /// The number of UD datagrams that were sent.
    pub sent: u32,
    pub lost: u32,
    /// The number of RC packets that were sent. The `retransmits` come from the sender's port
    /// counters.
    pub packets: u32,
    pub retransmits: u32,
    /// The number of packets that the receiver's port counted as damaged in transit.
    pub damaged: u32,
    pub mbit_per_s: Option<f32>,
    /// The share of the time for which the hosts' CPUs may have delayed the timed writes. At 1,
    /// `mbit_per_s` is only a lower bound on the link's bandwidth.
    pub cpu_share: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TestKind {
    #[default]
    Whole,
    /// A whole test in which only the unreliable packets took the test's flow.
    Spread,
    /// Only a few unreliable packets of each size.
    Probe,
}

/// Writes from GPU memory, and the samples of the link's test in the round before, on the same flow.
/// The peer always has host memory, so only this port's GPU can make a difference.
#[derive(Clone, Serialize, Deserialize)]
pub struct GpuTest {
    /// The first port has the GPU. Each pair of samples has its own writes first.
    pub ends: PortPair,
    pub on_host: [Sample; 2],
    pub on_gpu: GpuResult,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuResult {
    Timed([Sample; 2]),
    Corrupt,
    Failed(String),
}

impl GpuTest {
    pub fn timed(&self) -> Option<&[Sample; 2]> {
        match &self.on_gpu {
            GpuResult::Timed(samples) => Some(samples),
            _ => None,
        }
    }
}

/// One test of a link, in both directions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Test {
    pub link: LinkId,
    pub round: u32,
    pub kind: TestKind,
    /// The flow label, or 0 if the head has not chosen one.
    pub flow: u16,
    /// Whether the flow's routes were known beforehand. Only such tests say how often a route
    /// fails, because a flow may be traced for having failed.
    pub is_traced: bool,
    /// Whether another test of its round may have shared a link between switches with it.
    pub is_crowded: bool,
    /// For each sender, whether the probe has found its direction dead or narrow.
    pub is_blocked: [bool; 2],
    pub obstacle: Option<Obstacle>,
    /// The largest packet that passes. The path is `narrow` if both ports accept larger packets.
    pub path_mtu: Option<u16>,
    pub narrow: bool,
    pub rtt_ns: Option<u32>,
    pub rtt_cpu_share: f32,
    /// One sample for each sender, in the order of the link's `ends`.
    pub samples: [Sample; 2],
}

#[derive(Clone, Copy)]
pub struct FabricLink {
    /// The port with the lower id comes first.
    pub ends: PortPair,
    /// The number of rounds that included the link. Of these attempts, `tests` gave a result.
    pub attempts: u16,
    pub tests: u16,
    /// The number of flows that were only probed. They do not count as `tests`.
    pub probes: u16,
    /// The reason for the link's first failed test, as an index into [`Samples::failures`].
    pub failure: Option<u16>,
}

/// The result of testing a port that is cut off from its own rail against a port of another rail.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CableTrace {
    pub port: PortId,
    pub rail: usize,
    pub reached: bool,
}

pub struct TracedFlow {
    pub link: LinkId,
    pub label: u16,
    /// One route for each sender, in the order of the link's `ends`.
    pub routes: [Option<Route>; 2],
}

#[derive(Default)]
pub struct Samples {
    pub links: Vec<FabricLink>,
    /// All tests, in the order of their rounds.
    pub tests: Vec<Test>,
    /// The number of rounds in the schedule. All later rounds are retests.
    pub scheduled_rounds: u32,
    pub failures: Vec<String>,
    /// The causes that each link's ends have reported for its obstacle.
    pub causes: BTreeMap<LinkId, Vec<(PortId, Finding)>>,
    /// The links whose ends were asked to look for a cause.
    pub diagnosed: BTreeSet<LinkId>,
    pub traces: Vec<CableTrace>,
    pub loads: Vec<LoadPass>,
    /// These are in the order of the ports that have the GPU.
    pub gpu_tests: Vec<GpuTest>,
    pub flows: Vec<TracedFlow>,
    /// How a router has answered from each address, and whether under load. A missing answer is bad.
    pub hop_answers: BTreeMap<(Ipv4Addr, bool), TestTally>,
    flow_ids: HashMap<(LinkId, u16), FlowId>,
    /// The remote port and the id of every link of each port.
    of_ports: Vec<Vec<(PortId, LinkId)>>,
}

impl Samples {
    pub fn new(ports: usize) -> Self {
        Self { of_ports: vec![Vec::new(); ports], ..Self::default() }
    }

    pub fn link(&self, id: LinkId) -> &FabricLink {
        &self.links[id as usize]
    }

    pub fn links_of(&self, port: PortId) -> impl Iterator<Item = LinkId> {
        self.of_ports[port as usize].iter().map(|&(_, link)| link)
    }

    pub fn find_link(&self, [one, other]: PortPair) -> Option<LinkId> {
        let found = self.of_ports[one as usize].iter().find(|&&(peer, _)| peer == other);
        found.map(|&(_, link)| link)
    }

    /// Adds a link, which must not exist yet.
    pub fn add_link(&mut self, [one, other]: PortPair) -> LinkId {
        let id = self.links.len() as LinkId;
        let ends = [one.min(other), one.max(other)];
        self.links.push(FabricLink { ends, attempts: 0, tests: 0, probes: 0, failure: None });
        self.of_ports[one as usize].push((other, id));
        self.of_ports[other as usize].push((one, id));
        id
    }

    /// Returns the link between two ports, and adds the link if it is new.
    pub fn link_between(&mut self, ends: PortPair) -> LinkId {
        self.find_link(ends).unwrap_or_else(|| self.add_link(ends))
    }

    pub fn add_test(&mut self, test: Test) {
        self.count(&test);
        self.tests.push(test);
    }

    /// Replaces all tests, for samples that are not those of a live run.
    pub fn set_tests(&mut self, tests: Vec<Test>) {
        for link in &mut self.links {
            link.tests = 0;
            link.probes = 0;
        }
        for test in &tests {
            self.count(test);
        }
        self.tests = tests;
    }

    fn count(&mut self, test: &Test) {
        let link = &mut self.links[test.link as usize];
        match test.kind {
            TestKind::Probe => link.probes += 1,
            TestKind::Whole | TestKind::Spread => link.tests += 1,
        }
    }

    pub fn find_flow(&self, link: LinkId, label: u16) -> Option<FlowId> {
        self.flow_ids.get(&(link, label)).copied()
    }

    /// A flow keeps its first routes.
    pub fn add_flow(&mut self, flow: TracedFlow) {
        if let Entry::Vacant(entry) = self.flow_ids.entry((flow.link, flow.label)) {
            entry.insert(self.flows.len() as FlowId);
            self.flows.push(flow);
        }
    }

    pub fn add_causes(&mut self, link: LinkId, causes: Vec<(PortId, Finding)>) {
        let has_room = self.causes.len() < MAX_LINKS_WITH_CAUSES || self.diagnosed.contains(&link);
        if has_room && !causes.is_empty() {
            self.causes.insert(link, causes);
        }
    }

    pub fn add_failure(&mut self, link: LinkId, reason: &str) {
        let reason = if self.failures.len() < MAX_FAILURES {
            reason
        } else {
            "the reason is not kept, because too many tests have failed"
        };
        let known = self.failures.iter().position(|known| known == reason);
        let position = known.unwrap_or(self.failures.len());
        if known.is_none() {
            self.failures.push(reason.into());
        }
        self.links[link as usize].failure.get_or_insert(position as u16);
    }
}

/// Returns the value below which `share` of the values lie. Between two values it takes the
/// greater.
pub fn quantile(values: &mut [f32], share: f32) -> Option<f32> {
    let last = values.len().checked_sub(1)?;
    let position = (last as f32 * share).ceil() as usize;
    Some(*values.select_nth_unstable_by(position.min(last), f32::total_cmp).1)
}

pub fn median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    let mut values = values.into_iter().peekable();
    let first = values.next()?;
    // Most links of a large cluster have one test, so their median needs no allocation.
    if values.peek().is_none() {
        return Some(first);
    }
    quantile(&mut values.chain([first]).collect::<Vec<_>>(), 0.5)
}
