//! A whole run: test the schedule's rounds, infer, test what is in doubt, and infer again.

mod gpus;
mod loads;
mod paths;
mod tester;

pub use tester::{Cutoff, FlowPair, RunPhase, Tester};

use super::fabric::Fabric;
use super::flows::{self, FlowPicker};
use super::infer::marks::Analysis;
use super::infer::{Inference, infer};
use super::measurement::{LinkMeasurement, LinkOutcome};
use super::packing;
use super::plan::{self, Planner, Retests};
use super::samples::{CableTrace, LinkId, Samples, Test};
use super::schedule::{self, PortPair, Scope};
use super::thresholds::LinkLimits;
use crate::measure::Obstacle;

/// What a saved run lacks of the tests that a run with new limits would have made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MissingTests {
    /// A link has had a bad result, which retests would have confirmed or cleared.
    Retests,
    /// A link's test has stopped at a loss that is now allowed.
    Timings,
    Load,
}

pub struct Findings {
    pub fabric: Fabric,
    pub samples: Samples,
    pub limits: LinkLimits,
    pub scope: Scope,
    pub inference: Inference,
    pub seconds: f32,
    pub cutoff: Option<Cutoff>,
    /// Only a saved run that is judged again can lack tests.
    pub missing: Option<MissingTests>,
}

struct Run<'run, T> {
    fabric: Fabric,
    samples: Samples,
    limits: LinkLimits,
    planner: Planner,
    /// This is `None` if the options have fixed the flow label.
    picker: Option<FlowPicker>,
    rounds: u32,
    tester: &'run mut T,
}

pub fn run<T: Tester>(
    fabric: Fabric,
    scope: Scope,
    limits: LinkLimits,
    tester: &mut T,
) -> Findings {
    run_steps(fabric, scope, limits, tester, |run, rounds| run.test_and_infer(rounds, scope))
}

/// Only traces the flows of a quick run's links, where they cross routers.
pub fn trace<T: Tester>(
    fabric: Fabric,
    scope: Scope,
    limits: LinkLimits,
    tester: &mut T,
) -> Findings {
    run_steps(fabric, Scope { quick: true, ..scope }, limits, tester, |run, rounds| {
        if run.samples.links.iter().any(|link| run.fabric.is_routed(link.ends)) {
            run.explore(rounds)?;
            run.trace_other_links(rounds)?;
        }
        Ok(infer(&Analysis::new(&run.fabric, &run.samples, &run.limits)))
    })
}

fn run_steps<T: Tester>(
    mut fabric: Fabric,
    scope: Scope,
    limits: LinkLimits,
    tester: &mut T,
    steps: impl FnOnce(&mut Run<T>, &[Vec<LinkId>]) -> Result<Inference, Cutoff>,
) -> Findings {
    let mut samples = Samples::new(fabric.ports.len());
    let links =
        |pairs: Vec<PortPair>| pairs.into_iter().map(|ends| samples.add_link(ends)).collect();
    let rounds: Vec<_> = schedule::rounds(&fabric.rails, fabric.compute_rails, scope)
        .into_iter()
        .map(links)
        .collect();
    samples.scheduled_rounds = rounds.len() as u32;
    fabric.map_switches(&samples);
    let picker = scope.flow_seed.map(FlowPicker::new);
    let planner = Planner::default();
    let mut run = Run { fabric, samples, limits, planner, picker, rounds: 0, tester };
    let (inference, cutoff) = match steps(&mut run, &rounds) {
        Ok(inference) => (inference, None),
        Err(cutoff) => {
            (infer(&Analysis::new(&run.fabric, &run.samples, &run.limits)), Some(cutoff))
        }
    };
    let seconds = run.tester.seconds_into_run();
    let Run { fabric, samples, limits, .. } = run;
    Findings { fabric, samples, limits, scope, inference, seconds, cutoff, missing: None }
}

