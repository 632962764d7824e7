//! The fewest parts that explain why some tests show a symptom and others do not.
//!
//! The search takes the `candidate` with the lowest cost per bad test, and removes its tests. It
//! repeats while some part has significantly more bad tests than the rest, or while the rest has
//! more than noise may cause.

use super::candidate::{PartCandidate, stands_out};
use super::groups;
use super::marks::{Analysis, LinkMarks};
use crate::mesh::samples::LinkId;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{Suspect, Symptom};
use crate::mesh::tally::TestTally;
use crate::mesh::thresholds::ODDS_TO_RULE_OUT;
use crate::mesh::topology::Part;

pub struct Explanation {
    pub suspect: Suspect,
    /// A suspect that is not significant was named only because the bad tests were too many for
    /// noise.
    pub is_significant: bool,
    log_odds: f64,
    cost: f64,
}

struct Search<'run> {
    analysis: &'run Analysis<'run>,
    symptom: Symptom,
    peers: usize,
    marks: &'run mut [LinkMarks],
    /// Every port, rail and group.
    candidates: Vec<PartCandidate>,
    /// Indexes into `candidates`: those that contain each port, and the one for each pair of rails.
    of_ports: Vec<Vec<usize>>,
    of_rails: Vec<Vec<usize>>,
    /// The links that have bad tests. The cheapest is last.
    links: Vec<LinkId>,
    log_links: f64,
    /// The tally of all tests that are not yet explained.
    rest: TestTally,
}

/// Explains a symptom in one peer group, and clears the `marks` of every link that it explains.
/// `bad_cables` are the ports whose counters show physical errors.
pub fn explain(
    analysis: &Analysis,
    symptom: Symptom,
    peers: usize,
    bad_cables: &[Part],
    marks: &mut [LinkMarks],
) -> Vec<Explanation> {
    if analysis.topology.peer_groups[peers].links().all(|link| marks[link as usize].tally.bad == 0)
    {
        return Vec::new();
    }
    let mut search = Search::new(analysis, symptom, peers, marks);
    if matches!(symptom, Symptom::Loss | Symptom::Silence) {
        // A port with physical errors is the obvious cause of lost packets, so naming it is free.
        for known in search.candidates.iter_mut().filter(|one| bad_cables.contains(&one.part)) {
            known.log_odds = 0.0;
            known.least_bad_links = 1;
        }
    }
    let is_group = |candidate: &&PartCandidate| matches!(candidate.part, Part::Group { .. });
    let groups: Vec<_> = search.candidates.iter().filter(is_group).cloned().collect();
    let mut found: Vec<Explanation> = Vec::new();
    while let Some(best) = search.best() {
        let mut next = search.take(best);
        if !matches!(next.suspect.part, Part::Link(_)) {
            found = fold_into(analysis, &mut next, found);
        }
        found.push(next);
    }
    if analysis.samples.tests.iter().any(|test| test.flow != 0) {
        for group in groups {
            replace_pieces(analysis, group, &mut found);
        }
    }
    found
}

/// Where only some flows of an uplink fail, chance makes some of the ports behind it look worse than
/// their group, and the search takes those first. The whole group replaces them if it costs less.
fn replace_pieces(analysis: &Analysis, group: PartCandidate, found: &mut Vec<Explanation>) {
    let crosses = |&link: &LinkId| {
        group.part.is_crossed_by(analysis.fabric, analysis.samples.link(link).ends)
    };
    let is_piece = |one: &Explanation| one.suspect.links.iter().all(crosses);
    let pieces = || found.iter().filter(|one| is_piece(one));
    let bad: u32 = pieces().map(|one| one.suspect.tally.bad).sum();
    let cost: f64 = pieces().map(|one| one.cost).sum();
    if pieces().count() < 2 || group.cost_per_bad_test() >= cost / f64::from(bad) {
        return;
    }
    let (pieces, others): (Vec<_>, _) = std::mem::take(found).into_iter().partition(is_piece);
    let Suspect { code, symptom, .. } = pieces[0].suspect;
    let links = pieces.into_iter().flat_map(|one| one.suspect.links).collect();
    let suspect =
        Suspect { symptom, tally: group.tally, ..Suspect::new(group.part.clone(), code, links) };
    *found = others;
    found.push(Explanation {
        suspect,
        is_significant: true,
        log_odds: group.log_odds,
        cost: group.cost(),
    });
}

