//! Which switches a flow may cross, where its own path is not known.

use super::{SwitchId, SwitchMap};
use std::collections::{HashMap, VecDeque};

/// The number of links between each leaf and each switch.
pub struct Distances(HashMap<SwitchId, Vec<Option<u32>>>);

impl Distances {
    pub fn new(map: &SwitchMap) -> Self {
        let mut neighbours = vec![Vec::new(); map.switches.len()];
        for link in map.links.iter().filter(|link| !map.switch(link.to).is_unseen) {
            neighbours[link.from as usize].push(link.to);
            neighbours[link.to as usize].push(link.from);
        }
        let from = |leaf: SwitchId| {
            let mut distances = vec![None; neighbours.len()];
            let mut queue = VecDeque::from([(leaf, 0)]);
            distances[leaf as usize] = Some(0);
            while let Some((switch, distance)) = queue.pop_front() {
                for &next in &neighbours[switch as usize] {
                    if distances[next as usize].is_none() {
                        distances[next as usize] = Some(distance + 1);
                        queue.push_back((next, distance + 1));
                    }
                }
            }
            (leaf, distances)
        };
        let leaves = (0..).zip(&map.switches).filter(|(_, switch)| !switch.ports.is_empty());
        Self(leaves.map(|(leaf, _)| from(leaf)).collect())
    }

    /// Returns whether a shortest path between two different leaves goes from `first` straight to
    /// `second`. Those may be one switch.
    pub fn may_cross(&self, [from, to]: [SwitchId; 2], [first, second]: [SwitchId; 2]) -> bool {
        let distance = |leaf, switch: SwitchId| self.0.get(&leaf)?[switch as usize];
        let through = distance(from, first).zip(distance(to, second));
        let through = through.map(|(before, after)| before + u32::from(first != second) + after);
        from != to && through.is_some() && through == distance(from, to)
    }
}
