//! Chooses the flows to probe and trace, before any is tested.
//!
//! Where routers answer, this goes on until every link between switches is likely to be known.
//! Elsewhere a small rail gets more flows than its few pairs of ports would have.

use super::fabric::Fabric;
use super::samples::{LinkId, Samples};
use super::schedule::PortId;

/// A router answers a burst of about this many probes.
pub const TRACED_AT_ONCE: u16 = 8;
/// Without traces, each port gets this many flows, and each rail at least the second number. Of 8
/// equal paths between two hosts, that misses one in fewer than 1 of 5,000 runs.
const FLOWS_OF_A_PORT: u16 = 16;
const FLOWS_OF_A_RAIL: u16 = 128;
const PEERS_OF_A_PORT: u16 = 4;
const MAX_ROUNDS: usize = 24;
/// Exploring ends after this many rounds without news, even if links are missing.
const PATIENCE: usize = 4;

pub struct Explorer<'run> {
    schedule: &'run [Vec<LinkId>],
    /// How many of the schedule's rounds have been looked at, and how many of those were used.
    turns: usize,
    rounds: usize,
    rounds_without_news: usize,
    /// The numbers of switches and of links after the last round.
    known: [usize; 2],
    /// How many flows each port has had.
    flows: Vec<u16>,
}

impl<'run> Explorer<'run> {
    pub fn new(fabric: &Fabric, schedule: &'run [Vec<LinkId>]) -> Self {
        let flows = vec![0; fabric.ports.len()];
        Self { schedule, turns: 0, rounds: 0, rounds_without_news: 0, known: [0; 2], flows }
    }

    /// Returns links with the number of flows for each, or nothing once exploring is over.
    pub fn next_round(&mut self, fabric: &Fabric, samples: &Samples) -> Vec<(LinkId, u16)> {
        let map = &fabric.switches;
        let known = [map.switches.len(), map.links.len()];
        let has_news = std::mem::replace(&mut self.known, known) != known;
        self.rounds_without_news = if has_news { 0 } else { self.rounds_without_news + 1 };
        let has_gaps = self.rounds_without_news < PATIENCE
            && (map.may_lack_links() || map.links.iter().any(|link| link.reverse.is_none()));
        let last_turn = self.turns + self.schedule.len();
        while self.rounds < MAX_ROUNDS && self.turns < last_turn {
            let links = &self.schedule[spread(self.turns, self.schedule.len())];
            self.turns += 1;
            let wanted = |&link: &LinkId| {
                Some((link, self.flows_for(fabric, samples.link(link).ends, has_gaps)?))
            };
            let round: Vec<_> = links.iter().filter_map(wanted).collect();
            for &(link, count) in &round {
                for end in samples.link(link).ends {
                    self.flows[end as usize] += count;
                }
            }
            if !round.is_empty() {
                self.rounds += 1;
                return round;
            }
        }
        Vec::new()
    }

    fn flows_for(&self, fabric: &Fabric, ends: [PortId; 2], has_gaps: bool) -> Option<u16> {
        if !fabric.has_flows(ends) || !fabric.are_usable(ends) {
            return None;
        }
        if let Some(are_apart) = fabric.switches.are_traced_apart(ends) {
            return (are_apart && has_gaps).then_some(TRACED_AT_ONCE);
        }
        let ports = fabric.rails[fabric.port(ends[0]).rail].len() as u16;
        let quota = FLOWS_OF_A_PORT.max(FLOWS_OF_A_RAIL / ports);
        if ends.iter().all(|&end| self.flows[end as usize] >= quota) {
            None
        } else if fabric.is_routed(ends) {
            Some(TRACED_AT_ONCE)
        } else {
            // The schedule itself gives the ports of a large rail enough flows.
            (ports <= FLOWS_OF_A_PORT).then_some(quota.div_ceil(PEERS_OF_A_PORT.min(ports - 1)))
        }
    }
}

/// Visits all of `count` rounds, in an order in which neighbours are far apart.
fn spread(turn: usize, count: usize) -> usize {
    /// No schedule has a multiple of this prime as its number of rounds.
    const STRIDE: usize = 7919;
    turn * STRIDE % count
}
