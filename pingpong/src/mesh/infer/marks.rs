//! Which tests show a symptom.

use super::reference::Reference;
use crate::measure::Obstacle;
use crate::mesh::fabric::Fabric;
use crate::mesh::samples::{LinkId, Sample, Samples, Test, TestKind};
use crate::mesh::suspect::Symptom;
use crate::mesh::tally::TestTally;
use crate::mesh::thresholds::{FLOOR, LinkLimits, MinBandwidth, RTT_FACTOR, SIGMAS, Speed};
use crate::mesh::topology::Topology;

/// A test has the greater of its two directions' marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    /// The test stopped before this measurement, or there is no limit to compare the result with.
    NotMeasured,
    Good,
    /// The sample was slow, but so were its peers at that time.
    SlowWithPeers,
    /// The sample was slow, but a host's CPU may have been the cause.
    CpuBound,
    Bad,
}

#[derive(Clone, Copy, Default)]
pub struct LinkMarks {
    /// A test that a CPU may have slowed is not bad, and so counts as good here.
    pub tally: TestTally,
    /// Whether some test was good beyond doubt.
    pub is_proven: bool,
    pub slow_with_peers: bool,
    /// The flow of the last bad test.
    pub bad_flow: u16,
}

/// The range in which a link's true bandwidth lies, in Mbit/s.
#[derive(Clone, Copy)]
pub struct RateBounds {
    pub low: f32,
    pub high: f32,
}

/// A run's samples and limits, with the topology and the references that follow from them.
pub struct Analysis<'run> {
    pub fabric: &'run Fabric,
    pub samples: &'run Samples,
    pub limits: &'run LinkLimits,
    pub topology: Topology,
    /// The reference of each peer group.
    pub(super) references: Vec<Reference>,
    /// The capacity of each port, in Mbit/s.
    capacities: Vec<Option<f32>>,
    is_host_bound: Vec<bool>,
    /// Each port's best rate in both directions of one test, if any test was crowded.
    best_rates: Vec<f32>,
}

impl<'run> Analysis<'run> {
    pub fn new(fabric: &'run Fabric, samples: &'run Samples, limits: &'run LinkLimits) -> Self {
        let topology = Topology::new(fabric, samples);
        let references = Reference::of_all(fabric, samples, &topology, limits.margin);
        let capacities = fabric.port_ids().map(|port| fabric.capacity(port)).collect();
        let is_host_bound =
            fabric.port_ids().map(|port| fabric.is_host_bound(port, limits)).collect();
        let is_any_crowded = samples.tests.iter().any(|test| test.is_crowded);
        let best_rates = if is_any_crowded { best_rates(fabric, samples) } else { Vec::new() };
        Self {
            fabric,
            samples,
            limits,
            topology,
            references,
            capacities,
            is_host_bound,
            best_rates,
        }
    }

    pub fn applies(&self, symptom: Symptom) -> bool {
        match symptom {
            Symptom::BelowMinBandwidth => self.limits.min_bandwidth.is_some(),
            Symptom::BelowFloor => self.limits.min_bandwidth.is_none(),
            Symptom::AboveMaxRtt => self.limits.max_rtt_ns.is_some(),
            Symptom::BehindBaseline => !self.limits.baseline.is_empty(),
            _ => true,
        }
    }

    pub fn reference(&self, link: LinkId) -> &Reference {
        &self.references[self.topology.peer_group_of(link)]
    }

    /// Returns the capacity of the link's slower port, in Mbit/s. A software device has no
    /// capacity.
    pub fn capacity(&self, link: LinkId) -> Option<f32> {
        let [near, far] = self.samples.link(link).ends.map(|end| self.capacities[end as usize]);
        Some(near?.min(far?))
    }

    pub fn baseline(&self, link: LinkId) -> Option<Speed> {
        self.limits.baseline.get(&self.samples.link(link).ends).copied()
    }

    pub fn bandwidth(&self, link: LinkId, sample: &Sample) -> Option<RateBounds> {
        let low = sample.mbit_per_s?;
        let ends = self.samples.link(link).ends;
        let is_host_bound = ends.iter().any(|&end| self.is_host_bound[end as usize]);
        let high = if is_host_bound { f32::INFINITY } else { low / (1.0 - sample.cpu_share) };
        Some(RateBounds { low, high: high.min(self.capacity(link).unwrap_or(high)).max(low) })
    }

    /// Returns the lowest bandwidth at which the link is free of the symptom.
    pub fn least_mbit_per_s(&self, symptom: Symptom, link: LinkId) -> Option<f32> {
        let within_margin = 1.0 - self.limits.margin;
        match symptom {
            Symptom::BelowMinBandwidth => match self.limits.min_bandwidth? {
                MinBandwidth::MbitPerS(rate) => Some(rate),
                MinBandwidth::Share(share) => Some(share * self.capacity(link)?),
            },
            Symptom::BelowFloor => Some(FLOOR * self.capacity(link)?),
            Symptom::BehindBaseline => Some(within_margin * self.baseline(link)?.mbit_per_s),
            Symptom::BehindPeers => Some(within_margin * self.reference(link).mbit_per_s?),
            Symptom::Dip => {
                let reference = self.reference(link);
                Some((within_margin - SIGMAS * reference.spread) * reference.mbit_per_s?)
            }
            _ => None,
        }
    }

    /// Returns the longest round trip at which the link is free of the symptom.
    pub fn longest_rtt_ns(&self, symptom: Symptom, link: LinkId) -> Option<f32> {
        match symptom {
            Symptom::AboveMaxRtt => self.limits.max_rtt_ns,
            Symptom::BehindBaseline => Some(RTT_FACTOR * self.baseline(link)?.rtt_ns),
            Symptom::LongRtt => Some(RTT_FACTOR * self.reference(link).rtt_ns?),
            _ => None,
        }
    }

