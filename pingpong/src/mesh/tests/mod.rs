//! Tests that plant faults, and run the schedule and the retests through to the verdict.

mod blame;
pub mod gpus;
mod seeded;
mod speed;
mod switches;

use super::assessment::Assessment;
use super::fabric::Fabric;
use super::infer::marks::Analysis;
use super::made_up::{self, Fault, HEALTHY_MBIT_PER_S, Noise, Planted};
use super::measurement::LinkOutcome;
use super::run::{Cutoff, Findings, FlowPair, Tester, run};
use super::samples::Test;
use super::schedule::{PortPair, Scope};
use super::suspect::Code;
use super::thresholds::{LinkLimits, WriteOptions};
use super::topology::Part;
use crate::facts::Engine;
use std::collections::{BTreeSet, HashMap};

pub const QUICK: Scope = Scope { quick: true, cross_rail: false, flow_seed: None };

pub fn planted(fabric: Fabric, scope: Scope, faults: Vec<(Part, Fault)>) -> Findings {
    run(fabric, scope, LinkLimits::default(), &mut Planted::new(faults, Noise::LOW, 1))
}

/// The point in the run at which a test is made.
#[derive(Clone, Copy)]
pub struct Turn {
    pub ends: PortPair,
    pub round: usize,
    /// The number of earlier tests of this pair.
    pub met: usize,
}

/// A tester that starts from a healthy link's test, and lets a script change it.
struct Scripted<F> {
    script: F,
    rounds: usize,
    meetings: HashMap<PortPair, usize>,
}

impl<F: Fn(Turn, &mut Test)> Tester for Scripted<F> {
    fn test(
        &mut self,
        _: &mut Fabric,
        pairs: &[FlowPair],
        _: bool,
    ) -> Result<Vec<LinkOutcome>, Cutoff> {
        let mut outcomes = Vec::new();
        for &FlowPair { ends, .. } in pairs {
            let met = self.meetings.entry(ends).or_default();
            let mut test = made_up::healthy(3000, [HEALTHY_MBIT_PER_S; 2]);
            (self.script)(Turn { ends, round: self.rounds, met: *met }, &mut test);
            *met += 1;
            outcomes.push(made_up::measured(test));
        }
        self.rounds += 1;
        Ok(outcomes)
    }

    fn read_counters(&mut self, _: &mut Fabric) -> Result<(), Cutoff> {
        Ok(())
    }

    fn seconds_into_run(&self) -> f32 {
        self.rounds as f32
    }
}

pub fn scripted_with(
    fabric: Fabric,
    limits: LinkLimits,
    script: impl Fn(Turn, &mut Test),
) -> Findings {
    run(fabric, Scope::default(), limits, &mut Scripted { script, rounds: 0, meetings: [].into() })
}

pub fn scripted(hosts: usize, rails: usize, script: impl Fn(Turn, &mut Test)) -> Findings {
    scripted_with(made_up::fabric(hosts, rails), LinkLimits::default(), script)
}

/// Returns a fabric of software devices, whose ports have no floor.
pub fn software(hosts: usize, rails: usize) -> Fabric {
    let mut hosts = made_up::fabric(hosts, rails).hosts;
    for port in hosts.iter_mut().flat_map(|host| &mut host.inventory.ports) {
        port.engine = Engine::Kernel;
    }
    Fabric::new(hosts)
}

/// Sets both directions to that share of a healthy link's bandwidth.
pub fn slow_down(test: &mut Test, share: f32) {
    for sample in &mut test.samples {
        sample.mbit_per_s = Some(share * HEALTHY_MBIT_PER_S);
    }
}

pub fn blamed(findings: &Findings) -> BTreeSet<(Part, Code)> {
    findings.inference.suspects.iter().map(|one| (one.part.clone(), one.code)).collect()
}

pub fn assessment(findings: &Findings) -> Assessment {
    Assessment::of(findings, &Analysis::new(&findings.fabric, &findings.samples, &findings.limits))
}
