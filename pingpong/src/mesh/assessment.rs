//! The verdict of a run, and the figures that say how much the run has shown.

use super::infer::gpus::GpuVerdict;
use super::infer::marks::Analysis;
use super::infer::reference::SIGMAS_PER_DEVIATION;
use super::run::Findings;
use super::samples::{LinkId, median, quantile};
use super::schedule::PortId;
use super::suspect::{Code, Codes};
use super::thresholds::SIGMAS;
use super::topology::Part;
use serde::Serialize;
use std::collections::BTreeMap;

/// The standard error of a median, as a multiple of the standard error of a mean.
const MEDIAN_ERROR: f32 = 1.253;

/// The result of a run. Each variant's discriminant is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    Inconclusive,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Good,
    Bad,
    Untested,
}

/// A port or a rail that is at least half the margin behind its peers, but is not a suspect.
#[derive(Debug)]
pub struct Lag {
    pub part: Part,
    pub behind: f32,
}

pub struct Assessment {
    pub verdict: Verdict,
    /// For each link, the codes of the suspects that explain it.
    pub codes: Vec<Codes>,
    /// The number of links in each [`LinkState`].
    pub counts: [usize; 3],
    /// The number of links that the run would have without `--quick`.
    pub all_links: usize,
    pub verified_bytes: u64,
    /// The smallest slowdown, as a share, that the run would have detected on every port.
    pub smallest_slowdown: Option<f32>,
    /// An upper bound on the bit error rate of every tested port, at 95% confidence.
    pub bit_error_rate: Option<f64>,
    pub lags: Vec<Lag>,
    /// The ports whose speed could not be judged, because a host's CPU was the bottleneck.
    pub cpu_bound: Vec<PortId>,
    /// A hardware port that has no floor, because it does not report its link rate.
    pub unrated: Option<PortId>,
    /// Whether a pass depends on a speed that could not be judged.
    pub has_unjudged_speed: bool,
}

/// One port's timed writes on its own rail, as shares of its peers' usual bandwidth.
#[derive(Clone, Default)]
struct Shares {
    /// The upper bound of each sample, first for the port's own writes and then for writes to it.
    highs: [Vec<f32>; 2],
    /// For each test, the share by which the measured rate is below its upper bound.
    gaps: Vec<f32>,
    spread: f32,
    peer_group: usize,
}

/// The summary of one port's [`Shares`].
struct PortSpeed {
    port: PortId,
    /// The median upper bound in the port's slower direction, as a share of the usual bandwidth.
    upper_bound: f32,
    /// The share by which a busy CPU may have lowered the measured rate, in the better tests.
    cpu_gap: f32,
    /// The largest error in `upper_bound` that noise can cause.
    noise: f32,
    peer_group: usize,
}

impl Assessment {
    pub fn of(findings: &Findings, analysis: &Analysis) -> Self {
        let Findings { fabric, samples, inference, limits, .. } = findings;
        let codes = link_codes(findings);
        let port_speeds = port_speeds(analysis, &codes);
        let is_cpu_bound = |speed: &&PortSpeed| speed.cpu_gap > limits.margin / 2.0;
        let mut cpu_bound: Vec<_> =
            port_speeds.iter().filter(is_cpu_bound).map(|speed| speed.port).collect();
        let is_hardware_cpu_bound = cpu_bound.iter().any(|&port| fabric.is_hardware(port));
        let unjudged = &inference.doubts.unjudged;
        if cpu_bound.is_empty() {
            cpu_bound.extend(unjudged.iter().flat_map(|&link| samples.link(link).ends));
        }
        let lags = lags(analysis, &port_speeds);
        let unrated = fabric.port_ids().find(|&port| {
            let needs_floor = limits.min_bandwidth.is_none() && fabric.is_hardware(port);
            needs_floor && fabric.is_usable(port) && fabric.capacity(port).is_none()
        });
        let has_unjudged_speed = !unjudged.is_empty()
            || inference.has_unjudged_load
            || inference.gpus.values().any(|&verdict| verdict == GpuVerdict::Unjudged)
            || unrated.is_some()
            || (is_hardware_cpu_bound && limits.min_bandwidth.is_none())
            || lags.iter().any(|lag| lag.behind >= limits.margin);
        let histories = || fabric.ports.iter().map(|port| &port.history);
        let mut assessment = Self {
            verdict: Verdict::Pass,
            codes,
            counts: [0; 3],
            all_links: count_all_links(findings),
            verified_bytes: histories().fold(0, |sum, one| sum.saturating_add(one.verified_bytes)),
            smallest_slowdown: smallest_slowdown(analysis, &port_speeds),
            bit_error_rate: histories()
                .filter(|history| history.packets > 0)
                .map(|history| bit_error_rate(history.packets_lost, history.watched_bytes))
                .reduce(f64::max)
                .filter(|rate| rate.is_finite()),
            lags,
            cpu_bound,
            unrated,
            has_unjudged_speed,
        };
        for link in 0..samples.links.len() as LinkId {
            assessment.counts[assessment.state(findings, link) as usize] += 1;
        }
        assessment.verdict = assessment.decide(findings);
        assessment
    }

