//! Chooses the retests that settle what a run's samples leave in doubt.

use super::fabric::Fabric;
use super::infer::Inference;
use super::infer::doubts::Doubts;
use super::infer::marks::Analysis;
use super::packing::pack;
use super::samples::{FabricLink, FlowId, LinkId, Samples};
use super::schedule::{self, PortId, PortPair};
use super::suspect::{Code, Suspect, Tolerance};
use super::topology::{Part, PeerGroup};
use std::collections::{BTreeMap, BTreeSet};

/// These four limits bound the time that retests may take.
const MAX_STEPS: usize = 16;
const MAX_TESTS_OF_A_LINK: u16 = 32;
const MAX_ROUNDS_FOR_PORTS: usize = 128;
const ATTEMPTS_AT_AN_UNTESTED_LINK: u16 = 2;
/// Each suspect is paired with this many similar suspects. Each pair gets several tests, so that a
/// few noisy results cannot hide that the two belong to one group.
const SIMILAR_SUSPECTS: usize = 2;
const TESTS_OF_A_PAIR: u16 = 3;
const TESTS_OF_A_NOISY_PAIR: u16 = 9;
/// A repeated flow takes a round of its own, so only this many are repeated in a step.
const MAX_REPEATS: usize = 32;
const MAX_DIAGNOSES: usize = 30;
const MAX_FAILURES_TO_EXPLORE: usize = 64;
/// The number of rounds in the first step for ports in doubt. Each later step doubles the total.
const FIRST_ROUNDS_FOR_PORTS: usize = 4;
/// With fewer ports, one faulty port would leave another with no peer to clear it.
const LEAST_PORTS_OF_A_CIRCLE: usize = 3;
/// The number of healthy links in each peer group that may serve as a control in a round.
const CONTROLS: usize = 8;

#[derive(Default)]
pub struct Planner {
    steps: usize,
    /// The number of rounds that ports in doubt have had so far.
    rounds_for_ports: usize,
    explored: BTreeSet<LinkId>,
}

/// The next step. It is empty if the verdict is final.
#[derive(Default)]
pub struct Retests {
    pub rounds: Vec<Vec<PortPair>>,
    /// The flows that have failed. A good retest clears a link only if it takes the same path, and
    /// two flows that have slowed each other would do so again in one round.
    pub repeats: Vec<(LinkId, u16)>,
    /// The traced flows to test, and the links that may serve as their controls.
    pub flows: Vec<FlowId>,
    pub controls: Vec<PortPair>,
    /// The links whose failure may belong to one flow, each with that flow's label.
    pub to_explore: Vec<(LinkId, u16)>,
}

