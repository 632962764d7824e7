//! From the links' flaws to the fewest parts that explain them.
//!
//! A part explains a flaw if none of its links was cleared of it. Larger parts go first.

use super::fabric::Fabric;
use super::link::{Code, Link, State};
use super::schedule::{Pair, PortId};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A port that has a flaw only now and then must show it this many times as often as the other ports.
const FITFUL_RATIO: f64 = 4.0;
/// Fewer links may each have a fault of their own.
const LINKS_BEYOND_CHANCE: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The links of one rail, if the two are the same, or those between two.
    Rails([usize; 2]),
    Host(usize),
    /// Fine among themselves and not with the rest, on those rails.
    Group {
        hosts: Vec<usize>,
        rails: Vec<usize>,
    },
    Port(PortId),
    Link(Pair),
}

#[derive(Clone, Debug)]
pub struct Suspect {
    pub part: Part,
    pub code: Code,
    /// Those that it explains, and how many of its others lack the flaw.
    pub links: Vec<u32>,
    pub cleared: usize,
    /// Any of these would explain them as well.
    pub alternatives: Vec<Part>,
    /// The rail that a miscabled port is on.
    pub reaches: Option<usize>,
}

impl Part {
    /// And not of the ways between them.
    pub fn is_made_of_ports(&self) -> bool {
        !matches!(self, Self::Rails(_) | Self::Link(_))
    }

    pub fn ports(&self, fabric: &Fabric) -> Vec<PortId> {
        let chosen = |test: &dyn Fn(usize, usize) -> bool| {
            let ports = fabric.ports.iter().zip(0..).filter(|(port, _)| test(port.host, port.rail));
            ports.map(|(_, id)| id).collect()
        };
        match self {
            Self::Rails([one, other]) => chosen(&|_, rail| rail == *one && one == other),
            Self::Host(own) => chosen(&|host, _| host == *own),
            Self::Group { hosts, rails } => {
                chosen(&|host, rail| rails.contains(&rail) && hosts.contains(&host))
            }
            Self::Port(port) => vec![*port],
            Self::Link(ends) => ends.to_vec(),
        }
    }
}

impl Suspect {
    fn new(part: Part, code: Code, links: Vec<u32>) -> Self {
        Self { part, code, links, cleared: 0, alternatives: Vec::new(), reaches: None }
    }
}

/// The gravest first.
pub fn blame(fabric: &Fabric) -> Vec<Suspect> {
    let mut suspects = missing(fabric);
    for code in Code::OF_LINKS
        .into_iter()
        .filter(|&code| fabric.links.iter().any(|link| link.flaws.has(code)))
    {
        suspects.extend(Case::new(fabric, code).solve());
    }
    suspects.sort_by(|one, other| (one.code, &one.part).cmp(&(other.code, &other.part)));
    suspects
}

