//! Finds the suspects from a fabric and its samples. This module does no I/O.
//!
//! Faults that hosts have `reported` need no test. For each symptom, `marks` finds the tests that
//! show it, using the `reference` of their peers. Where their paths are known, `switches` looks for
//! the cause on those, and `explain` then finds the parts that account for the other tests.
//! `schedule_only` looks at the scheduled rounds without the retests. `doubts` lists where retests
//! could change the result, and `merge` joins suspects that are one fault.

mod candidate;
pub mod doubts;
mod explain;
pub mod gpus;
mod groups;
mod leaves;
mod lost_arp;
pub mod marks;
mod merge;
pub mod reference;
mod reported;
mod schedule_only;
mod switches;
mod under_load;

use super::suspect::{Code, Suspect, Symptom, Tolerance};
use super::tally::TestTally;
use crate::mesh::schedule::PortId;
use doubts::Doubts;
use explain::Explanation;
use gpus::GpuVerdict;
use lost_arp::BlockedTests;
use marks::{Analysis, LinkMarks};
use std::collections::BTreeMap;

pub struct Inference {
    /// The suspects, with the most severe first.
    pub suspects: Vec<Suspect>,
    pub doubts: Doubts,
    /// The symptoms that no part explains, but that too many scheduled tests showed for a pass.
    pub widespread: Vec<(Symptom, TestTally)>,
    /// Whether some host has neither met nor missed `--min-share` for certain.
    pub has_unjudged_load: bool,
    pub gpus: BTreeMap<PortId, GpuVerdict>,
}

impl Inference {
    pub fn has_untested_gpus(&self) -> bool {
        self.gpus.values().any(|&verdict| verdict == GpuVerdict::Untested)
    }
}

pub fn infer(analysis: &Analysis) -> Inference {
    let samples = analysis.samples;
    let mut suspects = reported::by_ports(analysis);
    let mut doubts = Doubts::default();
    let mut widespread = Vec::new();
    let with_errors = suspects.iter().filter(|suspect| suspect.code == Code::Errors);
    let bad_cables: Vec<_> = with_errors.map(|suspect| suspect.part.clone()).collect();
    // A port that was down can cause any symptom, and a link with another fault is slow because of
    // that fault. Such links are left out below, and so are the tests that cross a faulty switch.
    let [was_down, mut is_blamed] = reported::links_of(analysis, &suspects);
    let mut is_excused = vec![false; samples.tests.len()];
    for symptom in Symptom::IN_ORDER.into_iter().filter(|&symptom| analysis.applies(symptom)) {
        let left_out = match symptom {
            Symptom::Corruption => &[][..],
            _ if symptom.tolerance() == Tolerance::Never => &was_down,
            _ => &is_blamed,
        };
        let blocked = (symptom == Symptom::Loss).then(|| BlockedTests::of(analysis, &is_excused));
        let mut of_switches =
            switches::explain(analysis, symptom, left_out, &mut is_excused, &mut doubts);
        if let Some(blocked) = blocked {
            blocked.absorb(analysis, &is_excused, &mut suspects, &mut of_switches);
        }
        let mut marks = analysis.mark_links(symptom, &is_excused);
        for (marks, _) in marks.iter_mut().zip(left_out).filter(|(_, left_out)| **left_out) {
            *marks = LinkMarks::default();
        }
        doubts.note_bad_flows(&marks);
        for suspect in of_switches {
            for &link in &suspect.links {
                is_blamed[link as usize] = true;
            }
            suspects.push(suspect);
        }
        for (peers, group) in analysis.topology.peer_groups.iter().enumerate() {
            if symptom.is_by_peers() && !group.has_peers() {
                continue;
            }
            let mut found = explain::explain(analysis, symptom, peers, &bad_cables, &mut marks);
            let is_new = |one: &&Explanation| {
                one.suspect.links.iter().any(|&link| !is_blamed[link as usize])
            };
            let new_suspects: Vec<_> = found.iter().filter(is_new).collect();
            doubts.consider(analysis, symptom, peers, &marks, &new_suspects);
            found.retain(|one| one.suspect.tally.is_steady() || !symptom.counts_only_if_steady());
            for explanation in found {
                for &link in &explanation.suspect.links {
                    is_blamed[link as usize] = true;
                }
                suspects.push(explanation.suspect);
            }
        }
        if marks.iter().all(|marks| marks.tally.bad == 0) {
            continue;
        }
        if symptom == Symptom::Dip {
            suspects.extend(schedule_only::slow_throughout(
                analysis,
                &marks,
                &is_blamed,
                &mut doubts.links,
            ));
        } else if symptom.tolerance() == Tolerance::UnlessSteady {
            let tally = schedule_only::widespread(analysis, symptom, &is_blamed);
            widespread.extend(tally.map(|tally| (symptom, tally)));
        }
    }
    conclude(analysis, suspects, doubts, widespread)
}

/// Joins the suspects of the links' tests, and adds those of the loads, the GPUs and the hosts.
fn conclude(
    analysis: &Analysis,
    suspects: Vec<Suspect>,
    doubts: Doubts,
    widespread: Vec<(Symptom, TestTally)>,
) -> Inference {
    let mut suspects = merge::into_faults(analysis, suspects);
    // A link that is faulty when idle carries less under load too, and so may those after it.
    if !suspects.iter().any(|suspect| suspect.part.is_of_switches()) {
        suspects.extend(under_load::weak_links(analysis));
    }
    let (slow_hosts, has_unjudged_load) = under_load::below_min_share(analysis);
    suspects.extend(slow_hosts);
    let gpus = gpus::judge(analysis, &suspects);
    for suspect in gpus.iter().filter_map(|(&port, verdict)| verdict.suspect(port)) {
        // The ports at both ends may name one link.
        if !suspects.iter().any(|one| one.is_of_gpu && one.part == suspect.part) {
            suspects.push(suspect);
        }
    }
    reported::add_problems(analysis.fabric, &mut suspects);
    suspects.sort_by(|one, other| (one.code, &one.part).cmp(&(other.code, &other.part)));
    Inference { suspects, doubts, widespread, has_unjudged_load, gpus }
}
