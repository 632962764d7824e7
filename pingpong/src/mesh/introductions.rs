//! Which ports must meet besides, after a quick run.
//!
//! A few rounds seldom bring a leaf's hosts together, and apart each would seem to be at fault itself.
//! So would a sound host that has met only that leaf's.

use super::blame::blame;
use super::fabric::Fabric;
use super::link::Code;
use super::schedule::{Pair, PortId};
use std::collections::{BTreeMap, BTreeSet};

/// For each flaw and rail, the ports that each of its suspects has there.
fn suspects(fabric: &Fabric) -> BTreeMap<(Code, usize), Vec<Vec<PortId>>> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for suspect in blame(fabric) {
        if suspect.code >= Code::Unreachable && suspect.part.is_made_of_ports() {
            let ports = suspect.part.ports(fabric);
            let rail = |&port: &PortId| fabric.port(port).rail;
            for own in ports.chunk_by(|one, other| rail(one) == rail(other)) {
                alike.entry((suspect.code, rail(&own[0]))).or_default().push(own.to_vec());
            }
        }
    }
    alike
}

/// Two rounds make a chain of the suspects' ports.
pub fn to_each_other(fabric: &Fabric) -> Vec<Vec<Pair>> {
    let chain = |suspects: Vec<Vec<PortId>>| {
        let ports = Vec::from_iter(BTreeSet::from_iter(suspects.concat()));
        [0, 1].map(|first| ports[first..].chunks_exact(2).map(|two| [two[0], two[1]]).collect())
    };
    suspects(fabric).into_values().flat_map(chain).collect()
}

/// Each of several suspects meets a port that is none, and has shown that it lacks the flaw.
pub fn to_the_sound(fabric: &Fabric) -> Vec<Vec<Pair>> {
    let mut rounds = Vec::new();
    for ((code, rail), suspects) in suspects(fabric).into_iter().filter(|(_, all)| all.len() > 1) {
        let cleared = fabric.links.iter().filter(|link| link.cleared.has(code));
        let ends = cleared.flat_map(|link| link.ends);
        let sound = BTreeSet::from_iter(ends.filter(|&end| fabric.port(end).rail == rail));
        let sound = &sound - &BTreeSet::from_iter(suspects.concat());
        let pair =
            |(ports, &peer): (&Vec<PortId>, &PortId)| [peer.min(ports[0]), peer.max(ports[0])];
        for some in suspects.chunks(sound.len().max(1)) {
            rounds.push(some.iter().zip(&sound).map(pair).collect());
        }
    }
    rounds
}
