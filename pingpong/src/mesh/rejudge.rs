//! Judges the samples of an earlier run, to which no test can be added.

use super::fabric::Fabric;
use super::flows::mark_crowded;
use super::infer::marks::{Analysis, Mark};
use super::infer::{Inference, infer};
use super::load::pass::LoadPattern;
use super::run::{Cutoff, Findings, MissingTests};
use super::samples::{Samples, Test};
use super::schedule::Scope;
use super::suspect::Symptom;
use super::thresholds::LinkLimits;

pub struct RunEvidence {
    pub fabric: Fabric,
    pub samples: Samples,
    pub limits: LinkLimits,
    pub scope: Scope,
    pub seconds: f32,
    pub cutoff: Option<Cutoff>,
}

/// With `has_new_rules`, the run's own retests may not have been the ones that matter now.
pub fn rejudge(evidence: RunEvidence, has_new_rules: bool) -> Findings {
    let RunEvidence { mut fabric, mut samples, limits, scope, seconds, cutoff } = evidence;
    fabric.map_switches(&samples);
    mark_crowded(&fabric.switches, &mut samples, 0);
    let analysis = Analysis::new(&fabric, &samples, &limits);
    let inference = infer(&analysis);
    let missing = if has_new_rules { missing_tests(&analysis, &inference) } else { None };
    Findings { fabric, samples, limits, scope, inference, seconds, cutoff, missing }
}

fn missing_tests(analysis: &Analysis, inference: &Inference) -> Option<MissingTests> {
    let Analysis { samples, limits, .. } = analysis;
    if !inference.suspects.is_empty() {
        return None;
    }
    let is_bad = |test: &Test| {
        let mut symptoms = Symptom::IN_ORDER.into_iter().filter(|&one| analysis.applies(one));
        symptoms.any(|symptom| analysis.mark(symptom, test).contains(&Mark::Bad))
    };
    let mut is_timed = vec![false; samples.links.len()];
    for test in &samples.tests {
        is_timed[test.link as usize] |= test.samples.iter().all(|one| one.mbit_per_s.is_some());
    }
    let doubts = &inference.doubts;
    let is_in_doubt = |test: &&Test| {
        let flow = samples.find_flow(test.link, test.flow);
        doubts.links.contains(&test.link) || flow.is_some_and(|flow| doubts.flows.contains(&flow))
    };
    if samples.links.iter().zip(is_timed).any(|(link, is_timed)| link.tests > 0 && !is_timed) {
        Some(MissingTests::Timings)
    } else if limits.min_share.is_some()
        && samples.loads.iter().all(|pass| pass.pattern == LoadPattern::Incast)
    {
        Some(MissingTests::Load)
    } else {
        samples.tests.iter().filter(is_in_doubt).any(is_bad).then_some(MissingTests::Retests)
    }
}
