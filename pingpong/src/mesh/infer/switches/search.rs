//! The fewest switches and links between them that explain the bad samples with known paths.
//!
//! A trace can be wrong, as where switches also hash the QP's number. So a part is named only if
//! the traffic confirms it: other flows between the same leaves must do significantly better.

use super::crossings::{Crossing, PartIndex};
use crate::mesh::infer::candidate::{PartCandidate, stands_out};
use crate::mesh::infer::marks::{Analysis, Mark};
use crate::mesh::samples::TestKind;
use crate::mesh::suspect::Symptom;
use crate::mesh::switches::SwitchId;
use crate::mesh::tally::TestTally;
use crate::mesh::thresholds::{ODDS_FOR_A_SUSPECT, ODDS_TO_RULE_OUT};
use crate::mesh::topology::Part;
use std::collections::{BTreeSet, HashMap};

const LEAST_BAD_TESTS: usize = 3;

pub struct PathSearch<'run> {
    analysis: &'run Analysis<'run>,
    symptom: Symptom,
    pub index: PartIndex<'run>,
    pub candidates: Vec<PartCandidate>,
    /// The bad crossings. Those that a part has explained are `None`.
    pub bad: Vec<Option<Crossing>>,
    /// The positions in `bad` of each candidate's crossings.
    bad_of: Vec<Vec<usize>>,
    /// The tallies of the unexplained crossings between each two leaves, and of all those together.
    between_leaves: HashMap<[SwitchId; 2], TestTally>,
    rest: TestTally,
    /// Whether each pair of ports has had a test that was good both ways.
    has_worked: Vec<bool>,
}

/// A part's index, and those of the others that would explain the same samples.
pub struct Culprit {
    pub index: usize,
    pub alternatives: Vec<usize>,
    pub tally: TestTally,
    /// How many bad samples it has explained, and the parts that all of those have crossed.
    explained: u32,
    always_with: Vec<usize>,
}

impl<'run> PathSearch<'run> {
    pub fn new(analysis: &'run Analysis, symptom: Symptom) -> Self {
        let index = PartIndex(&analysis.fabric.switches);
        let count = index.first_port() + analysis.fabric.ports.len();
        // All parts have the same odds, so that only the samples decide between them.
        let candidate = |at| PartCandidate::new(index.part(at), (count as f64).ln(), 2);
        Self {
            analysis,
            symptom,
            index,
            candidates: (0..count).map(candidate).collect(),
            bad: Vec::new(),
            bad_of: vec![Vec::new(); count],
            between_leaves: HashMap::new(),
            rest: TestTally::default(),
            has_worked: vec![false; analysis.samples.links.len()],
        }
    }

    pub fn add(&mut self, crossing: &Crossing) {
        let one = TestTally::of_one(crossing.is_bad);
        for &part in &crossing.parts {
            self.candidates[part].add(one);
            if crossing.is_bad {
                self.bad_of[part].push(self.bad.len());
            }
        }
        let test = &self.analysis.samples.tests[crossing.test];
        if !crossing.is_bad && !self.has_worked[test.link as usize] {
            self.has_worked[test.link as usize] =
                !self.analysis.mark(self.symptom, test).contains(&Mark::Bad);
        }
        if crossing.is_between_leaves() {
            *self.between_leaves.entry(crossing.leaves).or_default() += one;
            self.rest += one;
        }
        if crossing.is_bad {
            self.bad.push(Some(crossing.clone()));
        }
    }

    /// Returns the parts, ports included, with the most evident first.
    pub fn run(&mut self) -> Vec<Culprit> {
        let mut open: Vec<_> = (0..self.candidates.len()).collect();
        let mut found = Vec::new();
        loop {
            open.retain(|&at| self.candidates[at].tally.bad > 1);
            let cost = |at: usize| self.candidates[at].cost_per_bad_test();
            let significant = open.iter().copied().filter(|&at| self.is_significant(at));
            let Some(best) = significant.min_by(|&one, &other| cost(one).total_cmp(&cost(other)))
            else {
                return found;
            };
            open.retain(|&at| at != best);
            if best >= self.index.first_port() || self.is_confirmed(best) {
                let mut next = self.take(best);
                found = self.fold_into(&mut next, found);
                found.push(next);
            }
        }
    }