    pub fn state(&self, findings: &Findings, link: LinkId) -> LinkState {
        match findings.samples.link(link).tests {
            0 => LinkState::Untested,
            _ if self.codes[link as usize].is_empty() => LinkState::Good,
            _ => LinkState::Bad,
        }
    }

    pub fn count(&self, state: LinkState) -> usize {
        self.counts[state as usize]
    }

    /// Returns whether only a suspect or an unjudged speed can stand in the way of a pass.
    pub fn has_tested_everything(&self, findings: &Findings) -> bool {
        let Findings { samples, inference, cutoff, missing, .. } = findings;
        cutoff.is_none()
            && missing.is_none()
            && !samples.links.is_empty()
            && samples.failures.is_empty()
            && self.count(LinkState::Untested) == 0
            && inference.widespread.is_empty()
            && !inference.has_untested_gpus()
    }

    fn decide(&self, findings: &Findings) -> Verdict {
        let Findings { fabric, samples, inference, cutoff, .. } = findings;
        // If no host has started, the launch is more likely at fault than the hosts.
        let never_began = samples.tests.is_empty()
            && (cutoff.is_some() || fabric.hosts.iter().all(|host| host.absent.is_some()));
        if !inference.suspects.is_empty() && !never_began {
            Verdict::Fail
        } else if self.has_tested_everything(findings) && !self.has_unjudged_speed {
            Verdict::Pass
        } else {
            Verdict::Inconclusive
        }
    }
}

/// Returns an upper bound at 95% confidence. With no errors this is the rule of three, and with
/// errors it is slightly above the Poisson bound.
fn bit_error_rate(errors: u64, bytes: u64) -> f64 {
    let errors = errors as f64;
    (errors + 1.65 * errors.sqrt() + 3.0) / (8.0 * bytes as f64)
}

fn link_codes(findings: &Findings) -> Vec<Codes> {
    let mut codes = vec![Codes::default(); findings.samples.links.len()];
    for suspect in &findings.inference.suspects {
        // A link gets the code of what its own tests showed, and a miscabled port's show silence.
        let code = if suspect.code == Code::Miscabled { Code::Unreachable } else { suspect.code };
        for &link in &suspect.links {
            codes[link as usize].add(code);
        }
    }
    codes
}

/// Counts every pair of ports within a rail, and the links between rails that the run has.
fn count_all_links(findings: &Findings) -> usize {
    let Findings { fabric, samples, .. } = findings;
    let within_rails = fabric.rails.iter().map(|rail| rail.len() * (rail.len() - 1) / 2);
    let between_rails = samples
        .links
        .iter()
        .filter(|link| fabric.port(link.ends[0]).rail != fabric.port(link.ends[1]).rail);
    within_rails.sum::<usize>() + between_rails.count()
}

/// Summarizes the speed of each port, from the links that no suspect explains.
fn port_speeds(analysis: &Analysis, codes: &[Codes]) -> Vec<PortSpeed> {
    let Analysis { fabric, samples, topology, .. } = analysis;
    let mut of_ports = vec![Shares::default(); fabric.ports.len()];
    for test in
        samples.tests.iter().filter(|test| codes[test.link as usize].is_empty() && !test.is_crowded)
    {
        let ends = samples.link(test.link).ends;
        let reference = analysis.reference(test.link);
        let is_within_rail = fabric.port(ends[0]).rail == fabric.port(ends[1]).rail;
        if !is_within_rail {
            continue;
        }
        let Some(usual) = reference.mbit_per_s else { continue };
        let [Some(there), Some(back)] =
            test.samples.each_ref().map(|one| analysis.bandwidth(test.link, one))
        else {
            continue;
        };
        let gap = (1.0 - there.low / there.high).max(1.0 - back.low / back.high);
        for (end, [sent, received]) in ends.into_iter().zip([[there, back], [back, there]]) {
            let shares = &mut of_ports[end as usize];
            shares.highs[0].push(sent.high / usual);
            shares.highs[1].push(received.high / usual);
            shares.gaps.push(gap);
            shares.spread = reference.spread;
            shares.peer_group = topology.peer_group_of(test.link);
        }
    }
    of_ports.into_iter().zip(0..).filter_map(|(shares, port)| shares.summarize(port)).collect()
}

