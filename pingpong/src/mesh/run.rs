//! A whole run: test the schedule's rounds, infer, test what is in doubt, and infer again.

use super::fabric::Fabric;
use super::infer::marks::Analysis;
use super::infer::{Inference, infer};
use super::measurement::{LinkMeasurement, LinkOutcome};
use super::plan::{self, Planner};
use super::samples::{LinkId, Samples, Test, Trace};
use super::schedule::{self, PortPair, Scope};
use super::thresholds::LinkLimits;
use crate::measure::Obstacle;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum RunPhase {
    Rounds,
    Retests,
}

/// Why a run has ended early.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cutoff {
    Interrupted,
    /// This host's rank timed out waiting for the head. The head's longest stall was `stalled`.
    HeadTimedOut {
        host: usize,
        stalled: Duration,
    },
    /// Two processes have authenticated as this host's rank, so neither can be trusted.
    JoinedTwice {
        host: usize,
    },
}

/// The source of test results. Its methods also record in the fabric what has happened to hosts and
/// ports.
pub trait Tester {
    /// Tests all the pairs at once. With `diagnose`, the ends of a silent link look for the cause.
    fn test(
        &mut self,
        fabric: &mut Fabric,
        pairs: &[PortPair],
        diagnose: bool,
    ) -> Result<Vec<LinkOutcome>, Cutoff>;
    /// Reads the counters of every port, including the ports that were in no test.
    fn read_counters(&mut self, fabric: &mut Fabric) -> Result<(), Cutoff>;
    fn seconds_into_run(&self) -> f32;
    fn progress(&mut self, _stage: RunPhase, _done: usize, _total: usize) {}
}

pub struct Findings {
    pub fabric: Fabric,
    pub samples: Samples,
    pub limits: LinkLimits,
    pub scope: Scope,
    pub inference: Inference,
    pub seconds: f32,
    pub cutoff: Option<Cutoff>,
}

struct Run<'run, T> {
    fabric: Fabric,
    samples: Samples,
    limits: LinkLimits,
    planner: Planner,
    rounds: u32,
    tester: &'run mut T,
}

pub fn run(fabric: Fabric, scope: Scope, limits: LinkLimits, tester: &mut impl Tester) -> Findings {
    let mut samples = Samples::new(fabric.ports.len());
    let links =
        |pairs: Vec<PortPair>| pairs.into_iter().map(|ends| samples.add_link(ends)).collect();
    let rounds: Vec<_> = schedule::rounds(&fabric.rails, fabric.compute_rails, scope)
        .into_iter()
        .map(links)
        .collect();
    samples.scheduled_rounds = rounds.len() as u32;
    let mut run = Run { fabric, samples, limits, planner: Planner::default(), rounds: 0, tester };
    let (inference, cutoff) = match run.test_and_infer(rounds) {
        Ok(inference) => (inference, None),
        Err(cutoff) => {
            (infer(&Analysis::new(&run.fabric, &run.samples, &run.limits)), Some(cutoff))
        }
    };
    let seconds = run.tester.seconds_into_run();
    let Run { fabric, samples, limits, .. } = run;
    Findings { fabric, samples, limits, scope, inference, seconds, cutoff }
}

