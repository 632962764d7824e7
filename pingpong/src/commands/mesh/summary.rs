//! The figures that every form of the report needs, computed once.

use super::provenance::Provenance;
use super::record::{FaultDirection, SuspectRecord};
use super::timeline::Timeline;
use crate::mesh::assessment::Assessment;
use crate::mesh::fabric::Fabric;
use crate::mesh::infer::marks::{Analysis, Mark};
use crate::mesh::load::figures::LoadFigures;
use crate::mesh::run::Findings;
use crate::mesh::samples::{LinkId, Sample, Samples, Test, median};
use crate::mesh::suspect::{Code, Codes, Suspect};
use crate::mesh::topology::Part;

pub struct Summary<'run> {
    pub findings: &'run Findings,
    pub fabric: &'run Fabric,
    pub samples: &'run Samples,
    pub suspects: &'run [Suspect],
    pub analysis: Analysis<'run>,
    pub assessment: Assessment,
    pub ports: Vec<PortSummary>,
    pub loads: Vec<LoadFigures>,
    pub records: Vec<SuspectRecord>,
    pub provenance: Provenance,
    /// In a soak, the other fields are of its last pass.
    pub timeline: Option<&'run Timeline>,
    /// The indexes of all tests, sorted by link. `first_tests` says where each link's tests start.
    tests_by_link: Vec<u32>,
    first_tests: Vec<u32>,
}

#[derive(Clone, Default)]
pub struct PortSummary {
    /// The name of the port's device, or an empty string if that is not known.
    pub name: String,
    /// The number of the port's links in each state.
    pub counts: [usize; 3],
    /// The rate and the round trip are medians over the port's links.
    pub mbit_per_s: Option<f32>,
    pub rtt_ns: Option<f32>,
    /// The faults of which the port is suspected, alone or within a larger part.
    pub codes: Codes,
}

/// The summary of one link's tests: the median times, the summed counts and the smallest MTU.
#[derive(Default)]
pub struct LinkFigures {
    pub rtt_ns: Option<u32>,
    /// The median rate with each end as the sender.
    pub mbit_per_s: [Option<f32>; 2],
    pub sent: u64,
    pub lost: u64,
    pub path_mtu: Option<u16>,
}

/// The summary of the samples of a suspect's links, in the direction that is at fault.
#[derive(Default)]
pub struct SuspectFigures {
    pub direction: Option<FaultDirection>,
    pub sent: u64,
    pub lost: u64,
    pub packets: u64,
    pub retransmits: u64,
    pub damaged: u64,
    pub path_mtu: Option<u16>,
    /// The rate and the round trip are medians of the samples that show the fault.
    pub mbit_per_s: Option<f32>,
    pub rtt_ns: Option<f32>,
}

impl LinkFigures {
    /// Returns the bandwidth of the link's slower direction.
    fn bandwidth(&self) -> Option<f32> {
        Some(self.mbit_per_s[0]?.min(self.mbit_per_s[1]?))
    }
}

impl SuspectFigures {
    pub fn loss(&self) -> Option<f64> {
        (self.sent > 0).then(|| self.lost as f64 / self.sent as f64)
    }
}

/// One sample of a suspect's link.
struct SuspectSample<'run> {
    test: &'run Test,
    sample: &'run Sample,
    direction: FaultDirection,
    is_bad: bool,
}

/// Returns the `tests_by_link` and the `first_tests` of a [`Summary`], by a counting sort.
fn index_tests_by_link(samples: &Samples) -> (Vec<u32>, Vec<u32>) {
    let mut first_tests = vec![0];
    for link in &samples.links {
        first_tests.push(first_tests[first_tests.len() - 1] + u32::from(link.tests + link.probes));
    }
    let mut tests_by_link = vec![0; samples.tests.len()];
    let mut next_slots = first_tests.clone();
    for (test, position) in samples.tests.iter().zip(0..) {
        let slot = &mut next_slots[test.link as usize];
        tests_by_link[*slot as usize] = position;
        *slot += 1;
    }
    (tests_by_link, first_tests)
}

impl<'run> Summary<'run> {
    pub fn of(findings: &'run Findings, provenance: Provenance) -> Self {
        let Findings { fabric, samples, limits, inference, .. } = findings;
        let analysis = Analysis::new(fabric, samples, limits);
        let (tests_by_link, first_tests) = index_tests_by_link(samples);
        let mut summary = Self {
            findings,
            fabric,
            samples,
            suspects: &inference.suspects,
            assessment: Assessment::of(findings, &analysis),
            analysis,
            ports: Vec::new(),
            loads: LoadFigures::of_all(fabric, samples),
            records: Vec::new(),
            provenance,
            timeline: None,
            tests_by_link,
            first_tests,
        };
        summary.ports = summary.summarize_ports();
        summary.records = summary.suspects.iter().map(|one| summary.record(one)).collect();
        summary
    }