impl Planner {
    pub fn next(&mut self, analysis: &Analysis, inference: &Inference) -> Retests {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Retests::default();
        }
        let Inference { doubts, suspects, .. } = inference;
        let flows: Vec<_> = doubts.flows.iter().copied().collect();
        let mut repeats = Vec::new();
        let rounds = self.next_rounds(analysis, inference, &mut repeats);
        let mut controls = Vec::new();
        if doubts.needs_controls && flows.len() + repeats.len() > 0 {
            let fastest =
                fastest_links(analysis, doubts, &suspect_ports(analysis.fabric, suspects));
            controls.extend(fastest.iter().filter_map(|links| links.first()));
        }
        Retests {
            flows,
            controls,
            repeats,
            rounds,
            to_explore: self.failures_to_explore(analysis, inference),
        }
    }

    /// A fault that lies between ports may be one of a path. Each link is explored for it once.
    fn failures_to_explore(
        &mut self,
        analysis: &Analysis,
        inference: &Inference,
    ) -> Vec<(LinkId, u16)> {
        let Analysis { fabric, samples, .. } = analysis;
        let is_between_ports = |suspect: &&Suspect| {
            matches!(suspect.part, Part::Link(_) | Part::Group { .. } | Part::Rails(_))
        };
        let links = inference.suspects.iter().filter(is_between_ports).flat_map(|one| &one.links);
        let mut failures = Vec::new();
        for &link in links {
            let Some(&label) = inference.doubts.bad_flows.get(&link) else { continue };
            let FabricLink { ends, probes, .. } = *samples.link(link);
            let is_new = match fabric.switches.are_traced_apart(ends) {
                Some(are_apart) => are_apart && samples.find_flow(link, label).is_none(),
                None => probes == 0,
            };
            let has_room = self.explored.len() < MAX_FAILURES_TO_EXPLORE;
            if is_new && has_room && fabric.are_usable(ends) && self.explored.insert(link) {
                failures.push((link, label));
            }
        }
        failures
    }

    fn next_rounds(
        &mut self,
        analysis: &Analysis,
        inference: &Inference,
        repeats: &mut Vec<(LinkId, u16)>,
    ) -> Vec<Vec<PortPair>> {
        let Analysis { fabric, samples, .. } = analysis;
        let is_suspect = suspect_ports(fabric, &inference.suspects);
        let mut pairs = pair_similar_suspects(fabric, samples, &inference.doubts);
        for link in &samples.links {
            // A port that was down may be up again.
            if link.tests == 0 && link.attempts < ATTEMPTS_AT_AN_UNTESTED_LINK {
                pairs.push(link.ends);
            }
        }
        // Inference is slow on a large cluster, so the steps grow: 1, 2, 6, 18 and 32 tests.
        for &id in &inference.doubts.links {
            let link = samples.link(id);
            let wanted = if link.tests > 1 { 2 * link.tests } else { 1 };
            let more = usize::from(wanted.min(MAX_TESTS_OF_A_LINK.saturating_sub(link.attempts)));
            match inference.doubts.bad_flows.get(&id) {
                Some(&label) if repeats.len() < MAX_REPEATS && fabric.are_usable(link.ends) => {
                    repeats.extend(std::iter::repeat_n((id, label), more));
                }
                _ => pairs.extend(std::iter::repeat_n(link.ends, more)),
            }
        }
        pairs.retain(|&ends| fabric.are_usable(ends));
        let mut rounds = pack(fabric.ports.len(), &pairs);
        rounds.extend(self.rounds_for(fabric, &inference.doubts.ports, &is_suspect));
        rounds.retain(|round| !round.is_empty());
        if inference.doubts.needs_controls {
            rounds = with_controls(analysis, &inference.doubts, &is_suspect, rounds);
        }
        rounds
    }

    /// Repeats rounds of the schedule, with only the pairs that include one of the `ports`.
    fn rounds_for(
        &mut self,
        fabric: &Fabric,
        ports: &BTreeSet<PortId>,
        is_suspect: &[bool],
    ) -> Vec<Vec<PortPair>> {
        if ports.is_empty() {
            return Vec::new();
        }
        let first = self.rounds_for_ports;
        self.rounds_for_ports = (2 * first).clamp(FIRST_ROUNDS_FOR_PORTS, MAX_ROUNDS_FOR_PORTS);
        // A test with a faulty port says nothing about the other port.
        let is_informative = |port: &PortId| {
            fabric.is_usable(*port) && (!is_suspect[*port as usize] || ports.contains(port))
        };
        let is_wanted = |ends: &PortPair| {
            ends.iter().any(|end| ports.contains(end)) && ends.iter().all(is_informative)
        };
        let circles: Vec<_> =
            fabric.rails.iter().flat_map(|rail| circles(fabric, rail, is_informative)).collect();
        // Rounds 0 and 1 are skipped at first, because even a quick run has tested them.
        let round = |number: usize| {
            let pairs = circles.iter().flat_map(|ports| schedule::round_on(ports, number + 2));
            pairs.filter(is_wanted).collect()
        };
        (first..self.rounds_for_ports).map(round).collect()
    }
}

