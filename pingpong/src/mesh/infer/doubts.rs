//! Where more tests could change the verdict.

use super::explain::Explanation;
use super::marks::{Analysis, LinkMarks};
use super::reference::SIGMAS_PER_DEVIATION;
use crate::causes::flows::HopWatch;
use crate::mesh::samples::{FlowId, LinkId, median};
use crate::mesh::schedule::{PortId, PortPair};
use crate::mesh::suspect::{Symptom, Tolerance};
use crate::mesh::tally::TestTally;
use crate::mesh::thresholds::{
    INTERMITTENT_SHARE, ODDS_TO_RULE_OUT, SIGMAS, STEADY_SHARE, TESTS_TO_CONFIRM,
};
use crate::mesh::topology::Part;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

/// What looks like a fault of a larger part may be a fault of a few ports, until each port has had
/// this many tests.
const TESTS_TO_TELL_APART: u32 = 64;

/// Has each of two ports ask a router on its way to the other, again and again.
#[derive(Clone, Copy)]
pub struct WatchRequest {
    pub ends: PortPair,
    pub watches: [HopWatch; 2],
    /// The addresses from which the router answers each end.
    pub addresses: [Ipv4Addr; 2],
    /// The flow to test meanwhile. An answer then counts as missing if a queue has delayed it.
    pub load: Option<u16>,
}

#[derive(Default)]
pub struct Doubts {
    pub links: BTreeSet<LinkId>,
    /// The traced flows that could confirm or clear a link between switches.
    pub flows: BTreeSet<FlowId>,
    /// The probes that could tell two links between switches apart.
    pub watches: Vec<WatchRequest>,
    /// The label on which each link has failed, where tests have labels.
    pub bad_flows: BTreeMap<LinkId, u16>,
    /// The ports that need more tests, with any of their peers.
    pub ports: BTreeSet<PortId>,
    /// The ports of each suspected port or group, by symptom and rail. The suspects of one entry
    /// may turn out to be one group.
    pub alike: BTreeMap<(Symptom, usize), Vec<Vec<PortId>>>,
    /// The links that must meet a speed limit, where no test has shown whether they do.
    pub unjudged: BTreeSet<LinkId>,
    /// Whether a doubt is about a symptom that noise can cause. Healthy links must then be tested
    /// too, for comparison.
    pub needs_controls: bool,
}

impl Doubts {
    pub(super) fn note_bad_flows(&mut self, marks: &[LinkMarks]) {
        for (link, marks) in (0..).zip(marks).filter(|(_, marks)| marks.bad_flow != 0) {
            self.bad_flows.entry(link).or_insert(marks.bad_flow);
        }
    }

    /// Adds the doubts about one symptom in one peer group. `marks` holds only the tests that the
    /// suspects in `found` do not explain.
    pub(super) fn consider(
        &mut self,
        analysis: &Analysis,
        symptom: Symptom,
        peers: usize,
        marks: &[LinkMarks],
        found: &[&Explanation],
    ) {
        let before = self.links.len() + self.ports.len();
        for explanation in found {
            self.consider_suspect(analysis, symptom, explanation);
        }
        if symptom.tolerance() != Tolerance::Never {
            self.consider_rest(analysis, symptom, peers, marks);
            if symptom == Symptom::BehindPeers {
                self.consider_lower_bounds(analysis, peers, marks);
                self.links.extend(analysis.references[peers].unconfirmed_link);
            }
            self.needs_controls |= self.links.len() + self.ports.len() > before;
        }
    }

    fn consider_rest(
        &mut self,
        analysis: &Analysis,
        symptom: Symptom,
        peers: usize,
        marks: &[LinkMarks],
    ) {
        let is_required = matches!(
            symptom,
            Symptom::BelowMinBandwidth | Symptom::AboveMaxRtt | Symptom::BelowFloor
        );
        let mut rest = TestTally::default();
        let mut of_ports = vec![TestTally::default(); analysis.fabric.ports.len()];
        for id in analysis.topology.peer_groups[peers].links() {
            let LinkMarks { tally, is_proven, slow_with_peers, .. } = marks[id as usize];
            let link = analysis.samples.link(id);
            rest += tally;
            for end in link.ends {
                of_ports[end as usize] += tally;
            }
            let is_unjudged = is_required && tally.total() > 0 && !is_proven;
            if is_unjudged {
                self.unjudged.insert(id);
            }
            let is_open = is_unjudged || (slow_with_peers && tally.total() == 0);
            // One good test shows that the link has no steady fault.
            if (tally.bad > 0 && tally.good == 0) || (is_open && link.tests < TESTS_TO_CONFIRM) {
                self.links.insert(id);
            }
        }
        for (tally, port) in of_ports.into_iter().zip(0..) {
            if may_be_faulty(symptom, tally, rest - tally) {
                self.ports.insert(port);
            }
        }
    }