impl Shares {
    /// Returns `None` if the port has no timed writes.
    fn summarize(mut self, port: PortId) -> Option<PortSpeed> {
        let count = self.gaps.len() as f32;
        let [sent, received] = &mut self.highs;
        let sending = quantile(sent, 0.5)?;
        let receiving = quantile(received, 0.5)?;
        let slower = if receiving < sending { received } else { sent };
        let high = sending.min(receiving);
        // Dips widen a port's own spread, but the peers' spread does not include them.
        let deviations = slower.iter().map(|share| (share - high).abs());
        let deviation = median(deviations.filter(|one| one.is_finite())).unwrap_or(0.0);
        let spread = self.spread.max(SIGMAS_PER_DEVIATION * deviation);
        Some(PortSpeed {
            port,
            upper_bound: high,
            // A port can be judged if a quarter of its tests are exact.
            cpu_gap: quantile(&mut self.gaps, 0.25)?,
            noise: SIGMAS * MEDIAN_ERROR * spread / count.sqrt(),
            peer_group: self.peer_group,
        })
    }
}

/// Compares each port with the median port of its rail, and each rail with the best similar rail.
fn lags(analysis: &Analysis, port_speeds: &[PortSpeed]) -> Vec<Lag> {
    let rail_of = |speed: &PortSpeed| analysis.fabric.port(speed.port).rail;
    let mut lags = Vec::new();
    let mut note = |part: Part, high: f32, usual: f32, error: f32| {
        let behind = 1.0 - high / usual;
        if behind >= (analysis.limits.margin / 2.0).max(error) {
            lags.push(Lag { part, behind });
        }
    };
    let rails: Vec<_> = port_speeds.chunk_by(|one, other| rail_of(one) == rail_of(other)).collect();
    // The reference comes from measured rates, and an upper bound may be far above those.
    let usual_of = |rail: &[PortSpeed]| {
        median(rail.iter().map(|speed| speed.upper_bound.min(1.0))).unwrap_or(0.0)
    };
    let mut best = BTreeMap::<_, f32>::new();
    for rail in &rails {
        let most = best.entry(rail[0].peer_group).or_default();
        *most = most.max(usual_of(rail));
    }
    for rail in rails {
        let high = median(rail.iter().map(|speed| speed.upper_bound)).unwrap_or(f32::INFINITY);
        // Each sample counts at both its ends, and the best rail's median has an error too.
        let error = 2.0 * rail[0].noise / (rail.len() as f32).sqrt();
        note(Part::Rails([rail_of(&rail[0]); 2]), high, best[&rail[0].peer_group], error);
        let usual = usual_of(rail);
        for speed in rail {
            note(Part::Port(speed.port), speed.upper_bound, usual, speed.noise * 2_f32.sqrt());
        }
    }
    lags
}

/// Returns `None` if some port has no peers, or has only lower bounds.
fn smallest_slowdown(analysis: &Analysis, port_speeds: &[PortSpeed]) -> Option<f32> {
    let mut sizes = BTreeMap::<_, usize>::new();
    for speed in port_speeds {
        *sizes.entry(speed.peer_group).or_default() += 1;
    }
    let of_port = |speed: &PortSpeed| {
        (analysis.limits.margin / 2.0).max(speed.noise * 2_f32.sqrt()) + speed.cpu_gap
    };
    let worst = port_speeds.iter().map(of_port).reduce(f32::max)?;
    (worst < 1.0 && sizes.values().all(|&ports| ports > 2)).then_some(worst)
}

#[test]
fn the_bit_error_rate_is_never_less_than_poissons_bound() {
    for (errors, bound) in [(0, 2.996), (1, 4.744), (10, 16.962), (100, 118.08)] {
        let found = bit_error_rate(errors, 125) * 1e3;
        assert!((bound..bound * 1.25).contains(&found), "{errors}: {found}");
    }
}
