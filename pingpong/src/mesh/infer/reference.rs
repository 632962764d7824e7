//! The usual bandwidth and round trip of a peer group, taken from the run's own samples.

use crate::mesh::fabric::Fabric;
use crate::mesh::samples::{LinkId, Samples, Test, quantile};
use crate::mesh::thresholds::{STEADY_SHARE, TESTS_TO_CONFIRM};
use crate::mesh::topology::Topology;
use std::collections::BTreeMap;

/// A normal distribution's standard deviation, as a multiple of its median absolute deviation.
pub const SIGMAS_PER_DEVIATION: f32 = 1.483;

/// More samples would take longer to sort, and would not move the mode.
const ENOUGH_SAMPLES: usize = 500_000;

#[derive(Clone, Default)]
pub struct Reference {
    /// The commonest bandwidth near that of the fastest port.
    pub mbit_per_s: Option<f32>,
    /// The standard deviation of the samples, as a share of `mbit_per_s`.
    pub spread: f32,
    /// The lower quartile of the port with the shortest round trips.
    pub rtt_ns: Option<f32>,
    /// A link that is faster than `mbit_per_s` by the margin, but has too few tests to set the
    /// reference.
    pub unconfirmed_link: Option<LinkId>,
    /// For each round, the commonest bandwidth near its best.
    of_rounds: Vec<f32>,
}

/// What one peer group has measured.
#[derive(Clone, Default)]
struct Figures {
    /// The rates of all samples, in the order of their rounds.
    rates: Vec<f32>,
    /// The index in `rates` at which each round starts.
    round_starts: BTreeMap<u32, usize>,
    /// The relative difference between the two directions of each test.
    differences: Vec<f32>,
    /// The highest rate that any test has reached in both directions.
    best_rate: f32,
    best_link: LinkId,
    /// If all rates are only lower bounds, one faster link does not show that the others are slow.
    has_exact_tests: bool,
    fastest_port: Option<f32>,
    shortest_rtt_ns: Option<f32>,
}

/// What one port has measured in one peer group.
#[derive(Clone, Default)]
struct PortFigures {
    peer_group: usize,
    rates: Vec<f32>,
    rtts_ns: Vec<f32>,
}

impl Reference {
    /// Returns the reference of each peer group.
    pub fn of_all(
        fabric: &Fabric,
        samples: &Samples,
        topology: &Topology,
        margin: f32,
    ) -> Vec<Self> {
        let mut all = vec![Figures::default(); topology.peer_groups.len()];
        // A port has one entry for each peer group in which it has links.
        let mut of_ports = vec![Vec::<PortFigures>::new(); fabric.ports.len()];
        let mut is_counted = vec![false; samples.links.len()];
        for test in samples.tests.iter().filter(|test| !test.narrow) {
            let [Some(there), Some(back)] = test.samples.map(|one| one.mbit_per_s) else {
                continue;
            };
            let peers = topology.peer_group_of(test.link);
            all[peers].add(test, [there, back]);
            // Only a link's first test counts for its ports, because retests favour chosen links.
            if std::mem::replace(&mut is_counted[test.link as usize], true) {
                continue;
            }
            for (end, rate) in samples.link(test.link).ends.into_iter().zip([there, back]) {
                let entries = &mut of_ports[end as usize];
                let known = entries.iter().position(|entry| entry.peer_group == peers);
                let at = known.unwrap_or(entries.len());
                if known.is_none() {
                    entries.push(PortFigures { peer_group: peers, ..PortFigures::default() });
                }
                entries[at].rates.push(rate);
                entries[at].rtts_ns.extend(test.rtt_ns.map(|time| time as f32));
            }
        }
        for port in of_ports.into_iter().flatten() {
            all[port.peer_group].add_port(port);
        }
        all.into_iter().map(|figures| figures.reference(samples, margin)).collect()
    }

    /// Returns the rate of the best links in that round and the two adjacent rounds. The planner
    /// puts a healthy link in or next to each round, so this rate only falls when all links are
    /// slow at once.
    pub fn around_round(&self, round: u32) -> f32 {
        let rounds = self.of_rounds.iter().take(round as usize + 2);
        rounds.skip((round as usize).saturating_sub(1)).copied().fold(0.0, f32::max)
    }
}

impl Figures {
    fn add(&mut self, test: &Test, rates: [f32; 2]) {
        if self.round_starts.last_key_value().is_none_or(|(&last, _)| last != test.round) {
            self.round_starts.insert(test.round, self.rates.len());
        }
        self.rates.extend(rates);
        self.differences.push(2.0 * (rates[0] - rates[1]).abs() / (rates[0] + rates[1]));
        self.has_exact_tests |= test.samples.iter().all(|sample| sample.cpu_share < 1.0);
        if rates[0].min(rates[1]) > self.best_rate {
            self.best_rate = rates[0].min(rates[1]);
            self.best_link = test.link;
        }
    }

