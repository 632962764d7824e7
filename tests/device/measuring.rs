//! `ibv_pingpong` on a sound link.

use crate::support::*;
use serde_json::{Value, json};

fn side(transport: &str, flags: &str) -> Line {
    tool(transport).on_device().args(flags)
}

fn measure(transport: &str, flags: &str) -> Vec<Value> {
    let [server, client] =
        both_pass(side(transport, "--json"), side(transport, flags).arg("--json"));
    assert_eq!(server.json().len(), client.json().len());
    client.json()
}

#[test]
fn every_mode_passes_with_every_byte_checked() {
    for (transport, mode) in MODES {
        for style in ["-c -e", "-c", "-e"] {
            let row = &measure(transport, &format!("-s 1001 -n 37 {mode} {style}"))[0];
            assert_eq!(
                (&row["iters"], &row["lost"], &row["checked"]),
                (&json!(37), &json!(0), &json!(style.contains("-c"))),
                "{row}"
            );
            assert_eq!(row["rtt_ns"].is_null(), mode.contains("--window"), "{row}");
            assert!(row["mbit_per_s"].is_f64(), "{row}");
        }
    }
}

/// The same fault passes without `-c`, so it is `checked` that tells the two runs apart.
#[test]
fn every_measuring_mode_finds_corruption() {
    let one_sided = ONE_SIDED.into_iter().flat_map(|(transport, op)| {
        ["", "--window 9"].map(|window| (transport, format!("--op {op} {window}")))
    });
    let sends = MODES.map(|(transport, mode)| (transport, mode.to_owned()));
    // The fault is made in `ibv_post_send`, which -N does not call.
    for (transport, mode) in one_sided.chain(sends).filter(|(_, mode)| !mode.contains("-N")) {
        let client = side(transport, "-e -s 1001 -n 20 --json").args(&mode).sabotaged("corrupt");
        for run in pair(side(transport, ""), client.clone().arg("-c")) {
            run.fails(&["corrupt data"]);
        }
        // An empty message has only its segment's header to corrupt, and never arrives.
        if !mode.contains("-s 0") {
            assert_eq!(both_pass(side(transport, ""), client)[1].json()[0]["checked"], false);
        }
    }
}

#[test]
fn a_message_that_rc_does_not_deliver_fails_the_run() {
    for (transport, mode) in [("rc", ""), ("srq", "--window 8")] {
        let server = side(transport, "--timeout 1").sabotaged("swallow");
        let [_, client] = pair(server, side(transport, "-e -n 40 --json").args(mode));
        assert!(client.fails(&["nothing happened"]).json().iter().all(|row| row["lost"].is_null()));
    }
}

#[test]
fn one_sided_operations_pass() {
    for (transport, op) in ONE_SIDED {
        for style in ["-c -e", "-c -e --window 9", "", "-e --window 4"] {
            let flags = format!("--op {op} {style} -s 2001 -n 37");
            assert_eq!(measure(transport, &flags)[0]["iters"], 37);
        }
    }
}

#[test]
fn the_send_queue_drains_for_any_count_and_window() {
    for (count, window) in [(1, 64), (63, 64), (65, 64), (257, 3), (700, 600)] {
        for transport in ["rc", "srq"] {
            assert_eq!(
                measure(
                    transport,
                    &format!("-e -s 8 -r 16 -n {count} --window {window} --warmup 5")
                )[0]["iters"],
                count
            );
        }
    }
}

#[test]
fn a_sweep_opens_its_device_once() {
    let [server, client] =
        ["", "-e -n 5 -s 8..64"].map(|flags| side("rc --json", flags).sabotaged("open-once"));
    assert_eq!(both_pass(server, client).map(|run| run.json().len()), [4, 4]);
}

