//! The sets of ports that may share an uplink: the known leaves, and sets that the tests suggest.

use super::marks::{Analysis, LinkMarks};
use crate::mesh::samples::LinkId;
use crate::mesh::schedule::PortId;
use crate::mesh::tally::TestTally;
use crate::mesh::thresholds::ODDS_FOR_A_SUSPECT;
use std::collections::BTreeMap;

/// Returns sets of at least two ports of the rail whose links among themselves are good. `links`
/// are the rail's links.
pub fn candidates(
    analysis: &Analysis,
    rail: usize,
    links: &[LinkId],
    marks: &[LinkMarks],
) -> Vec<Vec<PortId>> {
    let ports = &analysis.fabric.rails[rail];
    // A rail's ports have consecutive numbers.
    let tallied = |&link: &LinkId| {
        let ends = analysis.samples.link(link).ends.map(|end| (end - ports[0]) as usize);
        (ends, marks[link as usize].tally)
    };
    let tallies: Vec<_> = links.iter().map(tallied).collect();
    let mut found = islands(ports.len(), &tallies);
    // The largest island is the rest of the rail, unless another is as large.
    if found.get(1).is_none_or(|second| second.len() < found[0].len()) && !found.is_empty() {
        found.remove(0);
    }
    let is_new = |worst: &Vec<usize>| {
        !found.iter().any(|island| worst.iter().all(|port| island.binary_search(port).is_ok()))
    };
    if let Some(worst) = worst_ports(ports.len(), &tallies).filter(is_new) {
        found.push(worst);
    }
    let mut leaves = BTreeMap::<_, Vec<_>>::new();
    for (at, &port) in ports.iter().enumerate() {
        leaves.entry(analysis.fabric.switches.leaf_of(port)).or_default().push(at);
    }
    leaves.remove(&None);
    let has_probes = links.iter().any(|&link| analysis.samples.link(link).probes > 0);
    let side = if has_probes { most_failing(ports.len(), &tallies) } else { None };
    for sets in [leaves.into_values().collect(), side.into_iter().collect()] {
        for members in sound_sets(ports.len(), sets, &tallies) {
            if members.len() < ports.len() && !found.contains(&members) {
                found.push(members);
            }
        }
    }
    found.iter().map(|members| members.iter().map(|&at| ports[at]).collect()).collect()
}

/// Keeps those of the disjoint `sets` whose links are mostly good, both within and outside. Where
/// the links of either side fail too, the ports of that side are at fault.
fn sound_sets(
    count: usize,
    sets: Vec<Vec<usize>>,
    tallies: &[([usize; 2], TestTally)],
) -> Vec<Vec<usize>> {
    if sets.is_empty() {
        return sets;
    }
    // The ports in no set count as one more.
    let mut set_of = vec![sets.len(); count];
    for (set, members) in sets.iter().enumerate() {
        for &port in members {
            set_of[port] = set;
        }
    }
    let mut all = TestTally::default();
    let mut within = vec![TestTally::default(); sets.len() + 1];
    let mut across = within.clone();
    for &(ends, tally) in tallies {
        all += tally;
        let [near, far] = ends.map(|end| set_of[end]);
        if near == far {
            within[near] += tally;
        } else {
            across[near] += tally;
            across[far] += tally;
        }
    }
    let is_sound = |set: usize| {
        let outside = all - within[set] - across[set];
        within[set].good > within[set].bad && outside.good >= outside.bad
    };
    sets.into_iter().enumerate().filter(|&(set, _)| is_sound(set)).map(|(_, it)| it).collect()
}

/// Returns the sets of ports that are connected by mostly good links, with the largest first.
fn islands(count: usize, tallies: &[([usize; 2], TestTally)]) -> Vec<Vec<usize>> {
    fn root(parents: &mut [usize], mut port: usize) -> usize {
        while parents[port] != port {
            parents[port] = parents[parents[port]];
            port = parents[port];
        }
        port
    }
    let mut parents: Vec<_> = (0..count).collect();
    for (ends, _) in tallies.iter().filter(|(_, tally)| tally.good > tally.bad) {
        let [near, far] = ends.map(|end| root(&mut parents, end));
        parents[near.max(far)] = near.min(far);
    }
    let mut by_root = BTreeMap::<_, Vec<_>>::new();
    for port in 0..count {
        by_root.entry(root(&mut parents, port)).or_default().push(port);
    }
    let mut islands: Vec<_> = by_root.into_values().filter(|island| island.len() > 1).collect();
    islands.sort_by_key(|island| std::cmp::Reverse(island.len()));
    islands
}

/// Finds the ports behind a bad one of several uplinks, where only some flows of each link fail.
/// Those ports fail with more peers than the others do, and never with each other.
fn most_failing(count: usize, tallies: &[([usize; 2], TestTally)]) -> Option<Vec<usize>> {
    let bad_peers = bad_peers(count, tallies);
    let mut ports: Vec<_> = (0..count).filter(|&port| !bad_peers[port].is_empty()).collect();
    ports.sort_by_key(|&port| std::cmp::Reverse(bad_peers[port].len()));
    let mut is_member = vec![false; count];
    for port in ports {
        is_member[port] = !bad_peers[port].iter().any(|&peer| is_member[peer]);
    }
    let members: Vec<_> = (0..count).filter(|&port| is_member[port]).collect();
    (members.len() > 1).then_some(members)
}

/// Returns the peers with which each port has failed.
fn bad_peers(count: usize, tallies: &[([usize; 2], TestTally)]) -> Vec<Vec<usize>> {
    let mut peers = vec![Vec::new(); count];
    for &([near, far], _) in tallies.iter().filter(|(_, tally)| tally.bad > 0) {
        peers[near].push(far);
        peers[far].push(near);
    }
    peers
}

/// Finds the ports behind an uplink that fails intermittently, and so makes no island. Their share
/// of bad tests is nearer to the worst port's share than to the median port's.
fn worst_ports(count: usize, tallies: &[([usize; 2], TestTally)]) -> Option<Vec<usize>> {
    let mut of_ports = vec![TestTally::default(); count];
    for &(ends, tally) in tallies {
        for end in ends {
            of_ports[end] += tally;
        }
    }
    let mut shares: Vec<_> = of_ports.iter().map(|tally| tally.bad_share()).collect();
    shares.sort_by(f64::total_cmp);
    let line = (shares[count / 2] + shares[count - 1]) / 2.0;
    let is_bad = |port: usize| of_ports[port].bad_share() > line;
    let mut within = vec![TestTally::default(); count];
    let mut across = TestTally::default();
    for &(ends, tally) in tallies {
        match ends.map(is_bad) {
            [true, true] => {
                within[ends[0]] += tally;
                within[ends[1]] += tally;
            }
            [false, false] => {}
            _ => across += tally,
        }
    }
    // A port that is faulty itself also fails with the other members.
    let is_member = |&port: &usize| {
        within[port].good > 0 && 2.0 * within[port].bad_share() < across.bad_share()
    };
    let members: Vec<_> = (0..count).filter(is_member).collect();
    // A few good tests may be luck. The sum counts each test at both ends, so it is halved.
    let all = members.iter().fold(TestTally::default(), |sum, &port| sum + within[port]);
    let luck = (all.surprise_at(across.bad_share()) - all.surprise()) / 2.0;
    (members.len() > 1 && luck > ODDS_FOR_A_SUSPECT.ln()).then_some(members)
}
