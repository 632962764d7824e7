//! How often the mesh's verdict names exactly what was planted, on made-up fabrics.
//!
//! The arguments are the numbers of hosts to try.

use pingpong_core::mesh::made_up::Noise;
use pingpong_core::mesh::trials::{Scenario, trial};

const NOISES: [Noise; 3] = [Noise::LOW, Noise::MEDIUM, Noise::HIGH];
const SIZES: [usize; 6] = [4, 8, 16, 64, 256, 1024];
/// Each scenario, with its number of trials.
const SCENARIOS: [(Scenario, u64); 5] = [
    (Scenario::SteadyFaults, 100),
    (Scenario::FlapOrErrors, 100),
    (Scenario::TenPercentSlow, 100),
    (Scenario::SlowNowAndThen, 100),
    (Scenario::Nothing, 200),
];

fn main() {
    let mut sizes: Vec<_> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    if sizes.is_empty() {
        sizes = SIZES.into();
    }
    println!("Exact verdicts at low, medium and high noise, and then the tests for each link");
    for hosts in sizes {
        for (scenario, count) in SCENARIOS {
            let mut exact = [0; 3];
            let mut tests = [0.0; 3];
            for (level, noise) in NOISES.into_iter().enumerate() {
                for run in 0..count {
                    let seed = (hosts as u64) << 32 | (level as u64) << 16 | run;
                    let result = trial(scenario, hosts, noise, seed);
                    exact[level] += u64::from(result.is_exact);
                    tests[level] += result.tests_per_link / count as f64;
                }
            }
            let name = format!("{scenario:?}");
            println!("{hosts:5} hosts  {name:15} {exact:3?} of {count}  {tests:.2?}");
        }
    }
}