/// Hosts and ports that could not take part. These are known, and need no evidence.
fn missing(fabric: &Fabric) -> Vec<Suspect> {
    let code_of =
        |port: PortId| match fabric.facts(port).filter(|_| fabric.host_of(port).absent.is_none()) {
            Some(facts) => facts.down.as_ref().map(|_| Code::Down),
            None => Some(Code::Absent),
        };
    let mut of_hosts = vec![Vec::new(); fabric.hosts.len()];
    fabric.ports.iter().zip(0..).for_each(|(port, id)| of_hosts[port.host].push(id));
    let is_dark = |ports: &[PortId]| {
        let codes = || ports.iter().map(|&port| code_of(port));
        codes().all(|code| code.is_some())
            && codes().filter(|&code| code == Some(Code::Down)).count() > 1
    };
    let dark_rails = Vec::from_iter(fabric.rails.iter().map(|rail| is_dark(rail)));
    let part_for = |id: PortId, code| {
        let (port, siblings) = (fabric.port(id), &of_hosts[fabric.port(id).host]);
        let lit = || siblings.iter().filter(|&&other| !dark_rails[fabric.port(other).rail]);
        match code {
            Code::Down if dark_rails[port.rail] => Part::Rails([port.rail; 2]),
            Code::Down if lit().count() > 1 && lit().all(|&other| code_of(other) == Some(code)) => {
                Part::Host(port.host)
            }
            Code::Absent if siblings.iter().all(|&other| code_of(other) == Some(code)) => {
                Part::Host(port.host)
            }
            _ => Part::Port(id),
        }
    };
    let culprits = Vec::from_iter(
        (0..fabric.ports.len() as PortId)
            .map(|id| code_of(id).map(|code| (code, part_for(id, code)))),
    );
    let absent = fabric.hosts.iter().enumerate().filter(|(_, host)| host.absent.is_some());
    let absent = absent.map(|(host, _)| (Code::Absent, Part::Host(host)));
    let mut found = BTreeMap::from_iter(
        culprits.iter().flatten().cloned().chain(absent).map(|key| (key, Vec::new())),
    );
    for (link, index) in
        fabric.links.iter().zip(0..).filter(|(link, _)| link.state() == State::Untested)
    {
        if let Some(culprit) = link.ends.iter().find_map(|&end| culprits[end as usize].as_ref()) {
            found.entry(culprit.clone()).or_default().push(index);
        }
    }
    found.into_iter().map(|((code, part), links)| Suspect::new(part, code, links)).collect()
}

/// The evidence about one flaw.
struct Case<'fabric> {
    fabric: &'fabric Fabric,
    code: Code,
    /// For each port, its links that have the flaw, and how many were cleared of it.
    flawed: Vec<Vec<u32>>,
    cleared: Vec<usize>,
    explained: Vec<bool>,
    suspects: Vec<Suspect>,
}

impl<'fabric> Case<'fabric> {
    fn new(fabric: &'fabric Fabric, code: Code) -> Self {
        let (mut flawed, mut cleared) =
            (vec![Vec::new(); fabric.ports.len()], vec![0; fabric.ports.len()]);
        for (link, index) in fabric.links.iter().zip(0..) {
            for end in link.ends.map(|end| end as usize) {
                cleared[end] += usize::from(link.cleared.has(code));
                flawed[end].extend(link.flaws.has(code).then_some(index));
            }
        }
        Self {
            fabric,
            code,
            flawed,
            cleared,
            explained: vec![false; fabric.links.len()],
            suspects: Vec::new(),
        }
    }

    fn solve(mut self) -> Vec<Suspect> {
        self.rails();
        self.hosts();
        self.ports();
        self.groups();
        self.fitful_ports();
        self.links();
        self.suspects
    }

