//! Prints how often the mesh names a planted link between switches, on made-up routed fabrics.
//! An argument is the number of trials of each kind.

use pingpong_core::mesh::made_up::Noise;
use pingpong_core::mesh::made_up_routed::Clos;
use pingpong_core::mesh::switch_trials::{FAULTS, trial};
use std::time::Instant;

const FABRICS: [Clos; 5] = [
    Clos { pods: 1, leaves: 2, hosts: 4, spines: 4, cores: 0 },
    Clos { pods: 1, leaves: 4, hosts: 4, spines: 4, cores: 0 },
    Clos { pods: 1, leaves: 8, hosts: 16, spines: 16, cores: 0 },
    Clos { pods: 4, leaves: 8, hosts: 8, spines: 8, cores: 8 },
    Clos { pods: 4, leaves: 16, hosts: 16, spines: 16, cores: 16 },
];

fn main() {
    let trials = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(25);
    println!(
        "| Hosts | Leaves | Tiers | Lossy | Dead | Narrow | Slow | Wrong suspects | Clean runs with a suspect | Rounds, as a multiple of a run without flows | Longest run |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|---|");
    for clos in FABRICS {
        let tiers = if clos.pods > 1 { 3 } else { 2 };
        print!("| {} | {} | {tiers} |", clos.all_hosts(), clos.pods * clos.leaves);
        let mut longest: f64 = 0.0;
        let mut run = |fault, seed| {
            let started = Instant::now();
            let outcome = trial(clos, fault, Noise::MEDIUM, seed);
            longest = longest.max(started.elapsed().as_secs_f64());
            outcome
        };
        let mut wrong = 0;
        for (fault, kind) in FAULTS.into_iter().zip(1..) {
            let outcomes: Vec<_> =
                (0..trials).map(|seed| run(Some(fault), 1000 * kind + seed)).collect();
            wrong += outcomes.iter().map(|outcome| outcome.wrong_suspects).sum::<usize>();
            print!(" {} of {trials} |", outcomes.iter().filter(|outcome| outcome.is_named).count());
        }
        let clean: Vec<_> = (0..trials).map(|seed| run(None, seed)).collect();
        let alarms = clean.iter().filter(|outcome| outcome.wrong_suspects > 0).count();
        let rounds =
            |side: usize| clean.iter().map(|outcome| f64::from(outcome.rounds[side])).sum::<f64>();
        let stretch = rounds(0) / rounds(1);
        println!(" {wrong} | {alarms} of {trials} | {stretch:.2} | {longest:.1} s |");
    }
}