/// Merges into `larger` each earlier suspect that is only its unluckiest piece. Returns the other
/// suspects.
fn fold_into(
    analysis: &Analysis,
    larger: &mut Explanation,
    earlier: Vec<Explanation>,
) -> Vec<Explanation> {
    let mut others = Vec::new();
    for one in earlier {
        let Suspect { part, tally, .. } = &larger.suspect;
        let crosses =
            |&link: &LinkId| part.is_crossed_by(analysis.fabric, analysis.samples.link(link).ends);
        if one.suspect.links.iter().all(crosses)
            && !stands_out(one.suspect.tally, *tally, one.log_odds)
        {
            larger.is_significant |= one.is_significant;
            larger.cost += one.suspect.tally.surprise();
            larger.suspect.absorb(one.suspect);
        } else {
            others.push(one);
        }
    }
    others
}

impl<'run> Search<'run> {
    fn new(
        analysis: &'run Analysis,
        symptom: Symptom,
        peers: usize,
        marks: &'run mut [LinkMarks],
    ) -> Self {
        let group = &analysis.topology.peer_groups[peers];
        let mut search = Self {
            analysis,
            symptom,
            peers,
            marks,
            candidates: Vec::new(),
            of_ports: vec![Vec::new(); analysis.fabric.ports.len()],
            of_rails: vec![vec![0; analysis.fabric.rails.len()]; analysis.fabric.rails.len()],
            links: Vec::new(),
            log_links: (group.rails.values().map(Vec::len).sum::<usize>() as f64).ln(),
            rest: TestTally::default(),
        };
        search.add_candidates();
        let mut bad_links = Vec::new();
        for link in group.links() {
            let tally = search.marks[link as usize].tally;
            search.rest += tally;
            search.for_each_across(link, |candidate| candidate.add(tally));
            if tally.bad > 0 {
                bad_links.push((search.link_candidate(link).cost_per_bad_test(), link));
            }
        }
        bad_links.sort_unstable_by(|one, other| other.0.total_cmp(&one.0));
        search.links = bad_links.into_iter().map(|(_, link)| link).collect();
        search
    }

    fn add_candidates(&mut self) {
        let Analysis { fabric, topology, .. } = self.analysis;
        let rails = &topology.peer_groups[self.peers].rails;
        let mut ports: Vec<_> = rails.keys().flatten().flat_map(|&at| &fabric.rails[at]).collect();
        ports.sort();
        ports.dedup();
        let log_ports = (ports.len() as f64).ln();
        for &port in ports {
            self.add_with_inside(PartCandidate::new(Part::Port(port), log_ports, 2), &[port]);
        }
        for (&both @ [one, other], links) in rails {
            let size = fabric.rails[one].len();
            // A rail's fault reaches most of its ports.
            let log_rails = (rails.len() as f64).ln();
            self.of_rails[one][other] = self.candidates.len();
            self.candidates.push(PartCandidate::new(
                Part::Rails(both),
                log_rails,
                (size / 2).max(2),
            ));
            if one != other {
                continue;
            }
            for members in groups::candidates(self.analysis, one, links, self.marks) {
                let hosts = members.iter().map(|&port| fabric.port(port).host).collect();
                let log_groups = members.len().min(size - members.len()) as f64 * log_ports;
                let part = Part::Group { hosts, rails: vec![one] };
                self.add_with_inside(PartCandidate::new(part, log_groups, 2), &members);
            }
        }
    }

    fn add_with_inside(&mut self, candidate: PartCandidate, ports: &[PortId]) {
        for &port in ports {
            self.of_ports[port as usize].push(self.candidates.len());
        }
        self.candidates.push(candidate);
    }

    fn link_candidate(&self, link: LinkId) -> PartCandidate {
        let part = Part::Link(self.analysis.samples.link(link).ends);
        let tally = self.marks[link as usize].tally;
        PartCandidate { tally, bad_links: 1, ..PartCandidate::new(part, self.log_links, 1) }
    }