    /// Retests can make a link that shares its flows with a faulty one look the worse of the two, so
    /// that it is taken first. Gives such links' samples to `next`, and returns the other culprits.
    fn fold_into(&self, next: &mut Culprit, earlier: Vec<Culprit>) -> Vec<Culprit> {
        let is_link = |at: usize| matches!(self.candidates[at].part, Part::SwitchLink { .. });
        let mut others = Vec::new();
        for one in earlier {
            if is_link(one.index)
                && is_link(next.index)
                && one.always_with.contains(&next.index)
                && !stands_out(one.tally, next.tally, self.candidates[one.index].price_with_rate())
            {
                next.tally.bad += one.explained;
                next.explained += one.explained;
                next.always_with.retain(|at| one.always_with.contains(at));
                next.alternatives.retain(|at| one.always_with.contains(at));
            } else {
                others.push(one);
            }
        }
        others
    }

    fn is_significant(&self, at: usize) -> bool {
        let candidate = &self.candidates[at];
        let is_steady = candidate.tally.is_steady() || !self.symptom.counts_only_if_steady();
        let others = self.rest.saturating_sub(candidate.tally);
        is_steady && stands_out(candidate.tally, others, candidate.price_with_rate())
    }

    pub fn bad_crossings(&self, at: usize) -> impl Iterator<Item = &Crossing> {
        self.bad_of[at].iter().filter_map(|&position| self.bad[position].as_ref())
    }

    /// Returns the tally of the flows that avoid the part, between the leaves where it has failed.
    pub fn siblings(&self, at: usize) -> TestTally {
        let leaves: BTreeSet<_> = self.bad_crossings(at).map(|crossing| crossing.leaves).collect();
        let all = leaves.iter().filter_map(|leaves| self.between_leaves.get(leaves));
        let all = all.fold(TestTally::default(), |sum, &tally| sum + tally);
        all.saturating_sub(self.candidates[at].tally)
    }

    fn is_confirmed(&self, at: usize) -> bool {
        let tests = &self.analysis.samples.tests;
        let pairs: BTreeSet<_> =
            self.bad_crossings(at).map(|crossing| tests[crossing.test].link).collect();
        // A single pair of ports may be at fault itself, unless it works on another path.
        let are_ports_cleared =
            pairs.len() > 1 || pairs.iter().all(|&link| self.has_worked[link as usize]);
        let own = self.candidates[at].tally;
        // A flow is traced to its end only once its probe has failed, so tests must repeat that.
        let is_test = |crossing: &&Crossing| tests[crossing.test].kind != TestKind::Probe;
        are_ports_cleared
            && self.bad_crossings(at).filter(is_test).count() >= LEAST_BAD_TESTS
            && (self.is_the_only_way(at)
                || stands_out(own, self.siblings(at), ODDS_FOR_A_SUSPECT.ln()))
    }

    /// Returns whether the part is the one uplink of a leaf, which no trace can get wrong.
    fn is_the_only_way(&self, at: usize) -> bool {
        let PartIndex(map) = self.index;
        let Part::SwitchLink { link, .. } = self.candidates[at].part else { return false };
        let link = map.link(link);
        let leaf = if link.is_upward { link.from } else { link.to };
        let own = map.links.iter().filter(|other| other.from == leaf || other.to == leaf);
        map.switch(leaf).ports.len() > 1 && own.count() == 2
    }

    fn take(&mut self, best: usize) -> Culprit {
        let limit = self.candidates[best].cost() + ODDS_TO_RULE_OUT.ln();
        let mut always_with =
            self.bad_crossings(best).next().map_or(Vec::new(), |first| first.parts.clone());
        always_with.retain(|at| self.bad_crossings(best).all(|one| one.parts.contains(at)));
        let mut alike = always_with.clone();
        alike.retain(|&at| self.candidates[at].cost() < limit);
        let first_port = self.index.first_port();
        // A port is the likelier fault, and a cable adds nothing to its only bad direction.
        let port = alike.iter().copied().find(|&at| at >= first_port);
        let links = self.index.0.links.len();
        let cables: Vec<_> = alike
            .iter()
            .filter(|&&at| at < links)
            .map(|&at| links + self.index.0.cable_of(at as u32) as usize)
            .collect();
        alike.retain(|at| !cables.contains(at));
        let index = port.or(alike.first().copied()).unwrap_or(best);
        alike.retain(|&at| at != index);
        let tally = self.candidates[index].tally;
        let explained = self.bad_crossings(best).count() as u32;

        for position in std::mem::take(&mut self.bad_of[best]) {
            let Some(crossing) = self.bad[position].take() else { continue };
            let one = TestTally::of_one(true);
            for &part in &crossing.parts {
                self.candidates[part].remove(one);
            }
            if let Some(tally) = self.between_leaves.get_mut(&crossing.leaves) {
                *tally = *tally - one;
                self.rest = self.rest - one;
            }
        }
        Culprit { index, alternatives: alike, tally, explained, always_with }
    }
}
