//! Whether a link is good: by the thresholds, beside its peers, and beside its own past.

use super::fabric::Fabric;
use super::link::{Code, Codes, Figures, Link};
use super::schedule::{Pair, PortId};
use crate::measure::Obstacle;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

/// Half the lanes give half the bandwidth, and a longer way through the switches twice the time.
pub const BANDWIDTH_RATIO: f32 = 0.75;
const LATENCY_RATIO: f32 = 3.0;
/// With fewer links there is no telling what is usual, or how much it varies.
const LINKS_FOR_A_NORM: usize = 3;
const LINKS_FOR_A_SPREAD: usize = 20;
/// In the spread among the better links, which is about a standard deviation.
const SPREADS: f32 = 4.5;
/// The way through a spine may be narrower and longer than that within a leaf, but only by so much.
const SPINE_BANDWIDTH_RATIO: f32 = 1.0 / 3.0;
const SPINE_LATENCY_RATIO: f32 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    pub mbit_per_s: f32,
    pub rtt_ns: f32,
}

#[derive(Clone, Default)]
pub struct Criteria {
    pub min_mbit_per_s: Option<f32>,
    pub max_rtt_ns: Option<f32>,
    pub max_loss: f64,
    /// By the lesser port and then the greater.
    pub baseline: HashMap<Pair, Speed>,
}

/// What the links of one rail, or between two, are like.
#[derive(Clone)]
pub struct Norm {
    pub usual: Speed,
    /// The worst that passes.
    limit: Speed,
    /// The worst that their spread accounts for. That excuses only ports which have reached
    /// the limit on some link, since noise does not strike all of a port's links.
    noisy: Speed,
    proven: Rc<[bool]>,
    /// A link that is as fast as usual.
    pub example: usize,
    /// Most links have no more bandwidth than this one.
    pub middling: usize,
    /// The link with the most bandwidth, if it is a margin ahead of the usual.
    pub champion: Option<usize>,
}

pub type Norms = BTreeMap<[usize; 2], Norm>;
/// The bandwidths that champions have kept up, which then count as usual.
pub type Peaks = BTreeMap<[usize; 2], f32>;

impl Speed {
    pub fn of(figures: &Figures) -> Option<Self> {
        Some(Self { mbit_per_s: figures.bandwidth()?, rtt_ns: figures.rtt_ns? as f32 })
    }

    fn with_margin(self) -> Self {
        Self { mbit_per_s: self.mbit_per_s * BANDWIDTH_RATIO, rtt_ns: self.rtt_ns * LATENCY_RATIO }
    }

    fn worse(self, other: Self) -> Self {
        Self {
            mbit_per_s: self.mbit_per_s.min(other.mbit_per_s),
            rtt_ns: self.rtt_ns.max(other.rtt_ns),
        }
    }

    fn better(self, other: Self) -> Self {
        Self {
            mbit_per_s: self.mbit_per_s.max(other.mbit_per_s),
            rtt_ns: self.rtt_ns.min(other.rtt_ns),
        }
    }

    /// In margins, by whichever figure lags more.
    fn shortfall(self, usual: Self) -> f32 {
        let bandwidth = (self.mbit_per_s / usual.mbit_per_s).log(BANDWIDTH_RATIO);
        bandwidth.max((self.rtt_ns / usual.rtt_ns).log(LATENCY_RATIO))
    }

    fn reaches(self, limit: Self) -> bool {
        self.worse(limit) == limit
    }
}

impl Norm {
    /// Only the better links count, because two bad ports of four spoil all but one.
    fn of(fabric: &Fabric, mut links: Vec<(Speed, u32)>, peak: Option<f32>) -> Option<Self> {
        let count = Some(links.len()).filter(|&count| count >= LINKS_FOR_A_NORM)?;
        let mut ranked = |badness: fn(&Speed) -> f32| {
            [10, 25, 40].map(|percent| {
                let order = |one: &(Speed, _), other: &(Speed, _)| {
                    badness(&one.0).total_cmp(&badness(&other.0))
                };
                links.select_nth_unstable_by((count - 1) * percent / 100, order).1.to_owned()
            })
        };
        let (widest, quickest) = (ranked(|speed| -speed.mbit_per_s), ranked(|speed| speed.rtt_ns));
        let [mut usual, good, fair] = [0, 1, 2]
            .map(|at| Speed { mbit_per_s: widest[at].0.mbit_per_s, rtt_ns: quickest[at].0.rtt_ns });
        usual.mbit_per_s = peak.unwrap_or(usual.mbit_per_s);
        let noisy = Self::allowance([usual, good, fair]);
        let limit = usual.with_margin();
        let mut proven = Vec::new();
        if count >= LINKS_FOR_A_SPREAD {
            proven.resize(fabric.ports.len(), false);
            for (_, index) in links.iter().filter(|(speed, _)| speed.reaches(limit)) {
                let [near, far] = fabric.links[*index as usize].ends;
                (proven[near as usize], proven[far as usize]) = (true, true);
            }
        }
        let shortfall = |link: &&(Speed, _)| link.0.shortfall(usual);
        let example = links.iter().min_by(|one, other| shortfall(one).total_cmp(&shortfall(other)));
        let (example, middling) = (example?.1 as usize, widest[2].1 as usize);
        let champion = links
            .iter()
            .filter(|link| outruns(link.0.mbit_per_s, usual.mbit_per_s))
            .max_by(|one, other| one.0.mbit_per_s.total_cmp(&other.0.mbit_per_s))
            .map(|link| link.1 as usize);
        Some(Self { usual, limit, noisy, proven: proven.into(), example, middling, champion })
    }

