//! Every measurement of a run. They are only ever added to.

use super::schedule::{Pair, PortId};
use crate::diagnosis::Finding;
use crate::measure::Obstacle;
use std::collections::{BTreeMap, BTreeSet};

/// Beyond these, a run keeps no more reasons for failed tests, and no more links' causes.
const MAX_FAILURES: usize = 1000;
const MAX_LINKS_WITH_CAUSES: usize = 10_000;

pub type LinkId = u32;

/// One direction of one test. A large cluster has millions, so this is small.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    /// Seconds into the run.
    pub at_s: f32,
    /// Datagrams.
    pub sent: u32,
    pub lost: u32,
    /// On rc. The sender's port has counted the `retransmits`.
    pub packets: u32,
    pub retransmits: u32,
    /// The receiver's port has counted these as damaged on their way.
    pub damaged: u32,
    pub mbit_per_s: Option<f32>,
    /// The share of the timed writes' time for which the hosts' CPUs may have held them up. At 1,
    /// the rate is only a lower bound on the link's.
    pub cpu_share: f32,
}

/// One examination of a link.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Test {
    pub link: LinkId,
    pub round: u32,
    pub obstacle: Option<Obstacle>,
    /// The largest packet that passes, and whether the ports would take larger ones.
    pub path_mtu: Option<u16>,
    pub narrow: bool,
    pub rtt_ns: Option<u32>,
    pub rtt_cpu_share: f32,
    /// From each of the link's ends.
    pub samples: [Sample; 2],
}

#[derive(Clone, Copy)]
pub struct Link {
    /// The lesser port comes first.
    pub ends: Pair,
    /// How often it was in a round, and how many of those tests gave figures.
    pub attempts: u16,
    pub tests: u16,
    /// Why a test of it first failed, as a position in [`Samples::failures`].
    pub failure: Option<u16>,
}

/// A port that was cut off from its own rail has called one on another.
#[derive(Clone, Copy)]
pub struct Trace {
    pub port: PortId,
    pub rail: usize,
    pub reached: bool,
}

#[derive(Default)]
pub struct Samples {
    pub links: Vec<Link>,
    /// In the order of their rounds.
    pub tests: Vec<Test>,
    /// The rounds after these are of further tests.
    pub scheduled_rounds: u32,
    pub failures: Vec<String>,
    /// What the ends of a link have said of the cause of its obstacle.
    pub causes: BTreeMap<LinkId, Vec<(PortId, Finding)>>,
    /// The links whose ends were asked to look for a cause.
    pub diagnosed: BTreeSet<LinkId>,
    pub traces: Vec<Trace>,
    /// For each port, the other end of each of its links.
    of_ports: Vec<Vec<(PortId, LinkId)>>,
}

impl Samples {
    pub fn new(ports: usize) -> Self {
        Self { of_ports: vec![Vec::new(); ports], ..Self::default() }
    }

    pub fn link(&self, id: LinkId) -> &Link {
        &self.links[id as usize]
    }

    pub fn links_of(&self, port: PortId) -> impl Iterator<Item = LinkId> {
        self.of_ports[port as usize].iter().map(|&(_, link)| link)
    }

    pub fn find_link(&self, [one, other]: Pair) -> Option<LinkId> {
        let found = self.of_ports[one as usize].iter().find(|&&(peer, _)| peer == other);
        found.map(|&(_, link)| link)
    }

    /// It must be new.
    pub fn add_link(&mut self, [one, other]: Pair) -> LinkId {
        let id = self.links.len() as LinkId;
        let ends = [one.min(other), one.max(other)];
        self.links.push(Link { ends, attempts: 0, tests: 0, failure: None });
        self.of_ports[one as usize].push((other, id));
        self.of_ports[other as usize].push((one, id));
        id
    }

    /// Adds it if it is new.
    pub fn link_between(&mut self, ends: Pair) -> LinkId {
        self.find_link(ends).unwrap_or_else(|| self.add_link(ends))
    }

    pub fn add_test(&mut self, test: Test) {
        self.links[test.link as usize].tests += 1;
        self.tests.push(test);
    }

    pub fn add_causes(&mut self, link: LinkId, causes: Vec<(PortId, Finding)>) {
        let has_room = self.causes.len() < MAX_LINKS_WITH_CAUSES || self.diagnosed.contains(&link);
        if has_room && !causes.is_empty() {
            self.causes.insert(link, causes);
        }
    }

    pub fn add_failure(&mut self, link: LinkId, reason: &str) {
        let reason =
            if self.failures.len() < MAX_FAILURES { reason } else { "one of very many failures" };
        let position =
            self.failures.iter().position(|known| known == reason).unwrap_or_else(|| {
                self.failures.push(reason.into());
                self.failures.len() - 1
            });
        self.links[link as usize].failure.get_or_insert(position as u16);
    }
}

/// The value that this share of the others lie below. Between two, it is the greater.
pub fn quantile(values: &mut [f32], share: f32) -> Option<f32> {
    let last = values.len().checked_sub(1)?;
    let position = (last as f32 * share).ceil() as usize;
    Some(*values.select_nth_unstable_by(position.min(last), f32::total_cmp).1)
}

pub fn median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    let mut values = values.into_iter().peekable();
    let first = values.next()?;
    // Most of a large cluster's links have one test, and need no list.
    if values.peek().is_none() {
        return Some(first);
    }
    quantile(&mut values.chain([first]).collect::<Vec<_>>(), 0.5)
}
