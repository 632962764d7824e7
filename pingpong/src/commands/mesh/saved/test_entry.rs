//! One test of a link, as JSON has it.

use crate::causes::flows::Route;
use crate::commands::mesh::summary::Summary;
use crate::measure::Obstacle;
use crate::mesh::samples::{FlowId, LinkId, Sample, Test, TestKind};
use crate::mesh::switches::SwitchLinkId;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TestEntry {
    pub round: u32,
    pub flow_label: Option<u16>,
    pub obstacle: Option<Obstacle>,
    pub path_mtu: Option<u16>,
    pub rtt_ns: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub rtt_cpu_share: f32,
    #[serde(skip_serializing_if = "is_default")]
    pub narrow: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub spread: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub traced: bool,
    /// For the probe that has traced a flow, how many flows were traced before it.
    #[serde(skip_serializing_if = "is_default")]
    pub trace_order: FlowId,
    /// The first sample is from `host`, and the second is towards it.
    pub samples: [SampleEntry; 2],
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SampleEntry {
    pub at_s: f32,
    pub mbit_per_s: Option<f32>,
    pub cpu_share: Option<f32>,
    pub sent: Option<u32>,
    pub lost: Option<u32>,
    pub retransmits: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub packets: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub damaged: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub blocked: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub route: Option<Route>,
    #[serde(skip_serializing_if = "is_default", skip_deserializing)]
    pub switch_links: Option<Vec<SwitchLinkId>>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl TestEntry {
    pub fn of(summary: &Summary, test: &Test, counts_retransmits: [bool; 2]) -> Self {
        let Summary { fabric, samples, .. } = summary;
        let paths = fabric.switches.paths(samples, test);
        let has_found_routes = test.kind == TestKind::Probe && test.is_traced;
        let flow = if has_found_routes { samples.find_flow(test.link, test.flow) } else { None };
        let sample = |sender: usize| {
            let sample = &test.samples[sender];
            let has_datagrams = sample.sent > 0;
            let has_retransmits = sample.packets > 0 && counts_retransmits[sender];
            SampleEntry {
                at_s: (sample.at_s * 1e3).round() / 1e3,
                mbit_per_s: sample.mbit_per_s,
                cpu_share: sample.mbit_per_s.and(Some(sample.cpu_share)),
                sent: has_datagrams.then_some(sample.sent),
                lost: has_datagrams.then_some(sample.lost),
                retransmits: has_retransmits.then_some(sample.retransmits),
                packets: sample.packets,
                damaged: sample.damaged,
                blocked: test.is_blocked[sender],
                route: flow.and_then(|flow| samples.flows[flow as usize].routes[sender].clone()),
                switch_links: paths[sender].map(|path| path.links.clone()),
            }
        };
        Self {
            round: test.round,
            flow_label: (test.flow != 0).then_some(test.flow),
            obstacle: test.obstacle,
            path_mtu: test.path_mtu,
            rtt_ns: test.rtt_ns,
            rtt_cpu_share: test.rtt_cpu_share,
            narrow: test.narrow,
            spread: test.kind == TestKind::Spread,
            traced: test.is_traced,
            trace_order: flow.unwrap_or(0),
            samples: [0, 1].map(sample),
        }
    }

    pub fn test(&self, link: LinkId, is_probe: bool) -> Test {
        let sample = |entry: &SampleEntry| Sample {
            at_s: entry.at_s,
            sent: entry.sent.unwrap_or(0),
            lost: entry.lost.min(entry.sent).unwrap_or(0),
            packets: entry.packets,
            retransmits: entry.retransmits.unwrap_or(0),
            damaged: entry.damaged,
            mbit_per_s: entry.mbit_per_s.filter(|rate| rate.is_finite() && *rate > 0.0),
            cpu_share: entry.cpu_share.unwrap_or(0.0).clamp(0.0, 1.0),
        };
        Test {
            link,
            round: self.round,
            kind: match (is_probe, self.spread) {
                (true, _) => TestKind::Probe,
                (_, true) => TestKind::Spread,
                _ => TestKind::Whole,
            },
            flow: self.flow_label.unwrap_or(0),
            is_traced: self.traced,
            is_crowded: false,
            is_blocked: self.samples.each_ref().map(|entry| entry.blocked),
            obstacle: self.obstacle,
            path_mtu: self.path_mtu,
            narrow: self.narrow,
            rtt_ns: self.rtt_ns,
            rtt_cpu_share: self.rtt_cpu_share.clamp(0.0, 1.0),
            samples: self.samples.each_ref().map(sample),
        }
    }

    pub fn routes(self) -> [Option<Route>; 2] {
        self.samples.map(|entry| entry.route.filter(Route::is_sound))
    }
}