    fn summarize_ports(&self) -> Vec<PortSummary> {
        let mut ports = vec![PortSummary::default(); self.fabric.ports.len()];
        let mut rates = vec![Vec::new(); ports.len()];
        let mut times = vec![Vec::new(); ports.len()];
        for (link, id) in self.samples.links.iter().zip(0..) {
            let figures = self.link_figures(id);
            for end in link.ends.map(|end| end as usize) {
                ports[end].counts[self.assessment.state(self.findings, id) as usize] += 1;
                rates[end].extend(figures.bandwidth());
                times[end].extend(figures.rtt_ns.map(|time| time as f32));
            }
        }
        for (((port, rates), times), id) in ports.iter_mut().zip(rates).zip(times).zip(0..) {
            port.name = self.fabric.facts(id).map(|facts| facts.name()).unwrap_or_default();
            port.mbit_per_s = median(rates);
            port.rtt_ns = median(times);
        }
        for suspect in self.suspects {
            for port in suspect.part.ports(self.fabric) {
                ports[port as usize].codes.add(suspect.code);
            }
        }
        ports
    }

    /// Returns the tests of a link, with the oldest first.
    pub fn tests_of(&self, link: LinkId) -> impl Iterator<Item = &'run Test> + Clone {
        let [start, end] = [link, link + 1].map(|at| self.first_tests[at as usize] as usize);
        let tests = &self.samples.tests;
        self.tests_by_link[start..end].iter().map(move |&test| &tests[test as usize])
    }

    pub fn link_figures(&self, link: LinkId) -> LinkFigures {
        let tests = self.tests_of(link);
        let samples = || tests.clone().flat_map(|test| &test.samples);
        let rate =
            |end: usize| median(tests.clone().filter_map(|test| test.samples[end].mbit_per_s));
        let rtt_ns = median(tests.clone().filter_map(|test| Some(test.rtt_ns? as f32)));
        LinkFigures {
            rtt_ns: rtt_ns.map(|time| time as u32),
            mbit_per_s: [0, 1].map(rate),
            sent: samples().map(|sample| u64::from(sample.sent)).sum(),
            lost: samples().map(|sample| u64::from(sample.lost)).sum(),
            path_mtu: tests.clone().filter_map(|test| test.path_mtu).min(),
        }
    }

    fn suspect_samples(&self, suspect: &Suspect) -> Vec<SuspectSample<'run>> {
        let mut suspect_samples = Vec::new();
        if let Some((flows, symptom)) = suspect.flows.as_ref().zip(suspect.symptom) {
            let direction = match suspect.part {
                Part::SwitchLink { both_ways: false, .. } => FaultDirection::Sending,
                _ => FaultDirection::Both,
            };
            for &(test, sender) in &flows.samples {
                let test = &self.samples.tests[test];
                let is_bad = self.analysis.mark(symptom, test)[sender] == Mark::Bad;
                suspect_samples.push(SuspectSample {
                    test,
                    sample: &test.samples[sender],
                    direction,
                    is_bad,
                });
            }
            return suspect_samples;
        }
        for test in suspect.links.iter().flat_map(|&link| self.tests_of(link)) {
            let marks = suspect.symptom.map(|symptom| self.analysis.mark(symptom, test));
            let ends = self.samples.link(test.link).ends;
            for (sender, sample) in test.samples.iter().enumerate() {
                let direction = match &suspect.part {
                    Part::Rails(_) | Part::Switch(_) => FaultDirection::Both,
                    Part::Link(own) if own[0] == ends[sender] => FaultDirection::Sending,
                    part if part.holds(self.fabric, ends[sender]) => FaultDirection::Sending,
                    _ => FaultDirection::Receiving,
                };
                let is_bad = marks.is_none_or(|marks| marks[sender] == Mark::Bad);
                suspect_samples.push(SuspectSample { test, sample, direction, is_bad });
            }
        }
        suspect_samples
    }

    pub fn suspect_figures(&self, suspect: &Suspect) -> SuspectFigures {
        /// A fault is one-way if more than this share of its bad samples have one direction. Noise
        /// explains the rest.
        const ONE_WAY_SHARE: f64 = 0.9;
        let mut suspect_samples = self.suspect_samples(suspect);
        let bad = |direction: Option<FaultDirection>| {
            let is_counted =
                |one: &&SuspectSample| one.is_bad && direction.is_none_or(|it| it == one.direction);
            suspect_samples.iter().filter(is_counted).count() as f64
        };
        let one_way = [FaultDirection::Sending, FaultDirection::Receiving]
            .into_iter()
            .find(|&direction| bad(Some(direction)) > ONE_WAY_SHARE * bad(None));
        suspect_samples.retain(|one| one_way.is_none_or(|direction| direction == one.direction));
        let sum = |count: fn(&Sample) -> u32| {
            suspect_samples.iter().map(|one| u64::from(count(one.sample))).sum()
        };
        let bad = || suspect_samples.iter().filter(|one| one.is_bad);
        let has_direction =
            matches!(suspect.code, Code::Loss | Code::Slow) || suspect.flows.is_some();
        SuspectFigures {
            direction: has_direction.then_some(one_way.unwrap_or(FaultDirection::Both)),
            sent: sum(|sample| sample.sent),
            lost: sum(|sample| sample.lost),
            packets: sum(|sample| sample.packets),
            retransmits: sum(|sample| sample.retransmits),
            damaged: sum(|sample| sample.damaged),
            path_mtu: suspect_samples.iter().filter_map(|one| one.test.path_mtu).min(),
            mbit_per_s: median(bad().filter_map(|one| one.sample.mbit_per_s)),
            rtt_ns: median(bad().filter_map(|one| Some(one.test.rtt_ns? as f32))),
        }
    }

    pub fn timestamp(&self, at_s: f64) -> String {
        self.provenance.timestamp(at_s)
    }
}
