//! What a monitor probes, and what it makes of the last few seconds.
//!
//! The `plan` picks a few links for each port. The `window` turns their recent packets into
//! samples, which the same inference judges as those of any run.

mod plan;
mod window;

pub use plan::{MonitoredLink, plan};
pub use window::{LossCount, Window};

use super::fabric::Fabric;
use super::history::History;
use super::infer::infer;
use super::infer::marks::{Analysis, Mark};
use super::outages;
use super::run::Findings;
use super::samples::Test;
use super::suspect::{Code, Suspect};
use super::thresholds::{FLAP_MEMORY_S, LEAST_LOSSES_IN_A_WINDOW};
use std::collections::{BTreeSet, HashMap};

/// Replaces the tests and the suspects of `findings` with those of the window at `now_s`.
pub fn judge(findings: &mut Findings, window: &mut Window, now_s: f64) {
    forget_old_outages(&mut findings.fabric, now_s);
    window.slide(now_s);
    let tests = window.tests(&findings.samples);
    findings.samples.set_tests(tests);
    findings.seconds = now_s as f32;
    let analysis = Analysis::new(&findings.fabric, &findings.samples, &findings.limits);
    let mut inference = infer(&analysis);
    let mut tests_by_link = HashMap::<_, Vec<_>>::new();
    if !inference.suspects.is_empty() {
        for test in &findings.samples.tests {
            tests_by_link.entry(test.link).or_default().push(test);
        }
    }
    // No retest can follow, so a fault must last for more than a moment.
    let has_lasted = |suspect: &Suspect| {
        // A host is inspected only once, so its settings may have been mended long ago. And a rank
        // that has stopped says nothing about the network.
        let Some(symptom) = suspect.symptom else {
            return matches!(suspect.code, Code::Down | Code::Flap);
        };
        let tests = suspect.links.iter().flat_map(|link| &tests_by_link[link]);
        let bad = tests.filter(|test| analysis.mark(symptom, test).contains(&Mark::Bad));
        let slices: BTreeSet<_> = bad.clone().map(|test| test.round).collect();
        let lost = |test: &&Test| match test.obstacle {
            Some(_) => LEAST_LOSSES_IN_A_WINDOW,
            None => test.samples.iter().map(|sample| sample.lost).sum(),
        };
        slices.len() > 1 && bad.map(lost).sum::<u32>() >= LEAST_LOSSES_IN_A_WINDOW
    };
    inference.suspects.retain(has_lasted);
    for suspect in &mut inference.suspects {
        suspect.problems.clear();
    }
    findings.inference = inference;
}

fn forget_old_outages(fabric: &mut Fabric, now_s: f64) {
    // The counters are read only now and then, and count the packets of real jobs too.
    for port in &mut fabric.ports {
        port.history.counters.clear();
        port.history.unreported_s.clear();
    }
    outages::mark_shared(fabric);
    for port in fabric.port_ids() {
        let is_up = fabric.facts(port).is_some_and(|facts| facts.down.is_none());
        let history = &mut fabric.ports[port as usize].history;
        if is_up && history.last_change_s < now_s - FLAP_MEMORY_S {
            *history = History::default();
        }
    }
}
