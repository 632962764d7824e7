//! Finds the suspects from a fabric and its samples. This module does no I/O.
//!
//! Faults that hosts have `reported` need no test. For each symptom, `marks` finds the tests that
//! show it, using the `reference` of their peers. Where their paths are known, `switches` looks for
//! the cause on those, and `explain` then finds the parts for the tests that have no `excuses`.
//! `schedule_only` looks at the scheduled rounds without the retests. `doubts` lists where retests
//! could change the result, and `merge` joins suspects that are one fault.

mod candidate;
pub mod doubts;
mod excuses;
mod explain;
pub mod gpus;
mod groups;
mod leaves;
pub mod marks;
mod merge;
pub mod reference;
mod reported;
mod schedule_only;
mod switches;
mod under_load;

use super::suspect::{Code, Suspect, Symptom, Tolerance};
use super::tally::TestTally;
use super::topology::Part;
use crate::mesh::schedule::PortId;
use doubts::Doubts;
use excuses::Excuses;
use explain::Explanation;
use gpus::GpuVerdict;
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

/// What is known so far, while the symptoms are examined from the most severe to the least.
struct Blame<'run> {
    analysis: &'run Analysis<'run>,
    suspects: Vec<Suspect>,
    doubts: Doubts,
    widespread: Vec<(Symptom, TestTally)>,
    /// The ports whose counters show physical errors.
    bad_cables: Vec<Part>,
    /// For each link, whether one of its ports was down, and whether it has any suspect.
    was_down: Vec<bool>,
    is_blamed: Vec<bool>,
    excuses: Excuses<'run>,
}

pub fn infer(analysis: &Analysis) -> Inference {
    let suspects = reported::by_ports(analysis);
    let with_errors = suspects.iter().filter(|suspect| suspect.code == Code::Errors);
    let bad_cables = with_errors.map(|suspect| suspect.part.clone()).collect();
    let [was_down, is_blamed] = reported::links_of(analysis, &suspects);
    let mut found = Blame {
        analysis,
        suspects,
        doubts: Doubts::default(),
        widespread: Vec::new(),
        bad_cables,
        was_down,
        is_blamed,
        excuses: Excuses::none(analysis),
    };
    let (certain, noisy): (Vec<_>, Vec<_>) = Symptom::IN_ORDER
        .into_iter()
        .filter(|&symptom| analysis.applies(symptom))
        .partition(|symptom| symptom.tolerance() == Tolerance::Never);
    // A lossy link can look dead for a moment, so no port is blamed until such links are known.
    let of_switches: Vec<_> =
        certain.iter().map(|&symptom| found.search_switches(symptom)).collect();
    for (symptom, of_switches) in certain.into_iter().zip(of_switches) {
        found.search_ports(symptom, of_switches);
    }
    for symptom in noisy {
        let of_switches = found.search_switches(symptom);
        found.search_ports(symptom, of_switches);
    }
    conclude(analysis, found.suspects, found.doubts, found.widespread)
}

impl Blame<'_> {
    /// Returns the links that count for nothing. A port that was down can cause any symptom, and a
    /// link with another fault is slow because of that fault.
    fn left_out(&self, symptom: Symptom) -> Vec<bool> {
        match symptom {
            Symptom::Corruption => Vec::new(),
            _ if symptom.tolerance() == Tolerance::Never => self.was_down.clone(),
            _ => self.is_blamed.clone(),
        }
    }

    fn search_switches(&mut self, symptom: Symptom) -> Vec<Suspect> {
        let left_out = self.left_out(symptom);
        switches::explain(self.analysis, symptom, &left_out, &mut self.excuses, &mut self.doubts)
    }

    /// Explains the tests that the symptom's suspects among the switches do not.
    fn search_ports(&mut self, symptom: Symptom, of_switches: Vec<Suspect>) {
        let analysis = self.analysis;
        let mut marks = analysis.mark_links(symptom, |test| self.excuses.covers(test, symptom));
        for (marks, _) in marks.iter_mut().zip(self.left_out(symptom)).filter(|(_, is)| *is) {
            *marks = LinkMarks::default();
        }
        self.doubts.note_bad_flows(&marks);
        for suspect in of_switches {
            self.add(suspect);
        }
        for (peers, group) in analysis.topology.peer_groups.iter().enumerate() {
            if symptom.is_by_peers() && !group.has_peers() {
                continue;
            }
            let mut found =
                explain::explain(analysis, symptom, peers, &self.bad_cables, &mut marks);
            let is_new = |one: &&Explanation| {
                one.suspect.links.iter().any(|&link| !self.is_blamed[link as usize])
            };
            let new_suspects: Vec<_> = found.iter().filter(is_new).collect();
            self.doubts.consider(analysis, symptom, peers, &marks, &new_suspects);
            found.retain(|one| one.suspect.tally.is_steady() || !symptom.counts_only_if_steady());
            for explanation in found {
                self.add(explanation.suspect);
            }
        }
        if marks.iter().all(|marks| marks.tally.bad == 0) {
            return;
        }
        if symptom == Symptom::Dip {
            self.suspects.extend(schedule_only::slow_throughout(
                analysis,
                &marks,
                &self.is_blamed,
                &mut self.doubts.links,
            ));
        } else if symptom.tolerance() == Tolerance::UnlessSteady {
            let tally = schedule_only::widespread(analysis, symptom, &self.is_blamed);
            self.widespread.extend(tally.map(|tally| (symptom, tally)));
        }
    }

    fn add(&mut self, suspect: Suspect) {
        for &link in &suspect.links {
            self.is_blamed[link as usize] = true;
        }
        self.suspects.push(suspect);
    }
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
