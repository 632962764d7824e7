//! The line with all that a run knows besides its tests. tests/mesh/saved-2.jsonl keeps it readable.

use crate::commands::mesh::provenance::Provenance;
use crate::commands::mesh::summary::Summary;
use crate::commands::mesh::timeline::Timeline;
use crate::diagnosis::Finding;
use crate::mesh::fabric::Fabric;
use crate::mesh::load::pass::LoadPass;
use crate::mesh::ranks::hostlist::MAX_HOSTS;
use crate::mesh::run::{Cutoff, Findings};
use crate::mesh::samples::GpuTest;
use crate::mesh::samples::{CableTrace, LinkId};
use crate::mesh::schedule::{PortId, Scope};
use crate::mesh::tally::TestTally;
use crate::mesh::thresholds::LinkLimits;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

/// Inference keeps a table of all pairs of rails.
const MAX_RAILS: usize = 1024;

/// The fabric is borrowed for writing, and owned after reading.
#[derive(Serialize, Deserialize)]
pub struct SavedState<F> {
    pub schema: u32,
    pub r#type: String,
    pub provenance: Provenance,
    pub timeline: Option<Timeline>,
    pub fabric: F,
    pub limits: LinkLimits,
    pub scope: Scope,
    pub seconds: f32,
    pub cutoff: Option<Cutoff>,
    pub scheduled_rounds: u32,
    pub causes: BTreeMap<LinkId, Vec<(PortId, Finding)>>,
    pub diagnosed: BTreeSet<LinkId>,
    pub traces: Vec<CableTrace>,
    pub loads: Vec<LoadPass>,
    #[serde(default)]
    pub gpu_tests: Vec<GpuTest>,
    pub hop_answers: Vec<((Ipv4Addr, bool), TestTally)>,
}

impl<'run> SavedState<&'run Fabric> {
    pub fn of(summary: &Summary<'run>) -> Self {
        let Findings { fabric, samples, limits, scope, seconds, cutoff, .. } = summary.findings;
        Self {
            schema: 1,
            r#type: "state".into(),
            provenance: summary.provenance.clone(),
            timeline: summary.timeline.map(Timeline::without_events),
            fabric,
            limits: limits.without_baseline(),
            scope: *scope,
            seconds: *seconds,
            cutoff: *cutoff,
            scheduled_rounds: samples.scheduled_rounds,
            causes: samples.causes.clone(),
            diagnosed: samples.diagnosed.clone(),
            traces: samples.traces.clone(),
            loads: samples.loads.clone(),
            gpu_tests: samples.gpu_tests.clone(),
            hop_answers: samples.hop_answers.clone().into_iter().collect(),
        }
    }
}

impl SavedState<Fabric> {
    /// Returns whether each index points at something, so that an edited file cannot cause a panic.
    pub fn is_sound(&self) -> bool {
        let Fabric { hosts, ports, rails, rail_numbers, known_cables, .. } = &self.fabric;
        let is_port = |port: PortId| (port as usize) < ports.len();
        let in_order =
            rails.iter().enumerate().flat_map(|(rail, all)| all.iter().map(move |&id| (id, rail)));
        let has_a_host = |host: usize, position: Option<usize>| {
            hosts
                .get(host)
                .is_some_and(|host| position.is_none_or(|at| at < host.inventory.ports.len()))
        };
        let streams = self.loads.iter().flat_map(|pass| &pass.streams);
        let mut named_ports = (self.causes.values().flatten().map(|&(port, _)| port))
            .chain(self.traces.iter().map(|trace| trace.port))
            .chain(streams.flat_map(|(stream, _)| stream.ends))
            .chain(self.gpu_tests.iter().flat_map(|test| test.ends))
            .chain(known_cables.leaves.keys().copied());
        let is_host = |cutoff| match cutoff {
            Cutoff::Interrupted => true,
            Cutoff::HeadTimedOut { host, .. } | Cutoff::JoinedTwice { host } => host < hosts.len(),
        };
        (1..=MAX_HOSTS).contains(&hosts.len())
            && rails.len() <= MAX_RAILS
            && rail_numbers.len() == rails.len()
            && rails.iter().all(|rail| rail.len() > 1)
            && in_order.eq((0..).zip(ports.iter().map(|port| port.rail)))
            && ports.iter().all(|port| has_a_host(port.host, port.position))
            && named_ports.all(is_port)
            && (0.0..1.0).contains(&self.limits.margin)
            && ports.is_sorted_by(|one, next| (one.rail, one.host) < (next.rail, next.host))
            && self.traces.iter().all(|trace| trace.rail < rails.len())
            && self.gpu_tests.is_sorted_by_key(|test| test.ends[0])
            && self.cutoff.is_none_or(is_host)
    }
}
