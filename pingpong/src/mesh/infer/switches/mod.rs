//! Blames switches and the links between them, from the samples whose paths are known.
//!
//! `crossings` turns each test into evidence about the parts on its paths, `search` finds the parts
//! that explain it, and `retests` chooses the flows that could settle what is left. `ties` is for
//! what no flow can settle.

mod crossings;
mod retests;
mod search;
mod ties;

use super::doubts::Doubts;
use super::excuses::Excuses;
use super::marks::{Analysis, Mark};
use crate::mesh::samples::{Test, TestKind};
use crate::mesh::suspect::{FlowEvidence, Suspect, Symptom, Tolerance};
use crate::mesh::switches::{Distances, SwitchId, SwitchMap};
use crate::mesh::tally::TestTally;
use crate::mesh::topology::Part;
use crossings::{Crossing, PartIndex};
use retests::FlowRetests;
use search::{Culprit, PathSearch};
use std::collections::BTreeMap;

/// Each suspect takes a pass over all tests. A fabric with more is beyond naming its parts.
const MAX_SUSPECTS: usize = 32;

/// Returns the suspects, and excuses every test that may have crossed one. The links that are
/// `left_out` count for nothing.
pub fn explain(
    analysis: &Analysis,
    symptom: Symptom,
    left_out: &[bool],
    excuses: &mut Excuses,
    doubts: &mut Doubts,
) -> Vec<Suspect> {
    let Analysis { fabric, samples, .. } = analysis;
    // A packet's checksum covers it from one adapter to the other.
    if fabric.switches.links.is_empty() || symptom == Symptom::Corruption {
        return Vec::new();
    }
    let counts =
        |&at: &usize| !excuses.covers(at, symptom) && !left_out[samples.tests[at].link as usize];
    let tests: Vec<_> = (0..samples.tests.len()).filter(counts).collect();
    let mut search = PathSearch::new(analysis, symptom);
    visit(analysis, symptom, &tests, |crossing| search.add(crossing));
    if search.bad.is_empty() {
        return Vec::new();
    }
    let index = search.index;
    let (ports, mut culprits): (Vec<_>, Vec<_>) =
        search.run().into_iter().partition(|culprit| culprit.index >= index.first_port());
    culprits.truncate(MAX_SUSPECTS);
    for culprit in &mut culprits {
        doubts.watches.extend(ties::settle(analysis, symptom, culprit));
    }

    let mut suspects = Vec::new();
    if !culprits.is_empty() {
        let mut of_healthy_ports = tests.clone();
        let is_faulty =
            |end: &u32| ports.iter().any(|port| index.part(port.index) == Part::Port(*end));
        of_healthy_ports
            .retain(|&at| !samples.link(samples.tests[at].link).ends.iter().any(is_faulty));
        let evidence = flow_evidence(analysis, symptom, &of_healthy_ports, &culprits);
        let excuser = Excuser { analysis, symptom, distances: Distances::new(&fabric.switches) };
        for (culprit, flows) in culprits.iter().zip(evidence) {
            let suspect = excuser.suspect(culprit, &of_healthy_ports, excuses);
            suspects.push(Suspect { flows: Some(flows), ..suspect });
        }
        // What an earlier suspect may have caused is no evidence against a later one.
        suspects.retain(|suspect| !suspect.links.is_empty());
    }

    let mut retests = FlowRetests::new(analysis, &search);
    retests.add_for_unexplained(symptom, excuses);
    for culprit in &culprits {
        retests.add_for_alternatives(culprit);
    }
    doubts.needs_controls |= !retests.flows.is_empty() && symptom.tolerance() != Tolerance::Never;
    doubts.flows.extend(retests.flows);
    suspects
}

fn visit(analysis: &Analysis, symptom: Symptom, tests: &[usize], mut each: impl FnMut(&Crossing)) {
    let mut crossing = Crossing::default();
    for &test in tests {
        crossings::of_test(analysis, symptom, test, &mut crossing, &mut each);
    }
}

