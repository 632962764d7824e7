//! A sample of the trials whose whole table `make bench-verdict` prints.

use super::*;
use crate::mesh::trials::{Scenario, trial};

/// Counts the wrong verdicts in 100 trials at each level of noise, on up to 40 hosts.
fn misses(scenario: Scenario, fewest_hosts: usize, noises: &[Noise]) -> Vec<usize> {
    let at_level = |(&noise, level): (&Noise, u64)| {
        let hosts = (fewest_hosts..=40).cycle().step_by(5).zip(0..100);
        hosts
            .filter(|&(hosts, run)| !trial(scenario, hosts, noise, level << 32 | run).is_exact)
            .count()
    };
    noises.iter().zip(0..).map(at_level).collect()
}

const ALL: [Noise; 3] = [Noise::LOW, Noise::MEDIUM, Noise::HIGH];

#[test]
fn up_to_three_steady_faults_are_named_exactly() {
    assert_eq!(misses(Scenario::SteadyFaults, 4, &ALL), [0; 3]);
    // With this seed, noise hits two of the first three tests within the slow leaf.
    assert!(trial(Scenario::SteadyFaults, 16, Noise::HIGH, 16 << 32 | 2 << 16 | 37).is_exact);
    for hosts in [100, 257, 1024] {
        assert!(trial(Scenario::SteadyFaults, hosts, Noise::LOW, hosts as u64).is_exact, "{hosts}");
    }
}

#[test]
fn a_flap_or_growing_errors_are_named_exactly() {
    assert_eq!(misses(Scenario::FlapOrErrors, 4, &ALL), [0; 3]);
}

#[test]
fn a_port_that_is_a_tenth_slow_is_named() {
    let misses = misses(Scenario::TenPercentSlow, 8, &ALL);
    assert!(misses.iter().all(|&count| count <= 5), "{misses:?}");
}

#[test]
fn a_port_that_is_slow_now_and_then_is_named() {
    let misses = misses(Scenario::SlowNowAndThen, 8, &ALL);
    assert!(misses.iter().all(|&count| count <= 5), "{misses:?}");
}

#[test]
fn noise_is_blamed_on_nobody() {
    let misses = misses(Scenario::Nothing, 4, &ALL);
    assert!(misses.iter().sum::<usize>() <= 1, "{misses:?}");
}

#[test]
fn severe_noise_is_blamed_on_nobody_either() {
    let is_blamed = |&(hosts, seed): &(usize, u64)| {
        let mut tester = Planted::new(Vec::new(), Noise { spread: 0.02, dips: 0.5 }, seed);
        let fabric = made_up::fabric(hosts, 2);
        !run(fabric, Scope::default(), LinkLimits::default(), &mut tester)
            .inference
            .suspects
            .is_empty()
    };
    assert!((4..=40).cycle().step_by(5).zip(0..100).filter(is_blamed).count() <= 1);
}