#[test]
fn json_keeps_schema_1() {
    let rows = measure(
        "rc",
        "-e -n 50 -s 512..2k --tclass 32 --flow-label 5 --hop-limit 9 --pkey-index 0",
    );
    assert_eq!(rows.iter().map(|row| row["size"].clone()).collect::<Vec<_>>(), [512, 1024, 2048]);
    let released: Value = serde_json::from_str(include_str!("schema-1.json")).unwrap();
    assert_keeps_fields(&rows[0], &released);
    let times =
        ["min", "p50", "p99", "p999", "max"].map(|name| rows[0]["rtt_ns"][name].as_u64().unwrap());
    assert!(
        times.is_sorted()
            && times[0] > 0
            && rows[0]["schema"] == 1
            && rows[0]["device"] == *DEVICE.name
    );
    // The samples run from one post to the next, so they add up to the whole time.
    let total = rows[0]["rtt_ns"]["mean"].as_f64().unwrap() * 50.0;
    assert!((total - rows[0]["seconds"].as_f64().unwrap() * 1e9).abs() <= 50.0, "{}", rows[0]);
}

#[test]
fn sizes_come_as_a_list_and_counts_with_a_suffix() {
    let rows = measure("rc", "-e -s 1k,8..16,100,8 -n 1k --window 64");
    let found: Vec<_> = rows.iter().map(|row| json!([row["size"], row["iters"]])).collect();
    assert_eq!(found, [8, 16, 100, 1024].map(|size| json!([size, 1000])));
}

#[test]
fn json_has_the_histogram_and_the_devices_clock() {
    let has_clock = DEVICE.report["flags"]["-t"] == true;
    let row = &measure("rc", if has_clock { "-n 50 -t" } else { "-n 50" })[0];
    let times = &row["rtt_ns"];
    let cycles = &row["completion_cycles"];
    let bars = |name| {
        times["histogram"].as_array().unwrap().iter().map(move |bar| bar[name].as_u64().unwrap())
    };
    assert!(bars("count").sum::<u64>() == 50 && times["samples"] == 50, "{row}");
    assert!(
        bars("up_to").is_sorted() && bars("up_to").next_back() == times["max"].as_u64(),
        "{row}"
    );
    let cycles = ["min", "mean", "max"].map(|name| cycles[name].as_f64());
    assert!(cycles.is_sorted() && cycles[0].is_some() == has_clock, "{row}");
}

#[test]
fn no_rate_exceeds_what_the_round_trips_allow() {
    let row = &measure("srq", "-e -s 8 -q 100 -n 20 --warmup 150")[0];
    let figure = |value: &Value| value.as_f64().unwrap();
    let rate = figure(&row["messages_per_s"]);
    let longest = figure(&row["rtt_ns"]["max"]) / 1e9;
    // The run lasts at least as long as its longest round trip.
    assert!(rate * longest <= 20.001, "{row}");
    assert!((rate * figure(&row["seconds"]) - 20.0).abs() < 1e-6, "{row}");
    assert!((figure(&row["mbit_per_s"]) * 1e6 / rate - 2.0 * 8.0 * 8.0).abs() < 1e-6, "{row}");
}

#[test]
fn a_health_check_fails_if_its_server_cuts_it_short() {
    for (transport, limit) in [("rc", "--max-p99 1m"), ("ud", "--max-loss 0")] {
        let client = side(transport, "-e --duration 1h").args(limit);
        let [mut server, client] = under_way(side(transport, ""), client);
        std::thread::sleep(std::time::Duration::from_millis(500));
        server.signal(libc::SIGINT);
        client.finish().fails(&["cut the measurement short"]);
    }
}

#[test]
fn a_health_check_fails_if_it_is_interrupted_in_its_warm_up() {
    for limit in
        ["--max-loss 1%", "--max-loss 0 --window 4", "--max-p99 1m", "--max-gap 1h", "--min-bw 1k"]
    {
        let client = side("ud", "-e --warmup 2000000000").args(limit);
        let [_server, mut client] = under_way(side("ud", "-e"), client);
        std::thread::sleep(std::time::Duration::from_millis(500));
        client.signal(libc::SIGINT);
        client.finish().fails(&["is not met"]);
    }
}

