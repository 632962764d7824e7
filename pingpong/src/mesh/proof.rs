//! What a run has proved, and so its verdict.

use super::infer::marks::Judge;
use super::infer::reference::SIGMAS_PER_DEVIATION;
use super::run::Findings;
use super::samples::{LinkId, median, quantile};
use super::schedule::PortId;
use super::suspect::{Code, Codes};
use super::thresholds::SIGMAS;
use super::topology::Part;
use serde::Serialize;
use std::collections::BTreeMap;

/// The standard error of a median, in those of a mean.
const MEDIAN_ERROR: f32 = 1.253;

/// Each has the exit status of its position.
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

/// A port or a rail that is at least half the margin behind its peers, and is no suspect.
#[derive(Debug)]
pub struct Lag {
    pub part: Part,
    pub behind: f32,
}

pub struct Proof {
    pub verdict: Verdict,
    /// For each link, the codes of the suspects that explain it.
    pub codes: Vec<Codes>,
    /// By [`LinkState`].
    pub counts: [usize; 3],
    /// How many links a run that is not quick would have.
    pub all_links: usize,
    pub verified_bytes: u64,
    /// The least share by which a port would have shown to be behind its peers, for the worst port.
    pub smallest_slowdown: Option<f32>,
    /// With 95% confidence, no port that was tested sends with more errors than this.
    pub bit_error_rate: Option<f64>,
    pub lags: Vec<Lag>,
    /// Their hosts' CPUs have kept their speed from being judged.
    pub cpu_bound: Vec<PortId>,
    /// A hardware port that has no floor, because it does not tell its rate.
    pub unrated: Option<PortId>,
    /// The verdict needs some speed that was not judged.
    pub lacks_speed: bool,
}

/// One port's timed writes on its own rail, as shares of its peers' usual bandwidth.
#[derive(Clone, Default)]
struct Shares {
    /// The most that the link can have had, for the writes from the port and those to it.
    highs: [Vec<f32>; 2],
    /// For each test, how much less than that was measured.
    gaps: Vec<f32>,
    spread: f32,
    peer_group: usize,
}

/// What those come to.
struct Pace {
    port: PortId,
    /// The median, in the port's slower direction.
    high: f32,
    gap: f32,
    /// Noise cannot move the median further than this.
    error: f32,
    peer_group: usize,
}

