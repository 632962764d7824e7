//! The steps of a run that find the links between switches, and test chosen flows over them.

use super::{Cutoff, Run, RunPhase, Tester};
use crate::causes::flows::{FlowRange, HopAnswers, Route};
use crate::mesh::explore::{Explorer, TRACED_AT_ONCE};
use crate::mesh::flows::{self};
use crate::mesh::infer::marks::Analysis;
use crate::mesh::infer::{Inference, infer};
use crate::mesh::measurement::probe_test;
use crate::mesh::packing;
use crate::mesh::samples::{FlowId, LinkId, Test, TracedFlow};
use crate::mesh::schedule::PortPair;
use crate::mesh::tally::TestTally;
use std::collections::{BTreeSet, HashMap};

impl<T: Tester> Run<'_, T> {
    /// Asks a switch from both sides, until that shows which of its two links is at fault.
    pub(super) fn settle_ties(&mut self, mut inference: Inference) -> Result<Inference, Cutoff> {
        /// In these rounds, one pair of ports shows a loss of 5% in 998 runs of 1,000.
        const MAX_ROUNDS: usize = 32;
        /// A queue that delays answers does so in every round.
        const MAX_LOADED_ROUNDS: usize = 16;
        for round in 0..MAX_ROUNDS {
            // Two ties may want the same port, and then take turns.
            let mut busy = BTreeSet::new();
            let mut requests = std::mem::take(&mut inference.doubts.watches);
            requests.retain(|request| request.load.is_none() || round < MAX_LOADED_ROUNDS);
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
    pub(super) fn explore(&mut self, schedule: &[Vec<LinkId>]) -> Result<bool, Cutoff> {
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

    /// Traces the routed links that exploring has passed over. No retest follows a monitor's probe,
    /// so a fault on a flow with no known path would be blamed on its ports.
    pub(super) fn trace_other_links(&mut self, schedule: &[Vec<LinkId>]) -> Result<(), Cutoff> {
        let explored: BTreeSet<_> = self.samples.tests.iter().map(|test| test.link).collect();
        for links in schedule {
            let Some(picker) = &mut self.picker else { break };
            let is_wanted = |link: &&LinkId| {
                let ends = self.samples.link(**link).ends;
                !explored.contains(link)
                    && self.fabric.is_routed(ends)
                    && self.fabric.has_flows(ends)
                    && self.fabric.are_usable(ends)
            };
            let round: Vec<_> = links
                .iter()
                .filter(is_wanted)
                .map(|&link| (link, picker.fresh(TRACED_AT_ONCE)))
                .collect();
            if !round.is_empty() {
                self.explore_round(&round)?;
            }
        }
        Ok(())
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

    pub(super) fn cover_switch_links(&mut self) -> Result<(), Cutoff> {
        let Some(picker) = &mut self.picker else { return Ok(()) };
        picker.update(&self.fabric.switches, &self.samples);
        let flows = picker.covering_flows(&self.fabric.switches, &self.samples);
        self.test_flow_rounds(self.flow_rounds(&flows), &[], RunPhase::Paths)
    }

    pub(super) fn flow_rounds(&self, flows: &[FlowId]) -> Vec<Vec<(LinkId, u16)>> {
        let labelled = |flow: FlowId| {
            let TracedFlow { link, label, .. } = self.samples.flows[flow as usize];
            (link, label)
        };
        let rounds = packing::pack_flows(&self.fabric, &self.samples, flows);
        rounds.into_iter().map(|round| round.into_iter().map(labelled).collect()).collect()
    }

    /// The `controls` are tested after every second round, so that each round has one beside it.
    pub(super) fn test_flow_rounds(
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
                for links in self.links_of(packing::pack(self.fabric.ports.len(), controls)) {
                    self.test_round(links)?;
                }
            }
        }
        Ok(())
    }

    /// Probes and traces one flow of each link, and some flows beside it. Returns those of the given
    /// flows whose routes are now known.
    pub(super) fn explore_flows(
        &mut self,
        wanted: &[(LinkId, u16)],
    ) -> Result<Vec<FlowId>, Cutoff> {
        let labels: HashMap<_, _> = wanted.iter().copied().collect();
        let pairs: Vec<_> = wanted.iter().map(|&(link, _)| self.samples.link(link).ends).collect();
        for links in self.links_of(packing::pack(self.fabric.ports.len(), &pairs)) {
            let flows =
                |link: LinkId| (link, FlowRange::starting_near(labels[&link], TRACED_AT_ONCE));
            self.explore_round(&links.into_iter().map(flows).collect::<Vec<_>>())?;
        }
        Ok(wanted.iter().filter_map(|&(link, label)| self.samples.find_flow(link, label)).collect())
    }
}