/// Splits a rail into the ports that should retest each other. Tests between traced leaves may meet
/// on a link, and then say nothing of speed, so each leaf keeps to itself if it is large enough.
fn circles(fabric: &Fabric, rail: &[PortId], counts: impl Fn(&PortId) -> bool) -> Vec<Vec<PortId>> {
    let mut of_leaves = BTreeMap::<_, Vec<_>>::new();
    for &port in rail {
        of_leaves.entry(fabric.switches.traced_leaf_of(port)).or_default().push(port);
    }
    let is_large = |ports: &Vec<PortId>| {
        ports.iter().filter(|port| counts(port)).count() >= LEAST_PORTS_OF_A_CIRCLE
    };
    let (mut circles, small): (Vec<_>, Vec<_>) = of_leaves.into_values().partition(is_large);
    let rest = small.concat();
    match circles.first_mut() {
        Some(first) if !is_large(&rest) => first.extend(rest),
        _ => circles.push(rest),
    }
    circles
}

/// Returns, for each port, whether it is inside a suspect that affects its tests.
pub fn suspect_ports<'run>(
    fabric: &Fabric,
    suspects: impl IntoIterator<Item = &'run Suspect>,
) -> Vec<bool> {
    let mut is_suspect = vec![false; fabric.ports.len()];
    for suspect in
        suspects.into_iter().filter(|one| one.part.has_an_inside() && !one.links.is_empty())
    {
        for port in suspect.part.ports(fabric) {
            is_suspect[port as usize] = true;
        }
    }
    is_suspect
}

/// Pairs the similar suspects of a rail with each other, and with a healthy port. A quick run
/// seldom pairs the hosts of one leaf switch, so each of them looks faulty by itself. So does a
/// healthy host that was only paired with that leaf's hosts.
fn pair_similar_suspects(fabric: &Fabric, samples: &Samples, doubts: &Doubts) -> Vec<PortPair> {
    let mut tests_wanted = BTreeMap::new();
    for (&(symptom, rail), suspects) in doubts.alike.iter().filter(|(_, all)| all.len() > 1) {
        let inside: BTreeSet<_> = suspects.iter().flatten().collect();
        let is_healthy = |port: &&PortId| fabric.is_usable(**port) && !inside.contains(port);
        let healthy = fabric.rails[rail].iter().filter(is_healthy).cycle();
        let ports: Vec<_> = suspects.iter().map(|ports| ports[0]).collect();
        let count = if symptom.tolerance() != Tolerance::Never {
            TESTS_OF_A_NOISY_PAIR
        } else {
            TESTS_OF_A_PAIR
        };
        for (at, &port) in ports.iter().enumerate() {
            let similar = ports[at + 1..].iter().take(SIMILAR_SUSPECTS);
            tests_wanted.extend(similar.map(|&other| ([port, other], count)));
        }
        tests_wanted.extend(
            ports.iter().zip(healthy).map(|(&port, &peer)| ([port, peer], TESTS_OF_A_PAIR)),
        );
    }
    let wanted = |(ends, count): (PortPair, u16)| {
        let attempts = samples.find_link(ends).map_or(0, |link| samples.link(link).attempts);
        std::iter::repeat_n(ends, count.saturating_sub(attempts).into())
    };
    tests_wanted.into_iter().filter(|(ends, _)| ends[0] != ends[1]).flat_map(wanted).collect()
}

/// Adds a control to each round: one fast link for each peer group in the round. The control shows
/// whether all links are slow at that time. A control that shares a port with the round gets its
/// own round, directly afterwards.
fn with_controls(
    analysis: &Analysis,
    doubts: &Doubts,
    is_suspect: &[bool],
    rounds: Vec<Vec<PortPair>>,
) -> Vec<Vec<PortPair>> {
    let Analysis { fabric, topology, .. } = analysis;
    let controls = fastest_links(analysis, doubts, is_suspect);
    let mut all = Vec::new();
    for mut round in rounds {
        let groups: BTreeSet<_> = round
            .iter()
            .filter_map(|&ends| topology.peer_group_of_rails(fabric.rails_of(ends)))
            .collect();
        let mut after = Vec::new();
        for fastest in groups.into_iter().map(|group| &controls[group]) {
            let is_free =
                |ends: &&PortPair| !round.as_flattened().iter().any(|port| ends.contains(port));
            if fastest.iter().any(|ends| round.contains(ends)) {
                continue;
            }
            match fastest.iter().find(is_free) {
                Some(&ends) => round.push(ends),
                None => after.extend(fastest.first()),
            }
        }
        all.push(round);
        all.extend(pack(fabric.ports.len(), &after));
    }
    all
}