impl Proof {
    pub fn of(findings: &Findings, judge: &Judge) -> Self {
        let Findings { fabric, samples, inference, limits, .. } = findings;
        let mut codes = vec![Codes::default(); samples.links.len()];
        for suspect in &inference.suspects {
            // Links have always had the code of what their tests showed.
            let code =
                if suspect.code == Code::Miscabled { Code::Unreachable } else { suspect.code };
            for &link in &suspect.links {
                codes[link as usize].add(code);
            }
        }
        let paces = paces(judge, &codes);
        let is_blurred = |pace: &&Pace| pace.gap > limits.margin / 2.0;
        let mut cpu_bound: Vec<_> = paces.iter().filter(is_blurred).map(|pace| pace.port).collect();
        let blurs_hardware = cpu_bound.iter().any(|&port| fabric.is_hardware(port));
        let unjudged = &inference.doubts.unjudged;
        if cpu_bound.is_empty() {
            cpu_bound.extend(unjudged.iter().flat_map(|&link| samples.link(link).ends));
        }
        let lags = lags(judge, &paces);
        let unrated = fabric.port_ids().find(|&port| {
            let needs_floor = limits.min_bandwidth.is_none() && fabric.is_hardware(port);
            needs_floor && fabric.is_usable(port) && fabric.capacity(port).is_none()
        });
        let lacks_speed = !unjudged.is_empty()
            || unrated.is_some()
            || blurs_hardware && limits.min_bandwidth.is_none()
            || lags.iter().any(|lag| lag.behind >= limits.margin);
        let between_rails = samples
            .links
            .iter()
            .filter(|link| fabric.port(link.ends[0]).rail != fabric.port(link.ends[1]).rail);
        let within_rails = fabric.rails.iter().map(|rail| rail.len() * (rail.len() - 1) / 2);
        let histories = || fabric.ports.iter().map(|port| &port.history);
        let mut proof = Self {
            verdict: Verdict::Pass,
            codes,
            counts: [0; 3],
            all_links: within_rails.sum::<usize>() + between_rails.count(),
            verified_bytes: histories().fold(0, |sum, one| sum.saturating_add(one.verified_bytes)),
            smallest_slowdown: smallest_slowdown(judge, &paces),
            bit_error_rate: histories()
                .filter(|history| history.packets > 0)
                .map(|history| bit_error_rate(history.packets_lost, history.watched_bytes))
                .reduce(f64::max)
                .filter(|rate| rate.is_finite()),
            lags,
            cpu_bound,
            unrated,
            lacks_speed,
        };
        for link in 0..samples.links.len() as LinkId {
            proof.counts[proof.state(findings, link) as usize] += 1;
        }
        proof.verdict = proof.decide(findings);
        proof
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

    fn decide(&self, findings: &Findings) -> Verdict {
        let Findings { fabric, samples, inference, cutoff, .. } = findings;
        // That no host has started says more of the launch than of the hosts.
        let never_began = samples.tests.is_empty()
            && (cutoff.is_some() || fabric.hosts.iter().all(|host| host.absent.is_some()));
        let is_whole = cutoff.is_none()
            && !samples.links.is_empty()
            && samples.failures.is_empty()
            && self.count(LinkState::Untested) == 0;
        if !inference.suspects.is_empty() && !never_began {
            Verdict::Fail
        } else if is_whole && !self.lacks_speed && inference.widespread.is_empty() {
            Verdict::Pass
        } else {
            Verdict::Inconclusive
        }
    }
}

/// The rule of three, and beyond it a bound on the Poisson distribution's.
fn bit_error_rate(errors: u64, bytes: u64) -> f64 {
    let errors = errors as f64;
    (errors + 1.65 * errors.sqrt() + 3.0) / (8.0 * bytes as f64)
}

/// Of the links that no suspect explains.
fn paces(judge: &Judge, codes: &[Codes]) -> Vec<Pace> {
    let Judge { fabric, samples, topology, .. } = judge;
    let mut of_ports = vec![Shares::default(); fabric.ports.len()];
    for test in samples.tests.iter().filter(|test| codes[test.link as usize].is_empty()) {
        let ends = samples.link(test.link).ends;
        let reference = judge.reference(test.link);
        let is_within_rail = fabric.port(ends[0]).rail == fabric.port(ends[1]).rail;
        let (true, Some(usual)) = (is_within_rail, reference.mbit_per_s) else { continue };
        let [Some(there), Some(back)] =
            test.samples.each_ref().map(|one| judge.bandwidth(test.link, one))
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
    let pace = |(mut shares, port): (Shares, PortId)| {
        let count = shares.gaps.len() as f32;
        let [sending, receiving] = shares.highs.each_mut().map(|highs| quantile(highs, 0.5));
        let slower = usize::from(receiving < sending);
        let high = sending?.min(receiving?);
        // Dips widen a port's own spread, and the peers' spread leaves them out.
        let deviations = shares.highs[slower].iter().map(|one| (one - high).abs());
        let deviation = median(deviations.filter(|one| one.is_finite())).unwrap_or(0.0);
        let spread = shares.spread.max(SIGMAS_PER_DEVIATION * deviation);
        Some(Pace {
            port,
            high,
            // A port can be judged if a quarter of its tests are exact.
            gap: quantile(&mut shares.gaps, 0.25)?,
            error: SIGMAS * MEDIAN_ERROR * spread / count.sqrt(),
            peer_group: shares.peer_group,
        })
    };
    of_ports.into_iter().zip(0..).filter_map(pace).collect()
}

/// A port is compared with the median port of its rail, and a rail with the best rail like it.
fn lags(judge: &Judge, paces: &[Pace]) -> Vec<Lag> {
    let rail_of = |pace: &Pace| judge.fabric.port(pace.port).rail;
    let mut lags = Vec::new();
    let mut note = |part: Part, high: f32, usual: f32, error: f32| {
        let behind = 1.0 - high / usual;
        if behind >= (judge.limits.margin / 2.0).max(error) {
            lags.push(Lag { part, behind });
        }
    };
    let rails: Vec<_> = paces.chunk_by(|one, other| rail_of(one) == rail_of(other)).collect();
    // The reference rests on what was measured, and an upper bound may be far above that.
    let usual_of =
        |rail: &[Pace]| median(rail.iter().map(|pace| pace.high.min(1.0))).unwrap_or(0.0);
    let mut best = BTreeMap::<_, f32>::new();
    for rail in &rails {
        let most = best.entry(rail[0].peer_group).or_default();
        *most = most.max(usual_of(rail));
    }
    for rail in rails {
        let high = median(rail.iter().map(|pace| pace.high)).unwrap_or(f32::INFINITY);
        // Each sample counts at both its ends, and the best rail's median has an error too.
        let error = 2.0 * rail[0].error / (rail.len() as f32).sqrt();
        note(Part::Rails([rail_of(&rail[0]); 2]), high, best[&rail[0].peer_group], error);
        let usual = usual_of(rail);
        for pace in rail {
            note(Part::Port(pace.port), pace.high, usual, pace.error * 2_f32.sqrt());
        }
    }
    lags
}

/// `None` if some port has no peers, or only lower bounds.
fn smallest_slowdown(judge: &Judge, paces: &[Pace]) -> Option<f32> {
    let mut sizes = BTreeMap::<_, usize>::new();
    for pace in paces {
        *sizes.entry(pace.peer_group).or_default() += 1;
    }
    let of_port =
        |pace: &Pace| (judge.limits.margin / 2.0).max(pace.error * 2_f32.sqrt()) + pace.gap;
    let worst = paces.iter().map(of_port).reduce(f32::max)?;
    (worst < 1.0 && sizes.values().all(|&ports| ports > 2)).then_some(worst)
}

#[test]
fn the_bit_error_rate_is_never_less_than_poissons_bound() {
    for (errors, bound) in [(0, 2.996), (1, 4.744), (10, 16.962), (100, 118.08)] {
        let found = bit_error_rate(errors, 125) * 1e3;
        assert!((bound..bound * 1.25).contains(&found), "{errors}: {found}");
    }
}
