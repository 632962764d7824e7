//! `--threads`. The extended modes have it too.

use crate::modes::{measure, sides};
use crate::support::*;

#[test]
fn the_qps_share_the_work_as_in_one_thread() {
    let shares = |threads: u32| {
        let options = "-e -s 64 -n 38 -q 5 --warmup 4 --bidirectional --window 4";
        let row = measure(&format!("rc {options} --threads {threads}"));
        assert!(row["threads"] == threads && row["qps"] == 5 && row["iters"] == 76, "{row}");
        let share = |qp: &serde_json::Value| ["iters", "sent", "reverse"].map(|at| qp[at].clone());
        row["per_qp"].as_array().unwrap().iter().map(share).collect::<Vec<_>>()
    };
    assert_eq!(shares(3), shares(1));
}

#[test]
fn an_interval_is_the_sum_of_all_threads() {
    let (server, client) = sides("rc -e --threads 2 -s 64 --rate 100pps -n 80 --warmup 0");
    let rows = both_pass(server, client.args("--interval 500ms"))[1].json();
    let (whole, intervals) = rows.split_last().unwrap();
    let counts: Vec<_> = intervals.iter().map(|row| row["iters"].as_u64().unwrap()).collect();
    assert!(whole["iters"] == 80 && (71..=80).contains(&counts.iter().sum::<u64>()), "{rows:?}");
    assert!(intervals.iter().filter(|row| row["from_s"] == 0.0).count() == 1, "{rows:?}");
}

#[test]
fn every_thread_ends_when_the_peer_dies_or_stops() {
    for mode in ["--op send", "--op write"] {
        for victim in [0, 1] {
            for signal in [libc::SIGKILL, libc::SIGSTOP] {
                let (server, client) =
                    sides(&format!("rc -e --threads 2 -s 64 {mode} --duration 1h --interval 50ms"));
                let mut both = under_way(server.args("--timeout 2"), client.args("--timeout 2"));
                wait_until("it measures", || !both[1].peek().stdout.is_empty());
                both[victim].signal(signal);
                both.swap(0, victim);
                let [_victim, mut survivor] = both;
                // A stopped server's device goes on taking writes, so only Ctrl-C ends those.
                if (mode, victim, signal) == ("--op write", 0, libc::SIGSTOP) {
                    survivor.signal(libc::SIGINT);
                }
                survivor.finish().fails(&["pingpong: "]);
            }
        }
    }
}

#[test]
fn a_side_that_polls_needs_a_core_for_each_thread() {
    let (server, client) = sides("rc --threads 2");
    for run in pair(server, client.args("--cpu auto")) {
        run.fails(&["--threads 2 needs as many cores"]);
    }
}

#[test]
fn what_threads_cannot_share_is_refused() {
    for (words, cause) in [
        ("rc --threads 0", "--threads"),
        ("rc --threads 65", "--threads"),
        ("rc --threads 3 -q 2", "-q must be at least --threads"),
        ("rc --threads 2 --window 1", "--threads needs a --window above 1"),
        ("srq --threads 2", "excludes --threads"),
        ("uc --threads 2 --reliable", "--threads excludes --reliable"),
    ] {
        tool(&format!("{words} localhost")).run().fails(&[cause]);
    }
}
