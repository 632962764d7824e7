//! Kills or stops one side at a random moment, from before the exchange to after the end.

use crate::support::*;
use std::time::{Duration, Instant};

/// What a dead or stopped peer looks like, from the call to the run.
const CAUSES: [&str; 6] = [
    "nothing listens at",
    "cannot reach",
    "the peer closed the connection during the exchange",
    "the peer said nothing",
    "the peer left",
    "nothing happened for",
];

#[test]
fn the_survivor_never_hangs_panics_or_passes_falsely() {
    let side = |transport, flags: &str| {
        ours(transport).on_device().args("-c -n 60").args(flags).impatient()
    };
    let (server, port) = serve(side("rc", "-e"));
    let started = Instant::now();
    calling(side("rc", "-e"), port).run().passes();
    let whole_run = started.elapsed();
    drop(server);

    let mut outcomes = std::collections::BTreeMap::new();
    for seed in 0..runs(10) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let transport = TRANSPORTS[rng.usize(..4)];
        let endless = rng.bool();
        let flags = format!(
            "{} {}",
            if rng.bool() { "-e" } else { "" },
            if endless { ENDLESS } else { "" }
        );
        let (server, port) = serve(side(transport, &flags));
        let mut sides = vec![server, calling(side(transport, &flags), port).start()];
        std::thread::sleep(whole_run.mul_f64(rng.f64() * 1.2));
        let mut victim = sides.remove(rng.usize(..2));
        victim.signal(if rng.bool() { libc::SIGKILL } else { libc::SIGSTOP });

        let mut survivor = sides.remove(0);
        let unmet = !survivor.ends_within(Duration::from_secs(2))
            && !survivor.peek().line.ends_with("localhost")
            && is_listening(port);
        if unmet {
            // The server's client never sent an address, so the server is right to wait for
            // another.
            calling(side(transport, "-e"), port).run();
        }
        let run = survivor.finish();
        let outcome = if run.status == Some(0) {
            assert!(!endless, "seed {seed}: {run}");
            run.prints(&["60 iters in"]);
            "passed"
        } else {
            let run = run.fails(&[]);
            let is_cause = |line: &str| {
                let mut causes = CAUSES.iter().chain(unmet.then_some(&"the peer finished"));
                causes.any(|cause| line.starts_with(&format!("pingpong: {cause}")))
            };
            assert!(run.stderr.lines().any(is_cause), "seed {seed}: {run}");
            "failed with a cause"
        };
        *outcomes.entry(if unmet { "served the next client" } else { outcome }).or_insert(0) += 1;
    }
    println!("{outcomes:?}");
}