fn flow_evidence(
    analysis: &Analysis,
    symptom: Symptom,
    tests: &[usize],
    culprits: &[Culprit],
) -> Vec<FlowEvidence> {
    let mut evidence = vec![FlowEvidence::default(); culprits.len()];
    // Each entry is a culprit's position or none, a flow with its sender, and whether it was bad.
    let mut seen = Vec::new();
    visit(analysis, symptom, tests, |crossing| {
        let test = &analysis.samples.tests[crossing.test];
        let culprit = culprits.iter().position(|culprit| crossing.parts.contains(&culprit.index));
        if let Some(at) = culprit {
            evidence[at].samples.extend(crossing.senders.iter().map(|&end| (crossing.test, end)));
        }
        if crossing.is_between_leaves() {
            let flow = (test.link, test.flow, crossing.senders[0] as u8);
            seen.push(((culprit.map(|at| at as u8), flow), crossing.is_bad));
        }
    });
    seen.sort_unstable();
    let mut tallies = BTreeMap::<_, TestTally>::new();
    for flow in seen.chunk_by(|one, other| one.0 == other.0) {
        let ((culprit, _), is_bad) = flow[flow.len() - 1];
        *tallies.entry(culprit).or_default() += TestTally::of_one(is_bad);
    }
    let tally = |culprit| tallies.get(&culprit).copied().unwrap_or_default();
    for (at, flows) in (0..).zip(&mut evidence) {
        flows.over_it = tally(Some(at));
        flows.others = tally(None);
    }
    evidence
}

struct Excuser<'run> {
    analysis: &'run Analysis<'run>,
    symptom: Symptom,
    distances: Distances,
}

impl Excuser<'_> {
    fn suspect(&self, culprit: &Culprit, tests: &[usize], excuses: &mut Excuses) -> Suspect {
        let index = PartIndex(&self.analysis.fabric.switches);
        let mut links = Vec::new();
        for &at in tests {
            let test = &self.analysis.samples.tests[at];
            if !excuses.covers(at, self.symptom) && self.may_cross(test, culprit.index) {
                excuses.add(at, self.symptom);
                if self.analysis.mark(self.symptom, test).contains(&Mark::Bad)
                    || excuses.is_blocked_by_a_pause(at)
                {
                    links.push(test.link);
                }
            }
        }
        Suspect {
            symptom: Some(self.symptom),
            tally: culprit.tally,
            alternatives: culprit.alternatives.iter().map(|&at| index.part(at)).collect(),
            ..Suspect::new(index.part(culprit.index), self.symptom.code(), links)
        }
    }

    fn may_cross(&self, test: &Test, part: usize) -> bool {
        let Analysis { fabric, samples, .. } = self.analysis;
        let map = &fabric.switches;
        let index = PartIndex(map);
        let leaves = samples.link(test.link).ends.map(|end| map.leaf_of(end));
        let [Some(near), Some(far)] = leaves else { return false };
        let paths = crossings::paths_for(self.analysis, self.symptom, test);
        let mut parts = Vec::new();
        paths.into_iter().zip([[near, far], [far, near]]).any(|(path, leaves)| {
            for &link in path.iter().flat_map(|path| &path.links) {
                index.add_link(link, &mut parts);
            }
            // The other flows of a spread test take paths that nobody knows.
            let is_known = path.is_some_and(|path| path.is_whole)
                && !(test.is_traced && test.kind == TestKind::Spread);
            // A cable's MTU may show in either direction.
            let is_on_the_way = |[from, to]: [SwitchId; 2]| {
                self.distances.may_cross(leaves, [from, to])
                    || self.symptom == Symptom::SmallMtu
                        && self.distances.may_cross(leaves, [to, from])
            };
            parts.contains(&part)
                || !is_known && steps(map, &index.part(part)).into_iter().any(is_on_the_way)
        })
    }
}

/// Returns the steps between two switches that cross the part. A step may stay on one switch.
fn steps(map: &SwitchMap, part: &Part) -> Vec<[SwitchId; 2]> {
    match *part {
        Part::Switch(switch) if map.switch(switch).is_unseen => {
            map.links.iter().filter(|link| link.to == switch).map(|link| [link.from; 2]).collect()
        }
        Part::Switch(switch) => vec![[switch; 2]],
        Part::SwitchLink { link, both_ways } => match map.link(link) {
            link if map.switch(link.to).is_unseen => vec![[link.from; 2]],
            link if both_ways => vec![[link.from, link.to], [link.to, link.from]],
            link => vec![[link.from, link.to]],
        },
        _ => Vec::new(),
    }
}