    /// Retests a port whose best rate is far below its peers' best, even if its CPU may explain
    /// that. Retests put less load on the host, so they may give exact rates.
    fn consider_lower_bounds(&mut self, analysis: &Analysis, peers: usize, marks: &[LinkMarks]) {
        let is_open = |link: LinkId| {
            marks[link as usize].tally.total() > 0 && analysis.topology.peer_group_of(link) == peers
        };
        let mut best = vec![0.0_f32; analysis.fabric.ports.len()];
        for test in analysis.samples.tests.iter().filter(|test| is_open(test.link)) {
            let [there, back] = test.samples.map(|sample| sample.mbit_per_s.unwrap_or(0.0));
            for end in analysis.samples.link(test.link).ends {
                best[end as usize] = best[end as usize].max(there.min(back));
            }
        }
        let rates = || best.iter().copied().filter(|&rate| rate > 0.0);
        let Some(usual) = median(rates()) else { return };
        let deviation = median(rates().map(|rate| (rate - usual).abs())).unwrap_or(0.0);
        let least =
            usual - (analysis.limits.margin * usual).max(SIGMAS * SIGMAS_PER_DEVIATION * deviation);
        for (_, port) in best.iter().zip(0..).filter(|&(&rate, _)| rate > 0.0 && rate < least) {
            let is_new = |&link: &LinkId| {
                is_open(link) && analysis.samples.link(link).tests < TESTS_TO_CONFIRM
            };
            self.links.extend(analysis.samples.links_of(port).filter(is_new));
        }
    }

    fn consider_suspect(
        &mut self,
        analysis: &Analysis,
        symptom: Symptom,
        explanation: &Explanation,
    ) {
        let suspect = &explanation.suspect;
        if suspect.part.has_an_inside() {
            let ports = suspect.part.ports(analysis.fabric);
            self.alike
                .entry((symptom, analysis.fabric.port(ports[0]).rail))
                .or_default()
                .push(ports);
        }
        let may_be_noise = symptom.tolerance() != Tolerance::Never && !explanation.is_significant;
        let is_link = matches!(suspect.part, Part::Link(_));
        let is_little = suspect.tally.bad < 4 * u32::from(TESTS_TO_CONFIRM);
        if is_link || (is_little && (may_be_noise || !suspect.alternatives.is_empty())) {
            let is_new = |link: &&LinkId| analysis.samples.link(**link).tests < TESTS_TO_CONFIRM;
            self.links.extend(suspect.links.iter().filter(is_new));
        }
        // An intermittent fault of a larger part may really be in ports that have had too few
        // tests.
        let may_stand_in = match suspect.part {
            Part::Port(_) => false,
            Part::Link(_) => symptom.tolerance() != Tolerance::Never,
            _ => true,
        };
        if may_stand_in && suspect.tally.good > 0 {
            let needs_tests = |&port: &PortId| {
                let links = analysis.samples.links_of(port).map(|link| analysis.samples.link(link));
                let others = links.filter(|link| suspect.part != Part::Link(link.ends));
                (1..TESTS_TO_TELL_APART)
                    .contains(&others.map(|link| u32::from(link.tests + link.probes)).sum())
            };
            self.ports.extend(suspect.part.ports(analysis.fabric).into_iter().filter(needs_tests));
        }
    }
}

/// Runs a sequential test of whether a port has a fault on top of the noise in the `rest`.
fn may_be_faulty(symptom: Symptom, own: TestTally, rest: TestTally) -> bool {
    let fault_share =
        if symptom.counts_only_if_steady() { STEADY_SHARE } else { INTERMITTENT_SHARE };
    let faulty = rest.bad_share() + (1.0 - rest.bad_share()) * fault_share;
    let is_ruled_out = own.bad_share() < faulty
        && own.surprise_at(faulty) - own.surprise() > ODDS_TO_RULE_OUT.ln();
    own.bad > 0 && rest.total() > 0 && !is_ruled_out
}