#[test]
fn a_rate_and_a_gap_are_held_to_their_limits() {
    let (_server, port) = serve(side("rc", "--forever"));
    let client =
        |limits| calling(side("rc", "-e -n 20 -s 1..4k --window 4 --json").args(limits), port);
    let rows = client("--min-bw 1k --max-gap 100s").run().passes().json();
    assert!(rows.iter().all(|row| row["longest_gap"]["seconds"].as_f64() > Some(0.0)), "{rows:?}");
    let slow =
        client("--min-bw 900T").run().fails(&["at size 4096, and --min-bw asks for 900000000"]);
    let failure = slow.json().pop().unwrap();
    assert!(failure["kind"] == "limit" && failure["device"] == *DEVICE.name, "{failure}");
    assert_eq!(failure["diagnoses"].as_array().unwrap().len(), 1, "{failure}");
    assert!(
        failure["time"].as_str().unwrap().ends_with('Z')
            && failure["host"] == failure["remote_host"]
    );
    client("--max-gap 1ns").run().fails(&["--max-gap allows 1ns"]);
}

#[test]
fn the_table_labels_its_figures() {
    let [_, client] = both_pass(side("rc", ""), side("rc", "-e -n 200 --histogram --warmup 0"));
    let client = client.prints(&["whole round trips, in microseconds", "median", "p99.9", "###"]);
    let counts = client
        .stdout
        .lines()
        .filter(|line| line.contains("up to"))
        .map(|line| line.split_whitespace().nth(4).unwrap());
    assert_eq!(counts.map(|count| count.parse::<u32>().unwrap()).sum::<u32>(), 200);
}

#[test]
fn plain_servers_get_plain_runs_and_plain_clients_are_served() {
    for transport in TRANSPORTS {
        for plain in [original, ours].map(|program| program(transport).on_device().args("-e -n 50"))
        {
            let [_, client] =
                both_pass(plain.clone(), side(transport, "-e -n 50 --warmup 10 --json -c"));
            let known = ["duplicates", "reordered"].map(|name| client.json()[0][name].is_u64());
            assert_eq!(known, [!transport.starts_with('u'); 2], "{client}");
            // When srq's totals reach -n, each QP may be halfway through a round trip.
            let unfinished = 40 - client.json()[0]["iters"].as_u64().unwrap();
            assert!(unfinished <= if transport == "srq" { 16 } else { 0 }, "{client}");
            both_pass(side(transport, "-e -n 50"), plain);
        }
    }
    for run in pair(ours("rc").on_device(), side("rc", "--window 4")) {
        run.fails(&["--window needs `ibv_pingpong` as the server"]);
    }
    let (_server, port) = serve(original("rc").on_device().arg("-e"));
    calling(side("rc", "--duration 1"), port).run().fails(&["--duration needs"]);
}

#[test]
fn ctrl_c_on_either_side_ends_both_with_figures() {
    for (transport, mode, victim) in [
        ("rc", "", 1),
        ("srq", "", 0),
        ("rc", "--window 8", 1),
        ("ud", "", 0),
        ("uc", "--reliable", 1),
        ("ud", "--reliable --window 9", 0),
    ] {
        let mut sides = under_way(
            side(transport, "--json"),
            side(transport, "-e --duration 1h -s 8..16 --json").args(mode),
        );
        std::thread::sleep(std::time::Duration::from_millis(500));
        sides[victim].signal(libc::SIGINT);
        let [_, rows] = sides.map(|side| side.finish().passes().json());
        assert!(rows.len() == 1 && rows[0]["iters"].as_u64() > Some(0), "{rows:?}");
    }
}

