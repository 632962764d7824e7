//! The steps of a run that load the fabric.

use super::{Cutoff, Run, RunPhase, Tester};
use crate::mesh::infer::marks::Analysis;
use crate::mesh::infer::{Inference, infer};
use crate::mesh::load::pass::{LoadOutcome, LoadPass, LoadPattern, LoadStream, StreamFigures};
use crate::mesh::load::patterns;
use crate::mesh::plan::{self};
use crate::mesh::schedule::Scope;

impl<T: Tester> Run<'_, T> {
    pub(super) fn run_loads(
        &mut self,
        inference: Inference,
        scope: Scope,
    ) -> Result<Inference, Cutoff> {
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
            let is_host_bound = |end| self.fabric.is_host_bound_under_load(end, &self.limits);
            if stream.ends.into_iter().any(is_host_bound) {
                figures.cpu_share = 1.0;
            }
            pass.streams.push((stream, figures));
        }
        if pass.writers().next().is_some() {
            self.samples.loads.push(pass);
        }
        Ok(())
    }
}