impl<T: Tester> Run<'_, T> {
    fn test_and_infer(&mut self, schedule: Vec<Vec<LinkId>>) -> Result<Inference, Cutoff> {
        self.test_rounds(schedule, RunPhase::Rounds)?;
        let inference = self.settle_doubts()?;
        self.look_for_causes(inference)
    }

    fn links_of(&mut self, rounds: Vec<Vec<PortPair>>) -> Vec<Vec<LinkId>> {
        let links = |pairs: Vec<PortPair>| {
            pairs.into_iter().map(|ends| self.samples.link_between(ends)).collect()
        };
        rounds.into_iter().map(links).collect()
    }

    fn settle_doubts(&mut self) -> Result<Inference, Cutoff> {
        loop {
            self.tester.read_counters(&mut self.fabric)?;
            let analysis = Analysis::new(&self.fabric, &self.samples, &self.limits);
            let inference = infer(&analysis);
            let rounds = self.planner.next_rounds(&analysis, &inference);
            if rounds.is_empty() {
                return Ok(inference);
            }
            let rounds = self.links_of(rounds);
            self.test_rounds(rounds, RunPhase::Retests)?;
        }
    }

    /// Traces the cables of unreachable suspects, and has their ranks look for the cause.
    fn look_for_causes(&mut self, inference: Inference) -> Result<Inference, Cutoff> {
        let traces = plan::traces(&self.fabric, &inference.suspects);
        let diagnoses = plan::diagnoses(&self.fabric, &self.samples, &inference.suspects);
        if traces.is_empty() && diagnoses.is_empty() {
            return Ok(inference);
        }
        self.trace_cables(&traces)?;
        for links in self.links_of(plan::pack(self.fabric.ports.len(), &diagnoses)) {
            self.test_round(links, true)?;
        }
        self.settle_doubts()
    }

    fn test_rounds(&mut self, rounds: Vec<Vec<LinkId>>, stage: RunPhase) -> Result<(), Cutoff> {
        let total = rounds.len();
        for (done, links) in rounds.into_iter().enumerate() {
            self.tester.progress(stage, done, total);
            self.test_round(links, false)?;
        }
        Ok(())
    }

    fn test_round(&mut self, mut links: Vec<LinkId>, diagnose: bool) -> Result<(), Cutoff> {
        links.retain(|&link| self.fabric.are_usable(self.samples.link(link).ends));
        let pairs: Vec<_> = links.iter().map(|&link| self.samples.link(link).ends).collect();
        let outcomes = self.tester.test(&mut self.fabric, &pairs, diagnose)?;
        for (link, outcome) in links.into_iter().zip(outcomes) {
            self.samples.links[link as usize].attempts += 1;
            if diagnose {
                self.samples.diagnosed.insert(link);
            }
            match outcome {
                LinkOutcome::Measured(measurement) => self.record(link, measurement),
                LinkOutcome::Failed(reason) => self.samples.add_failure(link, &reason),
                LinkOutcome::Skipped => {}
            }
        }
        self.rounds += 1;
        Ok(())
    }

    fn record(&mut self, link: LinkId, measurement: LinkMeasurement) {
        let LinkMeasurement { test, traffic, causes } = measurement;
        let ends = self.samples.link(link).ends;
        let packets = test.samples.iter().map(|one| u64::from(one.sent) + u64::from(one.packets));
        let packets: u64 = packets.sum();
        for ((end, sample), traffic) in ends.into_iter().zip(test.samples).zip(traffic) {
            // RC hides a damaged packet by retransmitting it, unless the port counts retransmits.
            let is_counted = self.fabric.facts(end).is_some_and(|facts| facts.counts_retransmits);
            let watched = traffic.datagram_bytes + if is_counted { traffic.rc_bytes } else { 0 };
            let history = &mut self.fabric.ports[end as usize].history;
            history.packets += packets;
            history.packets_lost += u64::from(sample.lost) + u64::from(sample.retransmits);
            history.watched_bytes = history.watched_bytes.saturating_add(watched);
            history.verified_bytes = history.verified_bytes.saturating_add(traffic.verified_bytes);
        }
        let of_end = |(end, causes): (_, Vec<_>)| causes.into_iter().map(move |cause| (end, cause));
        self.samples.add_causes(link, ends.into_iter().zip(causes).flat_map(of_end).collect());
        self.samples.add_test(Test { link, round: self.rounds, ..test });
    }

    /// Tests each pair of a port that is cut off and a port of another rail.
    fn trace_cables(&mut self, pairs: &[PortPair]) -> Result<(), Cutoff> {
        for mut round in plan::pack(self.fabric.ports.len(), pairs) {
            round.retain(|&ends| self.fabric.are_usable(ends));
            let outcomes = self.tester.test(&mut self.fabric, &round, false)?;
            for ([port, peer], outcome) in round.into_iter().zip(outcomes) {
                let reached = matches!(outcome, LinkOutcome::Measured(found)
                    if found.test.obstacle != Some(Obstacle::Silence));
                self.samples.traces.push(Trace {
                    port,
                    rail: self.fabric.port(peer).rail,
                    reached,
                });
            }
        }
        Ok(())
    }
}
