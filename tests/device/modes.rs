//! Atomics, watched writes, several QPs, both directions and the other measuring modes.

use crate::support::*;
use serde_json::Value;

fn side(words: &str) -> Line {
    tool(words).on_device().arg("--json")
}

/// The server takes only the first word, which is the transport.
pub fn sides(words: &str) -> (Line, Line) {
    (side(words.split(' ').next().unwrap()), side(words))
}

pub fn measure(words: &str) -> Value {
    let (server, client) = sides(words);
    both_pass(server, client)[1].json().pop().unwrap()
}

#[test]
fn each_passes_with_and_without_checking() {
    for mode in extended_modes() {
        for style in ["-c", ""] {
            let row = measure(&format!("{mode} -n 53 {style}"));
            let iters = if mode.contains("--bidirectional") { 106 } else { 53 };
            assert!(row["iters"] == iters && row["lost"] == 0, "{mode}: {row}");
            assert!(
                row["checked"] == (style == "-c") && row["mbit_per_s"].is_f64(),
                "{mode}: {row}"
            );
        }
    }
}

#[test]
fn each_finds_corruption() {
    // The fault is made in `ibv_post_send`, which -N does not call.
    for mode in extended_modes().filter(|mode| !mode.contains("-N")) {
        let (server, client) = sides(&format!("{mode} -n 100 -c"));
        for run in pair(server, client.sabotaged("corrupt")) {
            run.fails(&["corrupt data"]);
        }
    }
}

#[test]
fn a_rate_is_never_exceeded() {
    for mode in [
        "rc -e --op write",
        "rc",
        "ud -e",
        "uc -e --reliable",
        "rc -e -q 25",
        "rc -e -q 25 --threads 4",
    ] {
        for (rate, name, most) in [("200pps", "messages_per_s", 200.0), ("1M", "mbit_per_s", 1.0)] {
            let row = measure(&format!("{mode} -s 500 -n 50 --warmup 0 --window 8 --rate {rate}"));
            // The first message waits for nothing.
            assert!(row[name].as_f64().unwrap() <= most * 50.0 / 49.0, "{row}");
        }
    }
}

#[test]
fn intervals_show_when_the_peer_was_stopped() {
    for mode in ["rc -e", "rc --window 4", "ud -e --max-loss 1"] {
        let (server, client) =
            sides(&format!("{mode} --duration 1h --interval 50ms --timeout 100"));
        let [mut server, mut client] = under_way(server, client);
        let mut hears = |anything: bool| {
            let last = |run: Run| {
                run.stdout.rsplit_terminator('\n').nth(1).map(|line| !line.contains("\"iters\":0,"))
            };
            wait_until("an interval shows it", || last(client.peek()) == Some(anything));
        };
        for (anything, signal) in
            [(true, libc::SIGSTOP), (false, libc::SIGCONT), (true, libc::SIGINT)]
        {
            hears(anything);
            server.signal(signal);
        }
        let mut rows = client.finish().json();
        rows.retain(|row| row["iters"].is_u64());
        let whole = rows.pop().unwrap();
        let mut end = 0.0;
        for row in &rows {
            assert!(
                row["type"] == "interval" && (row["from_s"].as_f64().unwrap() - end).abs() < 1e-6,
                "{row}"
            );
            end += row["seconds"].as_f64().unwrap();
        }
        assert!(
            Some(rows.iter().map(|row| row["iters"].as_u64().unwrap()).sum())
                <= whole["iters"].as_u64()
        );
    }
}

#[test]
fn the_last_interval_may_be_a_short_one() {
    let (server, client) = sides("rc -e --window 2 --rate 100pps -n 30 --warmup 0 --interval 2s");
    let rows = both_pass(server, client)[1].json();
    let (whole, intervals) = rows.split_last().unwrap();
    assert!(!intervals.is_empty() && intervals[0]["iters"].as_u64() <= whole["iters"].as_u64());
}

#[test]
fn each_qp_and_each_direction_has_its_figures() {
    let row = measure("rc -e -s 64 -n 31 -q 3 --warmup 4 --bidirectional --window 4");
    let of_qps = |name| {
        row["per_qp"].as_array().unwrap().iter().map(|qp| qp[name].clone()).collect::<Vec<_>>()
    };
    assert_eq!(of_qps("iters"), [11, 10, 10, 11, 10, 10]);
    assert_eq!(of_qps("sent"), [13, 12, 12, 13, 12, 12]);
    assert_eq!(of_qps("reverse"), [false, false, false, true, true, true]);
    let [total, there, back] = ["mbit_per_s", "forward_mbit_per_s", "reverse_mbit_per_s"]
        .map(|name| row[name].as_f64().unwrap());
    assert!((total / there.min(back) - 2.0).abs() < 1e-9, "{row}");
    let many = measure("rc -e -c -s 64 -n 600 -q 255");
    assert!(many["rtt_ns"]["samples"] == 600 && many["per_qp"][254]["iters"] == 2, "{many}");
}

#[test]
fn a_duration_or_ctrl_c_on_either_side_ends_both_directions() {
    for mode in ["rc -e --op read", "rc -e -q 2", "ud -e --window 4", "rc -e --threads 2"] {
        let row = measure(&format!("{mode} --bidirectional -s 64 --duration 200ms"));
        assert!(
            row["seconds"].as_f64() >= Some(0.2) && row["reverse_mbit_per_s"].is_f64(),
            "{row}"
        );
        for victim in [0, 1] {
            let (server, client) =
                sides(&format!("{mode} --bidirectional -s 64 --duration 1h --interval 50ms"));
            let mut sides = under_way(server, client);
            wait_until("it measures", || !sides[1].peek().stdout.is_empty());
            sides[victim].signal(libc::SIGINT);
            let [served, measured] = sides.map(|side| side.finish().passes().json().pop().unwrap());
            assert!(
                served["mbit_per_s"].is_null() && measured["complete"] == true,
                "{served} {measured}"
            );
            assert_eq!(served["sent"], measured["sent"]);
        }
    }
}
