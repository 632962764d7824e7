//! Puts tests into as few rounds as their ports and links allow.

use super::fabric::Fabric;
use super::samples::{FlowId, Samples};
use super::schedule::PortPair;

/// Puts each pair in the first round in which both its ports are free.
pub fn pack(ports: usize, pairs: &[PortPair]) -> Vec<Vec<PortPair>> {
    pack_by(ports, pairs, |ends| ends.map(|end| end as usize))
}

/// As `pack`, where no two flows of a round share a link between switches either. They would slow
/// each other there.
pub fn pack_flows(fabric: &Fabric, samples: &Samples, flows: &[FlowId]) -> Vec<Vec<FlowId>> {
    let ports = fabric.ports.len();
    let (known, others): (Vec<_>, Vec<_>) =
        flows.iter().partition(|&&flow| fabric.switches.is_known_both_ways(flow));
    let mut rounds = pack_by(ports + fabric.switches.links.len(), &known, |flow| {
        let ends = samples.link(samples.flows[flow as usize].link).ends.map(|end| end as usize);
        let links = fabric.switches.links_of_flow(flow).map(|link| ports + link as usize);
        links.chain(ends).collect::<Vec<_>>()
    });
    // The way back of these may be anywhere.
    rounds.extend(others.into_iter().map(|flow| vec![flow]));
    rounds
}

/// Puts each item in the first round in which all the resources that it `needs` are free.
pub fn pack_by<T: Copy, N: AsRef<[usize]>>(
    resources: usize,
    items: &[T],
    needs: impl Fn(T) -> N,
) -> Vec<Vec<T>> {
    let mut rounds: Vec<Vec<T>> = Vec::new();
    // Each resource has one bit for each round, which is set if it is busy in that round.
    let mut busy = vec![Vec::<u64>::new(); resources];
    for &item in items {
        let needed = needs(item);
        let taken = |word: usize| {
            needed
                .as_ref()
                .iter()
                .fold(0, |bits, &resource| bits | busy[resource].get(word).unwrap_or(&0))
        };
        let word = (0..).find(|&word| taken(word) != u64::MAX).unwrap_or_default();
        let bit = taken(word).trailing_ones() as usize;
        for &resource in needed.as_ref() {
            let own = &mut busy[resource];
            own.resize(own.len().max(word + 1), 0);
            own[word] |= 1 << bit;
        }
        let round = 64 * word + bit;
        rounds.resize(rounds.len().max(round + 1), Vec::new());
        rounds[round].push(item);
    }
    rounds
}

#[test]
fn packing_keeps_every_pair_and_no_port_twice_in_a_round() {
    let mut rng = fastrand::Rng::with_seed(19);
    for ports in 2..40 {
        let pair = |_| {
            let near = rng.u32(..ports);
            [near, (near + rng.u32(1..ports)) % ports]
        };
        let mut pairs: Vec<_> = (0..300).map(pair).collect();
        let rounds = pack(ports as usize, &pairs);
        for round in &rounds {
            let busy: std::collections::BTreeSet<_> = round.as_flattened().iter().collect();
            assert!(!round.is_empty() && busy.len() == 2 * round.len());
        }
        let mut packed = rounds.concat();
        packed.sort();
        pairs.sort();
        assert_eq!(packed, pairs);
    }
}