/// A drop-in cannot be asked to stop, so there are no figures to end with.
#[test]
fn ctrl_c_on_the_server_of_a_drop_in_is_no_pass() {
    let [mut server, client] =
        under_way(side("rc --json -e", ENDLESS), ours("rc").on_device().arg("-e").args(ENDLESS));
    server.signal(libc::SIGINT);
    let server = server.finish();
    assert_eq!((server.status, server.json().len()), (Some(-libc::SIGINT), 0), "{server}");
    client.finish().fails(&["the peer left"]);
}

#[test]
fn a_duration_ends_the_run() {
    for (transport, mode) in [("rc", ""), ("srq", "--window 8"), ("ud", ""), ("ud", "--reliable")] {
        let row = &measure(transport, &format!("-e --duration 300ms {mode}"))[0];
        assert!(row["seconds"].as_f64() >= Some(0.3), "{row}");
    }
}

#[test]
fn a_forever_server_outlasts_its_clients() {
    let (mut server, port) = serve(side("rc", "--forever --bind 127.0.0.1"));
    let mut killed = calling(side("rc", "-e --duration 1h"), port).start();
    std::thread::sleep(std::time::Duration::from_secs(1));
    killed.signal(libc::SIGKILL);
    calling(side("ud", ""), port).run().fails(&["ud here and rc on the peer"]);
    let slow = calling(side("rc", "-e -n 20 --max-p99 1ns --json"), port)
        .run()
        .fails(&["--max-p99 allows 1ns"])
        .json();
    assert!(slow[0]["rtt_ns"].is_object() && slow[1]["error"].is_string(), "{slow:?}");
    calling(side("rc", "-e -n 20 --max-p99 1m"), port).run().passes();
    assert!(!server.has_ended());
}

#[test]
fn a_busy_server_says_so_and_a_stopped_one_does_not() {
    let (mut server, port) = serve(side("rc", "--forever --json"));
    let threads = server.status("Threads");
    let mut first = calling(side("rc", "-e --duration 1h"), port).start();
    let impatient = || calling(side("rc", "-e -n 5 --timeout 1 --json"), port).run();
    wait_until("the first client is served", || server.status("Threads") > threads);
    let patient = calling(side("rc", "-e -n 5 --timeout 100"), port).start();
    assert_eq!(impatient().fails(&["busy with another client"]).json()[0]["kind"], "busy");
    first.signal(libc::SIGKILL);
    patient.finish().passes();
    server.signal(libc::SIGSTOP);
    assert_eq!(impatient().fails(&["said nothing"]).json()[0]["kind"], "stalled");
    // Only the killed client counts as a failure: one that gave up was never served.
    assert_eq!(server.peek().json().iter().filter(|row| row["error"].is_string()).count(), 1);
}

#[test]
fn a_result_that_cannot_be_written_is_no_pass() {
    let to_full_disk =
        |line: Line| Line::shell(&format!("exec {} >/dev/full", line.words.join(" ")));
    let (_server, port) = serve(side("rc", "--forever"));
    let reports = ["doctor -d", "selftest -d"].map(|command| tool(command).arg(&DEVICE.name));
    for line in reports.into_iter().chain([calling(side("rc", "-e -n 9 --json"), port)]) {
        to_full_disk(line).run().fails(&["cannot write the output: No space left"]);
    }
    for (program, said) in [(original as fn(&str) -> Line, ""), (ours, "note: cannot write")] {
        let (_server, port) = serve(original("rc").on_device().args("-e -n 9"));
        let client = calling(program("rc").on_device().args("-e -n 9"), port);
        to_full_disk(client).run().passes().says(&[said]);
    }
}

#[test]
fn the_doctor_and_the_selftest_approve() {
    tool("doctor -d").arg(&DEVICE.name).run().passes().prints(&[
        "ACTIVE",
        "GID 0",
        "locked memory",
        "A pingpong can run here",
    ]);
    assert_eq!(DEVICE.report["flags"]["-N"], true);
    assert_eq!(
        tool("selftest -d").arg(&DEVICE.name).run().passes().stdout.matches("  pass\n").count(),
        DEVICE.report["transports"].as_array().unwrap().len()
    );
}