    fn link(&self, index: u32) -> &'fabric Link {
        &self.fabric.links[index as usize]
    }

    fn open_links(&self, port: PortId) -> impl Iterator<Item = u32> {
        self.flawed[port as usize].iter().copied().filter(|&index| !self.explained[index as usize])
    }

    fn all_ports(&self) -> std::ops::Range<PortId> {
        0..self.fabric.ports.len() as PortId
    }

    fn accuse(&mut self, part: Part, links: impl IntoIterator<Item = u32>) -> &mut Suspect {
        let is_new = |&index: &u32| !std::mem::replace(&mut self.explained[index as usize], true);
        let suspect = Suspect::new(part, self.code, links.into_iter().filter(is_new).collect());
        self.suspects.push(suspect);
        self.suspects.last_mut().expect("it was just added")
    }

    fn rails(&mut self) {
        let mut classes = BTreeMap::<_, Option<Vec<u32>>>::new();
        for (link, index) in self.fabric.links.iter().zip(0..) {
            let flawed = classes.entry(self.fabric.rails_of(link)).or_insert(Some(Vec::new()));
            flawed.take_if(|_| link.cleared.has(self.code));
            if let Some(flawed) = flawed.as_mut().filter(|_| link.flaws.has(self.code)) {
                flawed.push(index);
            }
        }
        for (rails, links) in classes.into_iter().filter_map(|(rails, links)| Some((rails, links?)))
        {
            // Where other flaws hide most of a rail, what is left may be a single port's.
            let has_all =
                |port: &PortId| links.iter().all(|&index| self.link(index).ends.contains(port));
            if links.first().is_some_and(|&first| !self.link(first).ends.iter().any(has_all)) {
                self.accuse(Part::Rails(rails), links);
            }
        }
    }

    /// Of the `candidates`, which are sets of ports, takes the one that explains most while any
    /// explains two links.
    fn cover(&mut self, mut candidates: Vec<(Part, Vec<PortId>)>) {
        let open = |case: &Self, ports: &[PortId]| {
            Vec::from_iter(ports.iter().flat_map(|&port| case.open_links(port)))
        };
        candidates.retain(|(_, ports)| ports.iter().all(|&port| self.cleared[port as usize] == 0));
        let mut queue = std::collections::BinaryHeap::from_iter(
            (0..candidates.len()).map(|at| (usize::MAX, Reverse(at))),
        );
        // What a part explains only shrinks, so it is counted again when it comes to the top.
        while let Some((believed, Reverse(at))) = queue.pop() {
            let (part, ports) = &candidates[at];
            let links = open(self, ports);
            let has_open = |&&port: &&PortId| self.open_links(port).next().is_some();
            let is_shown = match ports[..] {
                // A port whose other links are explained already still needs no more than one.
                [port] => !links.is_empty() && self.flawed[port as usize].len() > 1,
                _ => ports.iter().filter(has_open).count() > 1,
            };
            if !is_shown {
                continue;
            } else if links.len() < believed {
                queue.push((links.len(), Reverse(at)));
                continue;
            }
            let ends = self.link(links[0]).ends;
            let is_rival = |(other, ports): &&(Part, Vec<PortId>)| {
                let touches = |ends: &Pair| ends.iter().any(|end| ports.contains(end));
                other != part
                    && touches(&ends)
                    && links.iter().all(|&index| touches(&self.link(index).ends))
            };
            let mut alternatives =
                Vec::from_iter(candidates.iter().filter(is_rival).map(|(other, _)| other.clone()));
            alternatives.extend((links.len() == 1).then_some(Part::Link(ends)));
            self.accuse(part.clone(), links).alternatives = alternatives;
        }
    }

    fn hosts(&mut self) {
        let mut hosts =
            Vec::from_iter((0..self.fabric.hosts.len()).map(|host| (Part::Host(host), Vec::new())));
        self.all_ports().for_each(|port| hosts[self.fabric.port(port).host].1.push(port));
        // A port that no test has reached is no evidence against its host.
        hosts.retain(|(_, ports)| {
            ports.iter().filter(|&&port| !self.flawed[port as usize].is_empty()).count() > 1
        });
        self.cover(hosts);
    }

    fn ports(&mut self) {
        self.cover(self.all_ports().map(|port| (Part::Port(port), vec![port])).collect());
    }

    /// The sets of ports that cleared links join, the largest first. Each has two or more.
    fn islands(&self) -> Vec<Vec<Vec<PortId>>> {
        let mut leaders = Vec::from_iter(self.all_ports());
        fn leader(leaders: &mut [PortId], mut port: PortId) -> PortId {
            while leaders[port as usize] != port {
                leaders[port as usize] = leaders[leaders[port as usize] as usize];
                port = leaders[port as usize];
            }
            port
        }
        for link in self.fabric.links.iter().filter(|link| link.cleared.has(self.code)) {
            let [near, far] = link.ends.map(|end| leader(&mut leaders, end));
            if self.fabric.port(near).rail == self.fabric.port(far).rail {
                leaders[near.max(far) as usize] = near.min(far);
            }
        }
        let of_rail = |rail: &Vec<PortId>| {
            let mut islands = BTreeMap::<_, Vec<_>>::new();
            rail.iter().for_each(|&port| {
                islands.entry(leader(&mut leaders, port)).or_default().push(port)
            });
            let mut islands =
                Vec::from_iter(islands.into_values().filter(|island| island.len() > 1));
            islands.sort_by_key(|island| Reverse(island.len()));
            islands
        };
        self.fabric.rails.iter().map(of_rail).collect()
    }

    fn groups(&mut self) {
        let fabric = self.fabric;
        let hosts_of =
            |island: &[PortId]| Vec::from_iter(island.iter().map(|&port| fabric.port(port).host));
        let mut groups = BTreeMap::<_, (Vec<_>, Vec<_>, Option<_>)>::new();
        for (rail, islands) in self.islands().into_iter().enumerate() {
            for island in islands.iter().skip(1) {
                let inside = BTreeSet::from_iter(island);
                let leaves =
                    |&index: &u32| !self.link(index).ends.iter().all(|end| inside.contains(end));
                let links = Vec::from_iter(
                    island.iter().flat_map(|&port| self.open_links(port)).filter(leaves),
                );
                if links.len() > 1 {
                    let (rails, all, rival) = groups.entry(hosts_of(island)).or_default();
                    rails.push(rail);
                    all.extend(links);
                    *rival = match &islands[..] {
                        // Nothing tells which of two halves is cut off from the other.
                        [first, _] if first.len() == island.len() => {
                            Some(Part::Group { hosts: hosts_of(first), rails: rails.clone() })
                        }
                        // No two leaves of one size reach each other, as when the spine has failed.
                        [first, second, _, ..] if first.len() < 2 * second.len() => {
                            Some(Part::Rails([rail; 2]))
                        }
                        _ => None,
                    };
                }
            }
        }
        for (hosts, (rails, links, rival)) in groups {
            self.accuse(Part::Group { hosts, rails }, links).alternatives = Vec::from_iter(rival);
        }
    }

    fn fitful_ports(&mut self) {
        let tally = |case: &Self, port: PortId| {
            (case.open_links(port).count(), case.cleared[port as usize])
        };
        for rail in &self.fabric.rails {
            let mut ports = Vec::from_iter(rail.iter().map(|&port| (tally(self, port), port)));
            let (all_flawed, all_cleared) =
                ports.iter().fold((0, 0), |sum, (own, _)| (sum.0 + own.0, sum.1 + own.1));
            ports.sort_by_key(|&((flawed, _), _)| Reverse(flawed));
            for (_, port) in ports {
                let (flawed, cleared) = tally(self, port);
                // Each link was counted at both its ends.
                let (others_flawed, others_cleared) = (
                    all_flawed.saturating_sub(2 * flawed),
                    all_cleared.saturating_sub(2 * cleared),
                );
                let share = |flawed: usize, cleared: usize| {
                    flawed as f64 / (flawed + cleared).max(1) as f64
                };
                let stands_out =
                    share(flawed, cleared) >= FITFUL_RATIO * share(others_flawed, others_cleared);
                if flawed > 1 && stands_out {
                    let links = Vec::from_iter(self.open_links(port));
                    let rivals = links.iter().filter(|_| flawed < LINKS_BEYOND_CHANCE);
                    let rivals = rivals.map(|&index| Part::Link(self.link(index).ends)).collect();
                    let suspect = self.accuse(Part::Port(port), links);
                    (suspect.cleared, suspect.alternatives) = (cleared, rivals);
                }
            }
        }
    }

    fn links(&mut self) {
        for (link, index) in self.fabric.links.iter().zip(0..) {
            if link.flaws.has(self.code) && !self.explained[index as usize] {
                let unvouched =
                    link.ends.into_iter().filter(|&end| self.cleared[end as usize] == 0);
                let alternatives = unvouched.map(Part::Port).collect();
                self.accuse(Part::Link(link.ends), [index]).alternatives = alternatives;
            }
        }
    }
}
