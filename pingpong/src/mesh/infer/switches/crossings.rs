//! What each sample with a known path says about the parts on that path.

use crate::mesh::infer::marks::{Analysis, Mark};
use crate::mesh::samples::{Test, TestKind};
use crate::mesh::schedule::PortPair;
use crate::mesh::suspect::Symptom;
use crate::mesh::switches::{SwitchId, SwitchLinkId, SwitchMap, SwitchPath};
use crate::mesh::topology::Part;

/// Numbers the parts that a path can have: each link, each cable, each switch and each port.
#[derive(Clone, Copy)]
pub struct PartIndex<'run>(pub &'run SwitchMap);

impl PartIndex<'_> {
    pub fn first_port(self) -> usize {
        2 * self.0.links.len() + self.0.switches.len()
    }

    pub fn part(self, index: usize) -> Part {
        let links = self.0.links.len();
        if index < 2 * links {
            Part::SwitchLink { link: (index % links) as SwitchLinkId, both_ways: index >= links }
        } else if index < self.first_port() {
            Part::Switch((index - 2 * links) as SwitchId)
        } else {
            Part::Port((index - self.first_port()) as u32)
        }
    }

    /// Adds the link's parts, and the switch before it unless that is a leaf. A leaf's faults show
    /// as those of its ports.
    pub fn add_link(self, id: SwitchLinkId, parts: &mut Vec<usize>) {
        let Self(map) = self;
        let link = map.link(id);
        let switch = |id: SwitchId| 2 * map.links.len() + id as usize;
        parts.push(id as usize);
        if link.reverse.is_some() {
            parts.push(map.links.len() + map.cable_of(id) as usize);
        }
        if map.switch(link.from).ports.is_empty() {
            parts.push(switch(link.from));
        }
        if map.switch(link.to).is_unseen {
            parts.push(switch(link.to));
        }
    }
}

/// One direction of a test, or both if either may have caused its symptom.
#[derive(Clone, Default)]
pub struct Crossing {
    /// The test's index, and which of its ends are the senders.
    pub test: usize,
    pub senders: Vec<usize>,
    pub is_bad: bool,
    /// The parts that may have caused the symptom, or that a good sample speaks for.
    pub parts: Vec<usize>,
    /// The first sender's leaf and its receiver's.
    pub leaves: [SwitchId; 2],
}

/// Calls `visit` with each crossing of one test.
pub fn of_test(
    analysis: &Analysis,
    symptom: Symptom,
    index: usize,
    crossing: &mut Crossing,
    mut visit: impl FnMut(&Crossing),
) {
    let Analysis { fabric, samples, .. } = analysis;
    let test = &samples.tests[index];
    let paths = paths_for(analysis, symptom, test);
    if paths.iter().all(Option::is_none) {
        return;
    }
    let marks = analysis.mark(symptom, test);
    // A reliable connection suffers from its acknowledgements' path too.
    let is_either = marks == [Mark::Bad; 2] && !is_by_datagrams(symptom, test);
    let groups: &[&[usize]] = if is_either { &[&[0, 1]] } else { &[&[0], &[1]] };
    for &senders in groups {
        crossing.is_bad = match marks[senders[0]] {
            Mark::Bad => true,
            Mark::Good | Mark::CpuBound => false,
            Mark::NotMeasured | Mark::SlowWithPeers => continue,
        };
        crossing.test = index;
        senders.clone_into(&mut crossing.senders);
        let is_blocked = crossing.is_bad
            && symptom != Symptom::Loss
            && !is_either
            && is_by_datagrams(symptom, test);
        let ends = samples.link(test.link).ends;
        if crossing.fill(&fabric.switches, ends, paths, is_blocked).is_some() {
            visit(crossing);
        }
    }
}

impl Crossing {
    /// Returns `None` if a path is not known.
    fn fill(
        &mut self,
        map: &SwitchMap,
        ends: PortPair,
        paths: [Option<&SwitchPath>; 2],
        is_blocked: bool,
    ) -> Option<()> {
        let index = PartIndex(map);
        let sender = self.senders[0];
        self.leaves = [map.leaf_of(ends[sender])?, map.leaf_of(ends[1 - sender])?];
        self.parts.clear();
        for &sender in &self.senders {
            let path = paths[sender].filter(|path| path.is_whole || is_blocked || !self.is_bad)?;
            let links =
                if is_blocked { &path.links[path.blocked_within.clone()] } else { &path.links };
            for &link in links {
                index.add_link(link, &mut self.parts);
            }
        }
        self.parts.extend(ends.map(|end| index.first_port() + end as usize));
        self.parts.sort_unstable();
        self.parts.dedup();
        Some(())
    }

    pub fn is_between_leaves(&self) -> bool {
        self.leaves[0] != self.leaves[1]
    }
}

/// Returns the paths of those packets of the test that can show the symptom.
pub fn paths_for<'run>(
    Analysis { fabric, samples, .. }: &Analysis<'run>,
    symptom: Symptom,
    test: &Test,
) -> [Option<&'run SwitchPath>; 2] {
    let mut paths = fabric.switches.paths(samples, test);
    // Forwarding tables send all flows between two ports the same way.
    if !test.is_traced {
        return paths;
    }
    let is_probed =
        matches!(symptom, Symptom::Silence | Symptom::SmallMtu) && test.obstacle.is_none();
    if test.kind == TestKind::Spread && !is_probed && !is_by_datagrams(symptom, test) {
        return [None; 2];
    }
    // Once a router has reported a small MTU, Soft-RoCE keeps to it on all paths to that peer.
    if symptom == Symptom::SmallMtu {
        for (path, is_blocked) in paths.iter_mut().zip(test.is_blocked) {
            path.take_if(|path| is_blocked && !path.has_end);
        }
    }
    paths
}

fn is_by_datagrams(symptom: Symptom, test: &Test) -> bool {
    match symptom {
        Symptom::Loss => true,
        Symptom::Silence | Symptom::SmallMtu => test.is_blocked.contains(&true),
        _ => false,
    }
}
