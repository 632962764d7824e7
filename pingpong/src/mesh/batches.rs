//! Which links may be retested at the same time.

use super::fabric::Fabric;
use std::collections::{BTreeMap, HashSet, VecDeque};

/// For each place in a batch, so many links are asked whether their hosts are free.
const CANDIDATES: usize = 8;

/// What a batch puts on a rail.
#[derive(Clone, Copy)]
pub enum Load {
    Alone,
    /// An eighth of a round.
    Thin,
}

impl Load {
    fn links(self, ports: usize) -> usize {
        match self {
            Self::Alone => 1,
            Self::Thin => (ports / 2 / 8).max(1),
        }
    }
}

/// No batch has a host twice.
pub fn apart(fabric: &Fabric, links: &[usize], load: Load) -> Vec<Vec<usize>> {
    let mut queues = BTreeMap::<_, VecDeque<_>>::new();
    for &index in links {
        queues.entry(fabric.rails_of(&fabric.links[index])).or_default().push_back(index);
    }
    let mut batches = Vec::new();
    while !queues.is_empty() {
        let (mut batch, mut rails, mut hosts) = (Vec::new(), Vec::new(), HashSet::new());
        for (class, queue) in &mut queues {
            if class.iter().any(|rail| rails.contains(rail)) {
                continue;
            }
            let [one, other] = class.map(|rail| fabric.rails[rail].len());
            let (before, width) = (batch.len(), load.links(one.min(other)));
            for _ in 0..queue.len().min(CANDIDATES * width) {
                let own = fabric.links[queue[0]].ends.map(|end| fabric.port(end).host);
                if own.iter().any(|host| hosts.contains(host)) {
                    queue.rotate_left(1);
                    continue;
                }
                batch.extend(queue.pop_front());
                hosts.extend(own);
                if batch.len() == before + width {
                    break;
                }
            }
            if batch.len() > before {
                rails.extend(class);
            }
        }
        queues.retain(|_, queue| !queue.is_empty());
        batches.push(batch);
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mesh::link::Link;
    use crate::mesh::made_up;
    use crate::mesh::schedule::{self, Scope};

    #[test]
    fn each_link_comes_once_and_is_not_crowded() {
        let mut rng = fastrand::Rng::with_seed(19);
        for load in [Load::Alone, Load::Thin].repeat(20) {
            let hosts = rng.usize(2..60);
            let mut fabric = made_up::fabric(hosts, rng.usize(1..5));
            let rounds = schedule::rounds(&fabric.rails, Scope { quick: false, cross_rail: true });
            fabric.links.extend(rounds.concat().into_iter().map(Link::new));
            let links = Vec::from_iter((0..fabric.links.len()).filter(|_| rng.bool()));
            let batches = apart(&fabric, &links, load);
            for batch in &batches {
                let ports = Vec::from_iter(batch.iter().map(|&index| fabric.links[index].ends));
                let busy = ports.concat().into_iter().map(|end| fabric.port(end).host);
                assert_eq!(HashSet::<_>::from_iter(busy).len(), 2 * batch.len());
                for rail in &fabric.rails {
                    let on_it =
                        ports.iter().filter(|ends| ends.iter().any(|end| rail.contains(end)));
                    assert!(on_it.count() <= load.links(hosts));
                }
            }
            let mut all = batches.concat();
            all.sort();
            assert_eq!(all, links);
        }
    }
}