    /// The step from leaf to spine looks like a vast spread, so it earns two margins at most.
    fn allowance([usual, good, fair]: [Speed; 3]) -> Speed {
        let beyond_noise = Speed {
            mbit_per_s: good.mbit_per_s * (fair.mbit_per_s / usual.mbit_per_s).powf(SPREADS),
            rtt_ns: good.rtt_ns * (fair.rtt_ns / usual.rtt_ns).powf(SPREADS),
        };
        let through_a_spine = Speed {
            mbit_per_s: usual.mbit_per_s * SPINE_BANDWIDTH_RATIO,
            rtt_ns: usual.rtt_ns * SPINE_LATENCY_RATIO,
        };
        let margin = good.with_margin();
        beyond_noise.worse(margin).better(margin.with_margin()).better(through_a_spine)
    }

    fn limit(&self, ends: Pair) -> Speed {
        let is_proven = |&end: &PortId| self.proven.get(end as usize) == Some(&true);
        if ends.iter().all(is_proven) { self.limit.worse(self.noisy) } else { self.limit }
    }

    /// After its example has been measured again, and was perhaps no longer so fast itself.
    pub fn allow_for(&mut self, example: Speed) {
        self.limit = self.limit.worse(example.with_margin());
    }
}

/// Whether one bandwidth is more than a margin ahead of another.
pub fn outruns(one: f32, other: f32) -> bool {
    other < BANDWIDTH_RATIO * one
}

pub fn norms(fabric: &Fabric, peaks: &Peaks) -> Norms {
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for (link, index) in fabric.links.iter().zip(0..) {
        if let Some(speed) = link.figures().filter(|figures| !figures.narrow).and_then(Speed::of) {
            classes.entry(fabric.rails_of(link)).or_default().push((speed, index));
        }
    }
    classes
        .into_iter()
        .filter_map(|(class, links)| {
            Some((class, Norm::of(fabric, links, peaks.get(&class).copied())?))
        })
        .collect()
}

impl Criteria {
    pub fn earlier(&self, [near, far]: Pair) -> Option<Speed> {
        self.baseline.get(&[near.min(far), near.max(far)]).copied()
    }

    fn limit(&self, ends: Pair, norm: Option<&Norm>) -> impl Iterator<Item = Speed> {
        let given = Speed {
            mbit_per_s: self.min_mbit_per_s.unwrap_or(0.0),
            rtt_ns: self.max_rtt_ns.unwrap_or(f32::MAX),
        };
        let earlier = self.earlier(ends).map(Speed::with_margin);
        [Some(given), earlier, norm.map(|norm| norm.limit(ends))].into_iter().flatten()
    }

    pub fn judge(&self, link: &mut Link, norm: Option<&Norm>) {
        let (mut flaws, mut cleared) = (Codes::default(), Codes::default());
        if let Some(figures) = link.figures() {
            let is = |obstacle| figures.obstacle == Some(obstacle);
            let loses = figures.loss().map(|loss| loss > self.max_loss);
            // The other flaws slow a link too.
            let speed = Speed::of(figures).filter(|_| !figures.narrow && loses != Some(true));
            let slow =
                speed.map(|speed| !self.limit(link.ends, norm).all(|limit| speed.reaches(limit)));
            for (code, has) in [
                (Code::Unreachable, Some(is(Obstacle::Silence))),
                (Code::Corrupt, (!is(Obstacle::Silence)).then_some(is(Obstacle::Corruption))),
                (Code::PathMtu, figures.path_mtu.map(|_| figures.narrow)),
                (Code::Loss, loses),
                (Code::Slow, slow),
            ] {
                match has {
                    Some(true) => flaws.add(code),
                    Some(false) => cleared.add(code),
                    None => {}
                }
            }
        }
        (link.flaws, link.cleared) = (flaws, cleared);
    }
}