/// Returns each peer group's fastest links, by the mean rate of their slower direction. Only links
/// that are nearly as fast as the best one count.
fn fastest_links(analysis: &Analysis, doubts: &Doubts, is_suspect: &[bool]) -> Vec<Vec<PortPair>> {
    const NEARLY: f32 = 0.95;
    let Analysis { fabric, samples, topology, .. } = analysis;
    let mut means = vec![0.0; samples.links.len()];
    for test in &samples.tests {
        let [there, back] = test.samples.map(|sample| sample.mbit_per_s.unwrap_or(0.0));
        means[test.link as usize] += there.min(back) / f32::from(samples.link(test.link).tests);
    }
    let mean = |link: &LinkId| means[*link as usize];
    let is_healthy = |link: &LinkId| {
        let ends = samples.link(*link).ends;
        mean(link) > 0.0
            && !doubts.links.contains(link)
            && ends.iter().all(|&end| !is_suspect[end as usize])
    };
    let of_group = |group: &PeerGroup| {
        let mut links: Vec<_> = group.links().filter(is_healthy).collect();
        // A control between leaves could meet the retest on a link, and spoil both.
        let is_on_one_leaf = |link: &LinkId| {
            fabric.switches.are_traced_apart(samples.link(*link).ends) == Some(false)
        };
        if links.iter().any(is_on_one_leaf) {
            links.retain(is_on_one_leaf);
        }
        let faster_first = |one: &LinkId, other: &LinkId| mean(other).total_cmp(&mean(one));
        if links.len() > CONTROLS {
            links.select_nth_unstable_by(CONTROLS, faster_first);
            links.truncate(CONTROLS);
        }
        links.sort_by(faster_first);
        let best = links.first().map_or(0.0, mean);
        let fast = links.iter().filter(|link| mean(link) >= NEARLY * best);
        let ends = fast.map(|&link| samples.link(link).ends);
        ends.filter(|&ends| fabric.are_usable(ends)).collect()
    };
    topology.peer_groups.iter().map(of_group).collect()
}

/// Picks one link of each unreachable suspect, on which the ranks look for the cause.
pub fn diagnoses(fabric: &Fabric, samples: &Samples, suspects: &[Suspect]) -> Vec<PortPair> {
    let is_usable = |ends: &PortPair| fabric.are_usable(*ends);
    let is_silent =
        |suspect: &&Suspect| suspect.code == Code::Unreachable && !suspect.part.is_of_switches();
    let silent = suspects.iter().filter(is_silent);
    let first_link = |suspect: &Suspect| {
        suspect.links.iter().map(|&link| samples.link(link).ends).find(is_usable)
    };
    silent.filter_map(first_link).take(MAX_DIAGNOSES).collect()
}

/// Pairs the first port of each suspect that is cut off from its rail with a healthy port of every
/// other rail. A pair that works shows where the cable really goes.
pub fn traces(fabric: &Fabric, suspects: &[Suspect]) -> Vec<PortPair> {
    let is_suspect = suspect_ports(fabric, suspects);
    let is_cut_off = |suspect: &&Suspect| {
        suspect.code == Code::Unreachable && suspect.tally.good == 0 && suspect.part.has_an_inside()
    };
    let is_dead = |rail: usize| suspects.iter().any(|one| one.part == Part::Rails([rail; 2]));
    let mut pairs = Vec::new();
    for (turn, suspect) in suspects.iter().filter(is_cut_off).enumerate() {
        let port = suspect.part.ports(fabric)[0];
        let own = fabric.port(port);
        for rail in (0..fabric.rails.len()).filter(|&rail| rail != own.rail && !is_dead(rail)) {
            let is_candidate = |&&peer: &&PortId| {
                !is_suspect[peer as usize]
                    && fabric.is_usable(peer)
                    && fabric.port(peer).host != own.host
            };
            // Suspects take different peers, so that their tests can share a round.
            let peer = fabric.rails[rail].iter().filter(is_candidate).cycle().nth(turn);
            pairs.extend(peer.map(|&peer| [port, peer]));
        }
    }
    pairs
}