    /// Returns the mark of each direction.
    pub fn mark(&self, symptom: Symptom, test: &Test) -> [Mark; 2] {
        let is_silent = test.obstacle == Some(Obstacle::Silence);
        let is_probe = test.kind == TestKind::Probe;
        let each = |mark: &dyn Fn(&Sample) -> Mark| test.samples.each_ref().map(mark);
        let too_many = |count: u32, of: u64| f64::from(count) > self.limits.max_loss * of as f64;
        // A fault that the probe has not found may be in either direction.
        let is_suspect = if test.is_blocked == [false; 2] { [true; 2] } else { test.is_blocked };
        match symptom {
            Symptom::Silence => is_suspect.map(|is_suspect| bad_if(true, is_silent && is_suspect)),
            Symptom::Corruption => [bad_if(!is_silent && !is_probe, test.obstacle.is_some()); 2],
            Symptom::SmallMtu => is_suspect
                .map(|is_suspect| bad_if(test.path_mtu.is_some(), test.narrow && is_suspect)),
            // A probe has too few packets to tell a share of losses from none.
            Symptom::Loss if is_probe && self.limits.max_loss > 0.0 => [Mark::NotMeasured; 2],
            Symptom::Loss => each(&|sample| {
                let all = u64::from(sample.sent) + u64::from(sample.packets);
                let loses =
                    too_many(sample.lost, sample.sent.into()) || too_many(sample.damaged, all);
                bad_if(all > 0, loses)
            }),
            Symptom::Retransmits => each(&|sample| {
                bad_if(sample.packets > 0, too_many(sample.retransmits, sample.packets.into()))
            }),
            _ => {
                let by_rtt = self.mark_rtt(symptom, test);
                self.mark_bandwidth(symptom, test).map(|mark| mark.max(by_rtt))
            }
        }
    }

    fn mark_bandwidth(&self, symptom: Symptom, test: &Test) -> [Mark; 2] {
        let Some(least) = self.least_mbit_per_s(symptom, test.link) else {
            return [Mark::NotMeasured; 2];
        };
        let ends = self.samples.link(test.link).ends;
        // Only the tests that had the links between switches to themselves can judge those. A
        // crowded one still counts against a port that has never been fast.
        if test.is_crowded && ends.iter().all(|&end| self.best_rates[end as usize] >= least) {
            return [Mark::NotMeasured; 2];
        }
        test.samples.each_ref().map(|sample| match sample.mbit_per_s {
            Some(rate) if rate >= least => Mark::Good,
            _ => match self.bandwidth(test.link, sample) {
                None => Mark::NotMeasured,
                Some(bounds) if bounds.high >= least => Mark::CpuBound,
                Some(bounds) if bounds.high >= least * self.peers_share(symptom, test) => {
                    Mark::SlowWithPeers
                }
                Some(_) => Mark::Bad,
            },
        })
    }

    /// Returns the share of their usual bandwidth that the peers had at the time of the test. It is
    /// 1 for a symptom that does not depend on the peers.
    fn peers_share(&self, symptom: Symptom, test: &Test) -> f32 {
        let reference = self.reference(test.link);
        match (symptom, reference.mbit_per_s) {
            (Symptom::BehindPeers | Symptom::Dip, Some(usual)) => {
                reference.around_round(test.round) / usual
            }
            _ => 1.0,
        }
    }

    fn mark_rtt(&self, symptom: Symptom, test: &Test) -> Mark {
        let rtt_ns = test.rtt_ns.map(|time| time as f32);
        match rtt_ns.zip(self.longest_rtt_ns(symptom, test.link)) {
            None => Mark::NotMeasured,
            Some(_) if test.is_crowded => Mark::NotMeasured,
            Some((time, longest)) if time <= longest => Mark::Good,
            Some((time, longest)) if time * (1.0 - test.rtt_cpu_share) <= longest => Mark::CpuBound,
            Some(_) => Mark::Bad,
        }
    }

    /// Returns the marks of each link, without the tests that `is_excused`.
    pub fn mark_links(
        &self,
        symptom: Symptom,
        is_excused: impl Fn(usize) -> bool,
    ) -> Vec<LinkMarks> {
        let mut all = vec![LinkMarks::default(); self.samples.links.len()];
        for (_, test) in self.samples.tests.iter().enumerate().filter(|&(at, _)| !is_excused(at)) {
            let marks = &mut all[test.link as usize];
            let [there, back] = self.mark(symptom, test);
            match there.max(back) {
                Mark::NotMeasured => {}
                Mark::Good => {
                    marks.tally.good += 1;
                    marks.is_proven = true;
                }
                Mark::SlowWithPeers => marks.slow_with_peers = true,
                Mark::CpuBound => marks.tally.good += 1,
                Mark::Bad => {
                    marks.tally.bad += 1;
                    marks.bad_flow = test.flow;
                }
            }
        }
        all
    }
}

fn best_rates(fabric: &Fabric, samples: &Samples) -> Vec<f32> {
    let mut ports = vec![0.0_f32; fabric.ports.len()];
    for test in &samples.tests {
        let [there, back] = test.samples.map(|sample| sample.mbit_per_s.unwrap_or(0.0));
        for end in samples.link(test.link).ends {
            ports[end as usize] = ports[end as usize].max(there.min(back));
        }
    }
    ports
}

fn bad_if(was_measured: bool, is_bad: bool) -> Mark {
    if !was_measured {
        Mark::NotMeasured
    } else if is_bad {
        Mark::Bad
    } else {
        Mark::Good
    }
}
