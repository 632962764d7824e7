//! Seeded trials of the verdict on made-up fabrics. The tests run a sample of the trials, and the
//! benchmark prints the table in docs/mesh-verdict.md.

use super::assessment::{Assessment, Verdict};
use super::infer::marks::Analysis;
use super::made_up::{self, Fault, Noise, Planted};
use super::run::run;
use super::schedule::Scope;
use super::thresholds::LinkLimits;
use super::topology::Part;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug)]
pub enum Scenario {
    SteadyFaults,
    FlapOrErrors,
    TenPercentSlow,
    SlowNowAndThen,
    Nothing,
}

pub struct TrialOutcome {
    /// Whether the verdict names exactly the planted faults with no alternative, or passes if there
    /// are none.
    pub is_exact: bool,
    /// The average number of tests on a link.
    pub tests_per_link: f64,
}

pub fn trial(scenario: Scenario, hosts: usize, noise: Noise, seed: u64) -> TrialOutcome {
    let mut rng = fastrand::Rng::with_seed(seed);
    let rails = if hosts > 64 { 1 } else { rng.usize(1..=3) };
    let port = Part::Port(rng.u32(..(hosts * rails) as u32));
    let round = rng.u32(..hosts as u32 - 1);
    let faults = match scenario {
        Scenario::SteadyFaults => steady_faults(&mut rng, hosts, rails),
        Scenario::FlapOrErrors if rng.bool() => vec![(port, Fault::Flap { round })],
        Scenario::FlapOrErrors => vec![(port, Fault::Errors { round })],
        Scenario::TenPercentSlow => vec![(port, Fault::Slow { often: 1.0, bandwidth: 0.9 })],
        Scenario::SlowNowAndThen => vec![(port, Fault::Slow { often: 0.3, bandwidth: 0.75 })],
        Scenario::Nothing => Vec::new(),
    };
    let expected: BTreeSet<_> =
        faults.iter().map(|(part, fault)| (part.clone(), fault.code())).collect();
    let mut planted = Planted::new(faults, noise, rng.u64(..));
    let findings =
        run(made_up::fabric(hosts, rails), Scope::default(), LinkLimits::default(), &mut planted);
    let suspects = &findings.inference.suspects;
    let named: BTreeSet<_> = suspects.iter().map(|one| (one.part.clone(), one.code)).collect();
    let analysis = Analysis::new(&findings.fabric, &findings.samples, &findings.limits);
    let verdict = if expected.is_empty() { Verdict::Pass } else { Verdict::Fail };
    let is_exact = named == expected
        && suspects.iter().all(|suspect| suspect.alternatives.is_empty())
        && Assessment::of(&findings, &analysis).verdict == verdict;
    TrialOutcome {
        is_exact,
        tests_per_link: planted.tests as f64 / findings.samples.links.len() as f64,
    }
}

/// Plants up to three faults, each on different hosts. Enough healthy hosts remain to locate them.
fn steady_faults(rng: &mut fastrand::Rng, hosts: usize, rails: usize) -> Vec<(Part, Fault)> {
    let mut free: Vec<_> = (0..hosts).collect();
    rng.shuffle(&mut free);
    let mut faults = Vec::new();
    let wanted = rng.usize(1..=3);
    // Three healthy hosts on each rail are enough to clear each other.
    while faults.len() < wanted && free.len() > 3 {
        let rail = rng.usize(..rails);
        let spare = free.len() - 3;
        let port = |host: usize| (rail * hosts + host) as u32;
        let mut take = |count: usize| {
            let mut taken: Vec<_> = free.drain(..count).collect();
            taken.sort();
            taken
        };
        let part = match rng.u8(..4) {
            0 if rails > 1 => Part::Host(take(1)[0]),
            1 if spare >= 2 => {
                let two = take(2);
                Part::Link([port(two[0]), port(two[1])])
            }
            2 if hosts >= 12 && spare >= hosts / 4 => {
                Part::Group { hosts: take(rng.usize(2..=hosts / 6)), rails: vec![rail] }
            }
            _ => Part::Port(port(take(1)[0])),
        };
        faults.push((part, Fault::STEADY[rng.usize(..Fault::STEADY.len())]));
    }
    faults
}