    fn add_port(&mut self, mut port: PortFigures) {
        if let Some(rate) = quantile(&mut port.rates, 0.75) {
            self.fastest_port = Some(self.fastest_port.map_or(rate, |best| best.max(rate)));
        }
        // With four round trips or fewer, all but the shortest may have had a slow peer.
        let share = if port.rtts_ns.len() > 4 { 0.25 } else { 0.0 };
        if let Some(time) = quantile(&mut port.rtts_ns, share) {
            self.shortest_rtt_ns = Some(self.shortest_rtt_ns.map_or(time, |best| best.min(time)));
        }
    }

    fn reference(mut self, samples: &Samples, margin: f32) -> Reference {
        let Some(fastest_port) = self.fastest_port else { return Reference::default() };
        // A link's two directions differ only by noise, even if different links have different
        // rates.
        let difference = quantile(&mut self.differences, 0.5).unwrap_or(0.0);
        let noise = SIGMAS_PER_DEVIATION * difference / std::f32::consts::SQRT_2;
        let width = (2.0 * noise).clamp(margin / 2.0, margin);
        let mut of_rounds = Vec::new();
        let ends = self.round_starts.values().copied().skip(1).chain([self.rates.len()]);
        for ((&round, &start), end) in self.round_starts.iter().zip(ends) {
            let rates = &mut self.rates[start..end];
            sort(rates);
            of_rounds.resize(round as usize, 0.0);
            of_rounds.push(mode_below(rates[rates.len() - 1], rates, width));
        }
        // The two directions alternate, so an odd step samples both.
        let step = (self.rates.len() / ENOUGH_SAMPLES) | 1;
        self.rates = self.rates.iter().copied().step_by(step).collect();
        sort(&mut self.rates);
        let mut usual = mode_below(fastest_port, &self.rates, width);
        // If nearly every port is slow, only a link between two healthy ports reveals it.
        let mut unconfirmed_link = None;
        if self.has_exact_tests && usual < (1.0 - margin) * self.best_rate {
            match steady_rate(samples, self.best_link) {
                Some(rate) if usual < (1.0 - margin) * rate => {
                    usual = mode_below(rate, &self.rates, width);
                }
                Some(_) => {}
                None => unconfirmed_link = Some(self.best_link),
            }
        }
        // Faults and dips lie below the usual rate, so the spread comes from the samples above it.
        let above = &self.rates[self.rates.partition_point(|&rate| rate < usual)..];
        let deviation = above.get(above.len() / 2).map_or(0.0, |rate| rate / usual - 1.0);
        Reference {
            mbit_per_s: Some(usual),
            spread: SIGMAS_PER_DEVIATION * deviation,
            rtt_ns: self.shortest_rtt_ns,
            unconfirmed_link,
            of_rounds,
        }
    }
}

/// Returns the rate that three in four of the link's tests have reached in both directions, or
/// `None` if the link has too few tests.
fn steady_rate(samples: &Samples, link: LinkId) -> Option<f32> {
    if samples.link(link).tests < TESTS_TO_CONFIRM {
        return None;
    }
    let slower = |test: &Test| {
        let [there, back] = test.samples.map(|sample| sample.mbit_per_s.unwrap_or(0.0));
        there.min(back)
    };
    let mut rates: Vec<_> =
        samples.tests.iter().filter(|test| test.link == link).map(slower).collect();
    quantile(&mut rates, 1.0 - STEADY_SHARE as f32)
}

/// Sorts by bit pattern, which is faster and gives the same order for positive numbers.
fn sort(rates: &mut [f32]) {
    rates.sort_unstable_by_key(|rate| rate.to_bits());
}

/// Walks down from `top` to the nearest mode of the `sorted` rates. Each step goes to the median of
/// the rates within the share `width` of the current level.
fn mode_below(top: f32, sorted: &[f32], width: f32) -> f32 {
    let mut level = top;
    loop {
        let start = sorted.partition_point(|&rate| rate < level * (1.0 - width));
        let end = sorted.partition_point(|&rate| rate <= level * (1.0 + width));
        match sorted[start..end].get((end - start) / 2) {
            Some(&next) if next < level => level = next,
            _ => return level,
        }
    }
}

#[test]
fn the_mode_is_that_of_the_fastest_cluster() {
    let sorted = [50.0, 50.0, 50.0, 50.0, 50.0, 50.0, 98.0, 99.0, 100.0, 101.0, 102.0, 104.0];
    assert_eq!(mode_below(104.0, &sorted, 0.035), 101.0);
    assert_eq!(mode_below(200.0, &sorted, 0.035), 200.0);
}