impl<T: Tester> Run<'_, T> {
    fn test_and_infer(
        &mut self,
        schedule: &[Vec<LinkId>],
        scope: Scope,
    ) -> Result<Inference, Cutoff> {
        if !scope.quick {
            self.explore(schedule)?;
        }
        self.test_rounds(schedule, RunPhase::Rounds)?;
        self.cover_switch_links()?;
        let mut inference = self.settle_doubts()?;
        // A quick run looks at the paths only once it has found something wrong.
        let has_bad_tests = inference.suspects.iter().any(|suspect| suspect.symptom.is_some());
        if scope.quick && has_bad_tests && self.explore(schedule)? {
            self.cover_switch_links()?;
            inference = self.settle_doubts()?;
        }
        let inference = self.look_for_causes(inference)?;
        let inference = self.settle_ties(inference)?;
        let inference = self.test_gpus(inference)?;
        self.run_loads(inference, scope)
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
            let Retests { rounds, repeats, mut flows, controls, to_explore } =
                self.planner.next(&analysis, &inference);
            if rounds.is_empty() && repeats.is_empty() && flows.is_empty() && to_explore.is_empty()
            {
                return Ok(inference);
            }
            flows.extend(self.explore_flows(&to_explore)?);
            let mut on_flows = self.flow_rounds(&flows);
            on_flows.extend(repeats.into_iter().map(|repeat| vec![repeat]));
            self.test_flow_rounds(on_flows, &controls, RunPhase::Retests)?;
            let rounds = self.links_of(rounds);
            self.test_rounds(&rounds, RunPhase::Retests)?;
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
        for links in self.links_of(packing::pack(self.fabric.ports.len(), &diagnoses)) {
            let bad_flow =
                |link| (link, inference.doubts.bad_flows.get(&link).copied().unwrap_or(0));
            self.test_on_flows(links.into_iter().map(bad_flow).collect(), true)?;
        }
        self.settle_doubts()
    }

    fn test_rounds(&mut self, rounds: &[Vec<LinkId>], stage: RunPhase) -> Result<(), Cutoff> {
        let total = rounds.len();
        for (done, links) in rounds.iter().enumerate() {
            self.tester.progress(stage, done, total);
            self.test_round(links.clone())?;
        }
        Ok(())
    }

    fn test_round(&mut self, links: Vec<LinkId>) -> Result<(), Cutoff> {
        let flows = links.into_iter().map(|link| (link, self.next_flow(link))).collect();
        self.test_on_flows(flows, false)
    }

    fn test_on_flows(
        &mut self,
        mut flows: Vec<(LinkId, u16)>,
        diagnose: bool,
    ) -> Result<(), Cutoff> {
        flows.retain(|&(link, _)| self.fabric.are_usable(self.samples.link(link).ends));
        let pair =
            |&(link, flow): &(LinkId, u16)| FlowPair { ends: self.samples.link(link).ends, flow };
        let pairs: Vec<_> = flows.iter().map(pair).collect();
        let outcomes = self.tester.test(&mut self.fabric, &pairs, diagnose)?;
        let first_test = self.samples.tests.len();
        for ((link, flow), outcome) in flows.into_iter().zip(outcomes) {
            self.samples.links[link as usize].attempts += 1;
            if diagnose {
                self.samples.diagnosed.insert(link);
            }
            match outcome {
                LinkOutcome::Measured(measurement) => self.record(link, flow, measurement),
                LinkOutcome::Failed(reason) => self.samples.add_failure(link, &reason),
                LinkOutcome::Skipped => {}
            }
        }
        flows::mark_crowded(&self.fabric.switches, &mut self.samples, first_test);
        self.rounds += 1;
        Ok(())
    }

    fn next_flow(&mut self, link: LinkId) -> u16 {
        match &mut self.picker {
            Some(picker) if self.fabric.has_flows(self.samples.link(link).ends) => {
                picker.pick(&self.fabric, &self.samples, link)
            }
            _ => 0,
        }
    }

    fn record(&mut self, link: LinkId, flow: u16, measurement: LinkMeasurement) {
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
        let is_traced = flow != 0 && self.samples.find_flow(link, flow).is_some();
        self.samples.add_test(Test { link, round: self.rounds, flow, is_traced, ..test });
    }

    /// Tests each pair of a port that is cut off and a port of another rail.
    fn trace_cables(&mut self, pairs: &[PortPair]) -> Result<(), Cutoff> {
        for mut round in packing::pack(self.fabric.ports.len(), pairs) {
            round.retain(|&ends| self.fabric.are_usable(ends));
            let pairs: Vec<_> = round.iter().map(|&ends| FlowPair { ends, flow: 0 }).collect();
            let outcomes = self.tester.test(&mut self.fabric, &pairs, false)?;
            for ([port, peer], outcome) in round.into_iter().zip(outcomes) {
                let reached = matches!(outcome, LinkOutcome::Measured(found)
                    if found.test.obstacle != Some(Obstacle::Silence));
                self.samples.traces.push(CableTrace {
                    port,
                    rail: self.fabric.port(peer).rail,
                    reached,
                });
            }
        }
        Ok(())
    }
}
