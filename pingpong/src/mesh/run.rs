//! A whole run: test the schedule's rounds, infer, test what is in doubt, and infer again.

use super::explore::{Explorer, TRACED_AT_ONCE};
use super::fabric::Fabric;
use super::flows::{self, FlowPicker};
use super::infer::doubts::WatchRequest;
use super::infer::marks::Analysis;
use super::infer::{Inference, infer};
use super::load::pass::{LoadOutcome, LoadPass, LoadPattern, LoadStream, StreamFigures};
use super::load::patterns;
use super::measurement::{LinkMeasurement, LinkOutcome, probe_test};
use super::plan::{self, Planner, Retests};
use super::samples::{CableTrace, FlowId, LinkId, Samples, Test, TracedFlow};
use super::schedule::{self, PortPair, Scope};
use super::tally::TestTally;
use super::thresholds::LinkLimits;
use crate::causes::flows::{FlowRange, HopAnswers, Route};
use crate::measure::Obstacle;
use crate::probe::FlowResults;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum RunPhase {
    Paths,
    Rounds,
    Retests,
    Ties,
    Loads,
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

/// Two ports to test, on the flow with that label. A label of 0 leaves the choice to the options.
#[derive(Clone, Copy)]
pub struct FlowPair {
    pub ends: PortPair,
    pub flow: u16,
}

/// The source of test results. Its methods also record in the fabric what has happened to hosts and
/// ports.
pub trait Tester {
    /// Tests all the pairs at once. With `diagnose`, the ends of a silent link look for the cause.
    fn test(
        &mut self,
        fabric: &mut Fabric,
        pairs: &[FlowPair],
        diagnose: bool,
    ) -> Result<Vec<LinkOutcome>, Cutoff>;
    /// Probes and traces those flows of each pair. A pair that could not be probed has no results,
    /// and by default none can.
    fn explore(
        &mut self,
        _fabric: &mut Fabric,
        _pairs: &[(PortPair, FlowRange)],
    ) -> Result<Vec<FlowResults>, Cutoff> {
        Ok(Vec::new())
    }
    /// Returns how the router has answered each end of each request. The default asks none.
    fn watch(
        &mut self,
        _fabric: &mut Fabric,
        _requests: &[WatchRequest],
    ) -> Result<Vec<[HopAnswers; 2]>, Cutoff> {
        Ok(Vec::new())
    }
    /// Starts all the streams together. The default runs none.
    fn load(
        &mut self,
        _fabric: &mut Fabric,
        _streams: &[LoadStream],
    ) -> Result<LoadOutcome, Cutoff> {
        Ok(LoadOutcome::default())
    }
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
    /// This is `None` if the options have fixed the flow label.
    picker: Option<FlowPicker>,
    rounds: u32,
    tester: &'run mut T,
}

pub fn run(
    mut fabric: Fabric,
    scope: Scope,
    limits: LinkLimits,
    tester: &mut impl Tester,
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
    let (inference, cutoff) = match run.test_and_infer(&rounds, scope) {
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
        self.run_loads(inference, scope)
    }

    fn run_loads(&mut self, inference: Inference, scope: Scope) -> Result<Inference, Cutoff> {
        let mut patterns = self.limits.loads.clone();
        let leaves = self.fabric.switches.switches.iter().filter(|switch| !switch.ports.is_empty());
        let has_spines = leaves.count() > self.fabric.rails.len();
        if has_spines && !scope.quick && inference.suspects.is_empty() && patterns.is_empty() {
            patterns.insert(LoadPattern::Bisection);
        }
        if patterns.is_empty() {
            return Ok(inference);
        }
        let is_suspect = plan::suspect_ports(&self.fabric, &inference.suspects);
        for pattern in patterns {
            let passes = patterns::passes(&self.fabric, pattern, &is_suspect);
            let total = passes.len();
            for (done, streams) in passes.into_iter().enumerate() {
                self.tester.progress(RunPhase::Loads, done, total);
                self.run_load(pattern, streams)?;
            }
        }
        self.tester.read_counters(&mut self.fabric)?;
        Ok(infer(&Analysis::new(&self.fabric, &self.samples, &self.limits)))
    }

    fn run_load(
        &mut self,
        pattern: LoadPattern,
        mut streams: Vec<LoadStream>,
    ) -> Result<(), Cutoff> {
        if let Some(picker) = &mut self.picker {
            let untraced = picker.untraced_links(&self.fabric, &self.samples, &streams);
            self.explore_flows(&untraced)?;
        }
        if let Some(picker) = &mut self.picker {
            picker.spread(&self.fabric, &self.samples, &mut streams);
        }
        let LoadOutcome { streams: results, grown } =
            self.tester.load(&mut self.fabric, &streams)?;
        let mut pass = LoadPass { pattern, streams: Vec::new(), grown };
        for (stream, result) in streams.into_iter().zip(results) {
            let mut figures = result.unwrap_or_else(|reason| {
                let link = self.samples.link_between(stream.ends);
                self.samples.add_failure(link, &format!("under --load {pattern}, {reason}"));
                StreamFigures::default()
            });
            if stream.ends.iter().any(|&end| self.limits.is_host_bound(&self.fabric, end)) {
                figures.cpu_share = 1.0;
            }
            pass.streams.push((stream, figures));
        }
        if pass.writers().next().is_some() {
            self.samples.loads.push(pass);
        }
        Ok(())
    }

    /// Asks a switch from both sides, until that shows which of its two links is at fault.
    fn settle_ties(&mut self, mut inference: Inference) -> Result<Inference, Cutoff> {
        const MAX_ROUNDS: usize = 16;
        for round in 0..MAX_ROUNDS {
            // Two ties may want the same port, and then take turns.
            let mut busy = BTreeSet::new();
            let mut requests = std::mem::take(&mut inference.doubts.watches);
            requests.retain(|request| request.ends.iter().all(|&end| busy.insert(end)));
            if requests.is_empty() {
                break;
            }
            self.tester.progress(RunPhase::Ties, round, MAX_ROUNDS);
            let answers = self.tester.watch(&mut self.fabric, &requests)?;
            for (request, answers) in requests.iter().zip(answers) {
                for (address, HopAnswers { answered, missing }) in
                    request.addresses.into_iter().zip(answers)
                {
                    let tally = self.samples.hop_answers.entry((address, request.load.is_some()));
                    *tally.or_default() += TestTally { bad: missing.into(), good: answered.into() };
                }
            }
            inference = infer(&Analysis::new(&self.fabric, &self.samples, &self.limits));
        }
        Ok(inference)
    }

    /// Returns whether there was anything to explore.
    fn explore(&mut self, schedule: &[Vec<LinkId>]) -> Result<bool, Cutoff> {
        let mut explorer = Explorer::new(&self.fabric, schedule);
        let mut rounds = 0;
        while let Some(picker) = &mut self.picker {
            let round = explorer.next_round(&self.fabric, &self.samples);
            if round.is_empty() {
                break;
            }
            let round: Vec<_> =
                round.into_iter().map(|(link, count)| (link, picker.fresh(count))).collect();
            self.tester.progress(RunPhase::Paths, rounds, rounds + 1);
            rounds += 1;
            // Where nothing can be probed, the schedule will tell why.
            if !self.explore_round(&round)? {
                break;
            }
        }
        Ok(rounds > 0)
    }

    /// Returns whether any flow was probed.
    fn explore_round(&mut self, round: &[(LinkId, FlowRange)]) -> Result<bool, Cutoff> {
        let pairs: Vec<_> =
            round.iter().map(|&(link, flows)| (self.samples.link(link).ends, flows)).collect();
        let at_s = self.tester.seconds_into_run();
        let results = self.tester.explore(&mut self.fabric, &pairs)?;
        let tests_before = self.samples.tests.len();
        for (&(link, flows), [there, back]) in round.iter().zip(results) {
            for (label, (there, back)) in flows.labels().zip(there.into_iter().zip(back)) {
                let test = probe_test([&there, &back], at_s);
                let routes = [there, back].map(|result| result.route.filter(Route::is_sound));
                let is_traced = routes.iter().any(Option::is_some);
                if is_traced {
                    self.samples.add_flow(TracedFlow { link, label, routes });
                }
                let round = self.rounds;
                self.samples.add_test(Test { link, round, flow: label, is_traced, ..test });
            }
        }
        self.fabric.map_switches(&self.samples);
        flows::mark_crowded(&self.fabric.switches, &mut self.samples, 0);
        if let Some(picker) = &mut self.picker {
            picker.update(&self.fabric.switches, &self.samples);
        }
        Ok(self.samples.tests.len() > tests_before)
    }

    fn cover_switch_links(&mut self) -> Result<(), Cutoff> {
        let Some(picker) = &mut self.picker else { return Ok(()) };
        picker.update(&self.fabric.switches, &self.samples);
        let flows = picker.covering_flows(&self.fabric.switches, &self.samples);
        self.test_flow_rounds(self.flow_rounds(&flows), &[], RunPhase::Paths)
    }

    fn flow_rounds(&self, flows: &[FlowId]) -> Vec<Vec<(LinkId, u16)>> {
        let labelled = |flow: FlowId| {
            let TracedFlow { link, label, .. } = self.samples.flows[flow as usize];
            (link, label)
        };
        let rounds = plan::pack_flows(&self.fabric, &self.samples, flows);
        rounds.into_iter().map(|round| round.into_iter().map(labelled).collect()).collect()
    }

    /// The `controls` are tested after every second round, so that each round has one beside it.
    fn test_flow_rounds(
        &mut self,
        rounds: Vec<Vec<(LinkId, u16)>>,
        controls: &[PortPair],
        stage: RunPhase,
    ) -> Result<(), Cutoff> {
        let total = rounds.len();
        for (done, round) in rounds.into_iter().enumerate() {
            self.tester.progress(stage, done, total);
            self.test_on_flows(round, false)?;
            if done % 2 == 0 {
                for links in self.links_of(plan::pack(self.fabric.ports.len(), controls)) {
                    self.test_round(links)?;
                }
            }
        }
        Ok(())
    }

    /// Probes and traces one flow of each link, and some flows beside it. Returns those of the given
    /// flows whose routes are now known.
    fn explore_flows(&mut self, wanted: &[(LinkId, u16)]) -> Result<Vec<FlowId>, Cutoff> {
        let labels: HashMap<_, _> = wanted.iter().copied().collect();
        let pairs: Vec<_> = wanted.iter().map(|&(link, _)| self.samples.link(link).ends).collect();
        for links in self.links_of(plan::pack(self.fabric.ports.len(), &pairs)) {
            let flows =
                |link: LinkId| (link, FlowRange::starting_near(labels[&link], TRACED_AT_ONCE));
            self.explore_round(&links.into_iter().map(flows).collect::<Vec<_>>())?;
        }
        Ok(wanted.iter().filter_map(|&(link, label)| self.samples.find_flow(link, label)).collect())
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
        for links in self.links_of(plan::pack(self.fabric.ports.len(), &diagnoses)) {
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
        for mut round in plan::pack(self.fabric.ports.len(), pairs) {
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