    /// Calls `visit` with each candidate that the link crosses.
    fn for_each_across(&mut self, link: LinkId, mut visit: impl FnMut(&mut PartCandidate)) {
        let ends = self.analysis.samples.link(link).ends;
        let [near, far] = ends.map(|end| &self.of_ports[end as usize]);
        for (own, other) in [(near, far), (far, near)] {
            for &at in own {
                if !other.contains(&at) {
                    visit(&mut self.candidates[at]);
                }
            }
        }
        let [one, other] = self.analysis.fabric.rails_of(ends);
        visit(&mut self.candidates[self.of_rails[one][other]]);
    }

    fn best(&mut self) -> Option<PartCandidate> {
        while self.links.last().is_some_and(|&link| self.marks[link as usize].tally.bad == 0) {
            self.links.pop();
        }
        let best_link = self.link_candidate(*self.links.last()?);
        let is_noise = self.rest.bad_share() <= self.symptom.tolerance().share();
        let eligible = self.candidates.iter().chain([&best_link]).filter(|candidate| {
            candidate.bad_links >= candidate.least_bad_links
                && (!is_noise || candidate.is_significant(self.rest))
        });
        let costed = eligible.map(|candidate| (candidate.cost_per_bad_test(), candidate));
        costed.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, best)| best.clone())
    }

    fn links_across(&self, part: &Part) -> Vec<LinkId> {
        self.analysis.topology.links_across(self.analysis.fabric, self.analysis.samples, part)
    }

    fn is_open_and_bad(&self, link: LinkId) -> bool {
        self.marks[link as usize].tally.bad > 0
    }

    /// Returns whether the part is a port whose only good tests are lower bounds. Such tests do not
    /// clear it.
    fn is_unproven(&self, part: &Part) -> bool {
        let Part::Port(port) = *part else { return false };
        !self.analysis.samples.links_of(port).any(|link| self.marks[link as usize].is_proven)
    }

    /// Returns `best` and the candidates that explain all its bad tests at nearly the same cost,
    /// with the smallest part first.
    fn alternatives(&mut self, best: PartCandidate) -> Vec<PartCandidate> {
        let Analysis { fabric, samples, topology, .. } = self.analysis;
        let mut bad = self.links_across(&best.part);
        bad.retain(|&link| {
            self.is_open_and_bad(link) && topology.peer_group_of(link) == self.peers
        });
        let mut alternatives = vec![self.link_candidate(bad[0])];
        self.for_each_across(bad[0], |candidate| alternatives.push(candidate.clone()));
        alternatives.retain(|alternative| {
            let is_rail = matches!(alternative.part, Part::Rails(_));
            (alternative.cost() < best.cost() + ODDS_TO_RULE_OUT.ln()
                || self.is_unproven(&alternative.part))
                && (!is_rail || alternative.bad_links >= alternative.least_bad_links)
                && bad
                    .iter()
                    .all(|&link| alternative.part.is_crossed_by(fabric, samples.link(link).ends))
        });
        alternatives.sort_by_key(|alternative| match alternative.part {
            Part::Link(_) => (0, false),
            Part::Port(_) => (1, alternative.part != best.part),
            Part::Rails(_) => (3, false),
            _ => (2, alternative.part != best.part),
        });
        alternatives
    }

    fn take(&mut self, best: PartCandidate) -> Explanation {
        let is_significant = best.is_significant(self.rest);
        let mut alternatives = self.alternatives(best);
        let cost = alternatives[0].cost();
        let PartCandidate { part, log_odds, tally, .. } = alternatives.remove(0);
        let mut links = Vec::new();
        for link in self.links_across(&part) {
            let marks = std::mem::take(&mut self.marks[link as usize]);
            if marks.tally.bad > 0 {
                links.push(link);
            }
            // A port also explains its links to other rails, which are in another peer group.
            if self.analysis.topology.peer_group_of(link) == self.peers {
                self.rest = self.rest - marks.tally;
                self.for_each_across(link, |candidate| candidate.remove(marks.tally));
            }
        }
        let suspect = Suspect {
            symptom: Some(self.symptom),
            tally,
            alternatives: alternatives.into_iter().map(|alternative| alternative.part).collect(),
            ..Suspect::new(part, self.symptom.code(), links)
        };
        Explanation { suspect, is_significant, log_odds, cost }
    }
}
