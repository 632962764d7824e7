//! What each host and each leaf got under one load.

use super::pass::{LoadPass, LoadPattern};
use crate::causes::counters::{CounterKind, kind, most_of_kind};
use crate::diagnosis::Counters;
use crate::mesh::fabric::Fabric;
use crate::mesh::samples::{Samples, median, quantile};
use crate::mesh::schedule::PortId;
use std::collections::BTreeMap;
use std::ops::AddAssign;

/// What some ports have sent under load, and what they send alone. All are in Mbit/s.
#[derive(Clone, Copy, Default)]
pub struct LoadShare {
    pub loaded: f32,
    /// What they might have sent on idle hosts.
    pub highest: f32,
    pub alone: f32,
}

impl LoadShare {
    pub fn share(self) -> f32 {
        self.loaded / self.alone
    }
}

impl AddAssign for LoadShare {
    fn add_assign(&mut self, other: Self) {
        self.loaded += other.loaded;
        self.highest += other.highest;
        self.alone += other.alone;
    }
}

pub struct LoadFigures {
    pub pattern: LoadPattern,
    /// Each sender's rates, as means over its passes.
    pub ports: BTreeMap<PortId, LoadShare>,
    /// Whether some sender has no share, because its streams failed or it has no rate alone.
    pub has_gaps: bool,
    /// The bystanders' median round trips, under load and when idle.
    pub rtt_ns: [Option<f32>; 2],
    /// The counters of congestion, drops and retransmits that have grown, over all ports.
    pub counters: Counters,
    /// This is `None` if nothing has shown a loss, but some sender cannot count its retransmits.
    pub has_lost_packets: Option<bool>,
}

impl LoadFigures {
    pub fn of_all(fabric: &Fabric, samples: &Samples) -> Vec<Self> {
        if samples.loads.is_empty() {
            return Vec::new();
        }
        let alone = rates_alone(fabric, samples);
        let loads = samples.loads.chunk_by(|one, other| one.pattern == other.pattern);
        loads.map(|passes| Self::of(fabric, samples, passes, &alone)).collect()
    }

    fn of(fabric: &Fabric, samples: &Samples, passes: &[LoadPass], alone: &[Option<f32>]) -> Self {
        let mut counters = Counters::new();
        for (name, &count) in passes.iter().flat_map(|pass| pass.grown.values()).flatten() {
            if matches!(
                kind(name),
                Some(CounterKind::Congestion | CounterKind::Drop | CounterKind::Retransmit)
            ) {
                let total = counters.entry(name.clone()).or_default();
                *total = total.saturating_add(count);
            }
        }
        let ports = shares(passes, alone);
        let can_count = |port| fabric.facts(port).is_some_and(|facts| facts.counts_retransmits);
        let has_lost = most_of_kind(&counters, CounterKind::Retransmit) > 0;
        let senders = || passes.iter().flat_map(LoadPass::senders);
        let is_known = has_lost || senders().all(can_count);

        let bystanders = || {
            passes.iter().flat_map(|pass| &pass.streams).filter(|(stream, _)| stream.is_bystander)
        };
        let links: Vec<_> =
            bystanders().filter_map(|(stream, _)| samples.find_link(stream.ends)).collect();
        let idle = samples.tests.iter().filter(|test| links.contains(&test.link));
        Self {
            pattern: passes[0].pattern,
            has_gaps: senders().any(|port| !ports.contains_key(&port)),
            ports,
            rtt_ns: [
                median(bystanders().filter_map(|(_, figures)| Some(figures.rtt_ns? as f32))),
                median(idle.filter_map(|test| Some(test.rtt_ns? as f32))),
            ],
            counters,
            has_lost_packets: is_known.then_some(has_lost),
        }
    }

    /// Adds up the ports that have the same `key`, such as their host. A port may have none.
    pub fn by<K: Ord>(&self, key: impl Fn(PortId) -> Option<K>) -> BTreeMap<K, LoadShare> {
        let mut sums = BTreeMap::<_, LoadShare>::new();
        for (&port, &share) in &self.ports {
            if let Some(key) = key(port) {
                *sums.entry(key).or_default() += share;
            }
        }
        sums
    }

    pub fn mbit_per_s(&self) -> Option<f32> {
        self.ports.values().map(|port| port.loaded).reduce(|sum, rate| sum + rate)
    }

    /// Returns Jain's index of the ports' shares: 1 if they are equal, and 1/n if one of n gets all.
    pub fn fairness(&self) -> Option<f32> {
        let shares = || self.ports.values().map(|port| port.share());
        let squares: f32 = shares().map(|share| share * share).sum();
        (self.ports.len() > 1)
            .then(|| shares().sum::<f32>().powi(2) / (self.ports.len() as f32 * squares))
    }

    pub fn is_cpu_bound(&self, margin: f32) -> bool {
        self.ports.values().any(|port| port.loaded < (1.0 - margin) * port.highest.min(port.alone))
    }
}

fn shares(passes: &[LoadPass], alone: &[Option<f32>]) -> BTreeMap<PortId, LoadShare> {
    let mut sums = BTreeMap::<_, (LoadShare, f32)>::new();
    for pass in passes {
        let mut own = BTreeMap::<_, LoadShare>::new();
        for (stream, figures) in pass.writers() {
            let loaded = figures.mbit_per_s.unwrap_or(0.0);
            let highest = figures.highest_mbit_per_s().unwrap_or(0.0);
            *own.entry(stream.ends[0]).or_default() += LoadShare { loaded, highest, alone: 0.0 };
        }
        for (stream, figures) in &pass.streams {
            // The rest of such a port's streams do not show what it can send.
            if !stream.is_bystander && figures.mbit_per_s.is_none() {
                own.remove(&stream.ends[0]);
            }
        }
        for (port, share) in own {
            let (sum, count) = sums.entry(port).or_default();
            *sum += share;
            *count += 1.0;
        }
    }
    let mean = |(port, (sum, count)): (PortId, (LoadShare, f32))| {
        let alone = alone[port as usize]?;
        Some((port, LoadShare { loaded: sum.loaded / count, highest: sum.highest / count, alone }))
    };
    sums.into_iter().filter_map(mean).collect()
}

/// Returns what each port sends alone. Tests may also share links unseen, so that is the upper
/// quartile of its tests.
fn rates_alone(fabric: &Fabric, samples: &Samples) -> Vec<Option<f32>> {
    let mut rates = vec![Vec::new(); fabric.ports.len()];
    for test in samples.tests.iter().filter(|test| !test.is_crowded) {
        for (end, sample) in samples.link(test.link).ends.into_iter().zip(test.samples) {
            rates[end as usize].extend(sample.mbit_per_s);
        }
    }
    rates.iter_mut().map(|rates| quantile(rates, 0.75)).collect()
}
