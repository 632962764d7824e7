//! Who sends to whom under each load. All rails run at once, each by itself.

use super::pass::{LoadPattern, LoadStream};
use crate::mesh::fabric::Fabric;
use crate::mesh::schedule::{PortId, PortPair};

/// A link's siblings are compared in this many passes, each with other pairs or flows.
const PASSES_ON_KNOWN_PATHS: usize = 3;
/// A port has a thread and a QP for each stream, so those are limited.
const PEERS_IN_ALL_TO_ALL: usize = 16;
const SENDERS_IN_AN_INCAST: usize = 32;

/// Returns the streams of each pass. The ports that are `is_left_out` take no part.
pub fn passes(fabric: &Fabric, pattern: LoadPattern, is_left_out: &[bool]) -> Vec<Vec<LoadStream>> {
    let ports_of = |rail: &Vec<PortId>| {
        let takes_part = |&port: &PortId| fabric.is_usable(port) && !is_left_out[port as usize];
        let mut ports: Vec<_> = rail.iter().copied().filter(takes_part).collect();
        // The two halves then share no leaf, or only one.
        ports.sort_by_key(|&port| fabric.switches.leaf_of(port));
        (ports.len() > 1).then_some(ports)
    };
    let rails: Vec<_> = fabric.rails.iter().filter_map(ports_of).collect();
    let count = match pattern {
        LoadPattern::Incast => 1,
        _ if !fabric.switches.links.is_empty() => PASSES_ON_KNOWN_PATHS,
        // The odd port out has its turn in the second pass.
        LoadPattern::Bisection if rails.iter().any(|ports| ports.len() % 2 == 1) => 2,
        _ => 1,
    };
    let of_pass = |pass| rails.iter().flat_map(|ports| streams(ports, pattern, pass)).collect();
    (0..count).map(of_pass).collect()
}

fn streams(ports: &[PortId], pattern: LoadPattern, pass: usize) -> Vec<LoadStream> {
    let (writers, bystanders) = pairs(ports, pattern, pass);
    let stream = |ends, is_bystander| LoadStream { ends, flow: 0, is_bystander };
    let writers = writers.into_iter().map(|ends| stream(ends, false));
    writers.chain([stream(bystanders, true)]).collect()
}

/// Returns the senders with their receivers, and the bystanders.
fn pairs(ports: &[PortId], pattern: LoadPattern, pass: usize) -> (Vec<PortPair>, PortPair) {
    let count = ports.len();
    let mut writers = Vec::new();
    let mut bystanders = [ports[0], ports[count - 1]];
    match pattern {
        LoadPattern::Bisection => {
            let (lower, upper) = ports.split_at(count / 2);
            for (&near, &far) in lower
                .iter()
                .zip(upper.iter().cycle().skip(pass * upper.len().div_ceil(PASSES_ON_KNOWN_PATHS)))
            {
                writers.extend([[near, far], [far, near]]);
            }
        }
        LoadPattern::AllToAll => {
            let peers = (count - 1).min(PEERS_IN_ALL_TO_ALL);
            for shift in (1..=peers).map(|peer| peer * count / (peers + 1)) {
                writers.extend((0..count).map(|at| [ports[at], ports[(at + shift) % count]]));
            }
        }
        LoadPattern::Incast => {
            // The bystanders are the target's neighbour and a far port, and are idle if the rail
            // can spare them.
            let senders = if count > 4 { &ports[2..count - 1] } else { &ports[1..] };
            if count > 2 {
                bystanders[0] = ports[1];
            }
            let step = senders.len().div_ceil(SENDERS_IN_AN_INCAST);
            writers.extend(senders.iter().step_by(step).map(|&sender| [sender, ports[0]]));
        }
    }
    (writers, bystanders)
}

#[test]
fn each_pattern_loads_its_ports_evenly_and_within_its_limit() {
    use std::collections::BTreeSet;
    for count in 2..80 {
        let ports: Vec<_> = (0..count).collect();
        let of = |pattern, pass| {
            let (writers, [near, far]) = pairs(&ports, pattern, pass);
            let distinct: BTreeSet<_> = writers.iter().filter(|ends| ends[0] != ends[1]).collect();
            assert!(near != far && distinct.len() == writers.len(), "{pattern} of {count}");
            writers
        };
        let sent = |writers: &[PortPair], end: usize, port| {
            writers.iter().filter(|ends| ends[end] == port).count()
        };
        let halves = of(LoadPattern::Bisection, 2);
        assert_eq!(halves.len() as u32, count / 2 * 2);
        assert!(
            halves.iter().all(|ends| (ends[0] < count / 2) != (ends[1] < count / 2)
                && sent(&halves, 1, ends[1]) == 1)
        );
        let twice = [0, 1].map(|pass| of(LoadPattern::Bisection, pass)).concat();
        assert!(ports.iter().all(|&port| sent(&twice, 0, port) > 0), "{count}");
        let all = of(LoadPattern::AllToAll, 0);
        let peers = (count as usize - 1).min(PEERS_IN_ALL_TO_ALL);
        assert!(ports.iter().all(|&port| [0, 1].map(|end| sent(&all, end, port)) == [peers; 2]));
        let incast = of(LoadPattern::Incast, 0);
        assert!(
            sent(&incast, 1, 0) == incast.len()
                && (1..=SENDERS_IN_AN_INCAST).contains(&incast.len())
        );
    }
}
