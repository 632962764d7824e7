//! A health check passes only on what it has measured. No slowness of this machine can make a cable
//! seem better than it is, so these assert only that.

use crate::support::*;

const MBIT_PER_S: std::ops::Range<u64> = 20..60;

/// The client's cable has the faults.
fn check(faults: &str, words: &str) -> [Run; 2] {
    let faults: String =
        faults.split_whitespace().map(|one| format!(" --fault sim0:{one}")).collect();
    let server = tool(words.split(' ').next().unwrap()).on_sim("--link roce --host 1");
    pair(server, tool(words).arg("--json").on_sim(&format!("--link roce --host 2{faults}")))
}

fn every_mode() -> impl Iterator<Item = String> {
    let sending = MODES.map(|(transport, mode)| format!("{transport} {mode}"));
    let one_sided = ONE_SIDED.map(|(transport, op)| format!("{transport} --op {op}"));
    sending.into_iter().chain(one_sided).chain(EXTENDED_MODES.iter().map(|mode| mode.to_string()))
}

#[track_caller]
fn codes(client: &Run) -> Vec<String> {
    let error = client.json().pop().unwrap();
    let diagnoses = error["diagnoses"].as_array().unwrap_or_else(|| panic!("{client}"));
    diagnoses.iter().map(|one| one["code"].as_str().unwrap().into()).collect()
}

#[test]
fn no_mode_passes_a_bandwidth_above_its_cables() {
    let mut rng = fastrand::Rng::with_seed(26);
    for mode in every_mode() {
        let rate = rng.u64(MBIT_PER_S);
        let size = if mode.contains("-s ") || mode.contains("-add") || mode.contains("-swap") {
            ""
        } else {
            "-s 4k"
        };
        let words = format!("{mode} {size} -n 160 --min-bw {}k", rate * 1050);
        let fault = format!("rate={}k", rate * 1000);
        let [server, client] = check(&fault, &words).map(|run| run.fails(&["--min-bw"]));
        assert_eq!(codes(&client), ["bandwidth_below_limit"], "{server}");
    }
}

#[test]
fn no_mode_passes_a_round_trip_below_its_cables() {
    let mut rng = fastrand::Rng::with_seed(27);
    let streams = ["--window", "--bidirectional", "--threads"];
    for mode in every_mode().filter(|mode| !streams.iter().any(|option| mode.contains(option))) {
        let delay_us = rng.u64(300..1500);
        let words = format!("{mode} -n 20 --max-p99 {}us", 2 * delay_us - 10);
        let [_, client] = check(&format!("delay={delay_us}us"), &words).map(|run| run.fails(&[]));
        assert_eq!(codes(&client), ["slower_than_limit"]);
        assert!(client.json()[0]["rtt_ns"]["min"].as_u64() >= Some(1995 * delay_us), "{client}");
    }
}

#[test]
fn a_link_that_is_dead_at_the_start_fails() {
    for mode in ["ud --max-loss 1%", "uc --window 8 --max-loss 1%", "ud -q 2", "ud --reliable"] {
        // On a slow machine the link may be back before the run begins.
        let [_, client] = (1..)
            .map(|seconds| {
                let words = format!("{mode} -e --duration 300ms --max-gap 400ms");
                check(&format!("loss=100% loss=0@{seconds}s"), &words)
            })
            .take(5)
            .find(|[_, client]| client.status != Some(0))
            .unwrap();
        let expected: &[&str] = if mode.contains("--max-loss") {
            &["outage_above_limit", "gap_above_limit"]
        } else {
            &["gap_above_limit"]
        };
        assert_eq!(codes(&client), expected, "{client}");
    }
}

#[test]
fn an_interrupted_check_fails_on_both_sides() {
    let client = tool("rc -e -s 8,16 --duration 1h --max-p99 1h").on_sim("");
    let [server, mut client] = under_way(tool("rc -e").on_sim(""), client);
    client.signal(libc::SIGINT);
    for side in [client, server] {
        side.finish().fails(&["interrupted"]);
    }
}

#[test]
fn a_check_of_one_rail_does_not_pass_on_another() {
    let (_server, port) = serve(tool("serve").on_sim("--link roce --host 1"));
    let client = |options: &str| {
        let words = format!("rc -e -n 20 {options} -p {port} 127.1.0.2");
        tool(&words).on_sim("--link roce --host 2 --devices 2").run()
    };
    client("").passes().says(&["belongs to sim1"]);
    client("--max-p99 1h").fails(&["belongs to sim1", "the path that was asked for"]);
    client("--max-p99 1h -d sim0").passes();
}

#[test]
fn a_server_fails_with_its_client() {
    let [server, client] = check("loss=30%", "ud -e -n 200 --window 8");
    client.fails(&["messages were lost"]);
    server.fails(&["reports: ", "messages were lost"]);
}

#[test]
fn a_class_that_only_one_side_sends_in_is_noted_and_passes_no_check() {
    let run = |options, note| {
        let client = tool("rc -e -n 20").args(options).on_sim("--link roce");
        let [_, client] = pair(ours("rc").args("-e -n 20").on_sim("--link roce"), client);
        client.says(&[note])
    };
    let class = "traffic class 106, but the peer sends in 0";
    run("--tclass 106", class).passes().prints(&["traffic class 106"]);
    run("--tclass 106 --max-p99 1h", class).fails(&[]);
    run("-l 3 --max-p99 1h", "service level 3, but").fails(&[]);
}

#[test]
fn a_slow_or_long_link_loses_nothing() {
    for (cable, words) in [
        ("delay=30ms", "ud -e -n 20"),
        ("delay=150ms", "ud -e -n 1 --warmup 0"),
        ("delay=150ms", "uc -e -n 5 --warmup 0"),
        ("rate=1M", "uc -e -s 64k -n 3 --warmup 1 --max-loss 1%"),
    ] {
        let [_, client] = check(cable, words).map(Run::passes);
        assert_eq!(client.json()[0]["lost"], 0, "{client}");
    }
}

#[test]
fn a_link_that_is_down_often_and_briefly_fails() {
    let outages = (0..30).map(|at| format!("loss=100%@{at}200ms loss=0@{at}500ms "));
    let outages: String = outages.collect();
    for mode in ["ud", "uc --window 16"] {
        let words = format!("{mode} -e -s 64 --duration 3s --max-loss 10%");
        let [_, client] = check(&outages, &words).map(|run| run.fails(&[]));
        assert_eq!(codes(&client), ["outage_above_limit"]);
    }
}
