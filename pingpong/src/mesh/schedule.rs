//! The pairs of ports that each round tests. No port is in two pairs of one round.

use serde::{Deserialize, Serialize};
pub type PortId = u32;
pub type PortPair = [PortId; 2];

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Scope {
    pub quick: bool,
    pub cross_rail: bool,
    /// This seed chooses the first flow. Without one, all tests keep the flow label of the options.
    pub flow_seed: Option<u16>,
}

/// Returns the number of rounds in which `count` members can each be paired with every other.
fn rounds_for(count: usize) -> usize {
    if count < 2 { 0 } else { count.next_multiple_of(2) - 1 }
}

/// Returns one round's pairs by the circle method. All members but one form a ring, and are paired
/// across an axis that turns with each round.
fn pairings(count: usize, round: usize) -> impl Iterator<Item = [usize; 2]> {
    let ring = rounds_for(count);
    let partners = move |step| match step {
        0 => [round, ring],
        _ => [(round + step) % ring, (round + ring - step) % ring],
    };
    (0..ring.div_ceil(2)).map(partners).filter(move |pair| pair[1] < count)
}

/// Chooses the rounds of a quick run. Two consecutive rounds join all ports in one chain, and the
/// other two add more distant pairs.
fn quick_rounds(all: usize) -> [usize; 4] {
    if all <= 4 { [0, 1, 2, 3] } else { [0, 1, all / 3 + 1, 2 * all / 3 + 1] }
}

/// Returns the pairs of one rail in the given round. After the last round, the rounds repeat.
pub fn round_on(rail: &[PortId], round: usize) -> impl Iterator<Item = PortPair> {
    let ports = |[one, other]: [usize; 2]| [rail[one.min(other)], rail[one.max(other)]];
    pairings(rail.len(), round % rounds_for(rail.len()).max(1)).map(ports)
}

/// Only the first `crossable` rails are tested against each other.
pub fn rounds(rails: &[Vec<PortId>], crossable: usize, scope: Scope) -> Vec<Vec<PortPair>> {
    let mut rounds = Vec::new();
    for rail in rails {
        let all = rounds_for(rail.len());
        let chosen = (0..all).filter(|round| !scope.quick || quick_rounds(all).contains(round));
        for (position, round) in chosen.enumerate() {
            rounds.resize(rounds.len().max(position + 1), Vec::new());
            rounds[position].extend(round_on(rail, round));
        }
    }
    if scope.cross_rail {
        rounds.extend(
            (0..rounds_for(crossable)).map(|round| round_across(&rails[..crossable], round)),
        );
    }
    rounds
}

/// Pairs each port with the next host's port on another rail. The other rail changes each round.
fn round_across(rails: &[Vec<PortId>], round: usize) -> Vec<PortPair> {
    let mut pairs = Vec::new();
    for [one, other] in pairings(rails.len(), round) {
        let next = rails[other].iter().cycle().skip(1).take(rails[other].len());
        pairs.extend(rails[one].iter().zip(next).map(|(&near, &far)| [near, far]));
    }
    pairs
}

#[test]
fn every_pair_meets_once_and_no_port_twice_in_a_round() {
    use std::collections::BTreeSet;
    let mut rng = fastrand::Rng::with_seed(16);
    for case in 0..200 {
        let mut ports = 0..;
        let sizes: Vec<_> = (0..rng.usize(1..6)).map(|_| rng.usize(1..2 + case / 3)).collect();
        let rails: Vec<Vec<_>> =
            sizes.iter().map(|&size| ports.by_ref().take(size).collect()).collect();
        let scope = Scope { quick: rng.bool(), cross_rail: rng.bool(), flow_seed: None };
        let rounds = rounds(&rails, rails.len(), scope);
        let mut met = BTreeSet::new();
        for round in &rounds {
            let busy: BTreeSet<_> = round.as_flattened().iter().collect();
            assert_eq!(busy.len(), 2 * round.len());
            assert!(round.iter().all(|&[near, far]| met.insert((near.min(far), near.max(far)))));
        }
        let most = if scope.quick { 4 } else { *sizes.iter().max().unwrap() };
        assert!(rounds.len() <= most + if scope.cross_rail { rails.len() } else { 0 });
        for (rail, port) in rails.iter().flat_map(|rail| rail.iter().map(move |port| (rail, port)))
        {
            let partners =
                rail.iter().filter(|&peer| met.contains(&(*port.min(peer), *port.max(peer))));
            assert!(
                partners.count() >= (rail.len() - 1).min(if scope.quick { 3 } else { usize::MAX })
            );
        }
    }
}
