//! What a run that passes, or half of one, must not hide.

use crate::hosts::*;
use crate::probing::{ROCE, dropping};
use crate::support::*;
use std::thread::sleep;
use std::time::Duration;

#[test]
fn both_ports_counters_show_what_rc_hides() {
    let client = |flags| tool("rc -e -n 150 -s 8k --tclass 8").args(flags);
    let [server, sound] = across(tool("rc -e --json"), client("--json"), RAIL1).map(Run::passes);
    for (run, [here, there]) in [(sound, ["host1", "host2"]), (server, ["host2", "host1"])] {
        let row = run.json().remove(0);
        assert!(row["host"] == here && row["remote_host"] == there, "{row}");
        assert!(row["remote_device"] == "rxe1" && row["traffic_class"] == 8, "{row}");
        assert!(
            row["counters"]["local"].is_object() && row["counters"]["remote"].is_object(),
            "{row}"
        );
        assert!(row["counters"]["remote"]["out_of_seq_request"].is_null(), "{row}");
    }
    let _lossy =
        Changed::on(1, "tc qdisc add dev rail1 root netem loss 5%", "tc qdisc del dev rail1 root");
    let [server, lossy] = across(tool("rc -e"), client("--json"), RAIL1).map(Run::passes);
    let counters = lossy.json().remove(0)["counters"].take();
    assert!(counters["remote"]["out_of_seq_request"].as_u64() > Some(0), "{counters}");
    assert!(counters["local"]["completer_retry_err"].as_u64() > Some(0), "{counters}");
    server.says(&["rxe1 on host2", "out_of_seq_request +", "rxe1 on host1", "other traffic"]);
}

/// Cuts rail 1 once the client has measured for a while.
fn with_cut(transport: &str, flags: &str, cut: impl FnOnce()) -> Run {
    let (_server, port) = serve_on_host2(tool(transport).arg("-e"));
    let client = tool(transport).args(flags).args(&format!("-e --json -p {port} {RAIL1}"));
    let received = || {
        let path = "/sys/class/infiniband/rxe1/ports/1/hw_counters/rcvd_pkts";
        std::fs::read_to_string(path).unwrap().trim().parse::<u64>().unwrap()
    };
    let before = received();
    let client = client.start();
    wait_until("the run is under way", || received() > before + 100);
    cut();
    client.finish()
}

#[test]
fn an_outage_has_a_time_and_counts_against_the_limits() {
    let outage = || {
        let _cut = dropping(1, ROCE);
        sleep(Duration::from_secs(2));
    };
    let run = with_cut("ud", "--duration 7 --window 16 --max-loss 10% --max-gap 1s", outage);
    let run = run.fails(&["nothing was heard for", "--max-loss allows 10%", "--max-gap allows 1s"]);
    let row = run.json().remove(0);
    assert!(row["lost"].as_f64().unwrap() < 0.1 * row["sent"].as_f64().unwrap(), "{row}");
    assert!(row["longest_gap"]["seconds"].as_f64() > Some(2.0), "{row}");
    assert!(row["longest_gap"]["at_s"].as_f64() > Some(0.0), "{row}");
    assert!(row["outage_seconds"].as_f64() > Some(2.0), "{row}");
}

#[test]
fn a_pulled_cable_leaves_the_figures_so_far() {
    let mut pulled = None;
    let run = with_cut("rc", "--duration 1h --timeout 2", || pulled = Some(dropping(1, ROCE)));
    let [row, failure] = &run.fails(&["probes pass one way"]).json()[..] else { panic!() };
    assert!(row["complete"] == false && row["lost"].is_null(), "{row}");
    assert!(row["iters"].as_u64() > Some(0) && row["rtt_ns"].is_object(), "{row}");
    // The round-trip times do not include the stall.
    let total = row["rtt_ns"]["mean"].as_f64().unwrap() * row["iters"].as_f64().unwrap() / 1e9;
    assert!((total - row["seconds"].as_f64().unwrap()).abs() < 0.001, "{row}");
    assert!(failure["remote_host"] == "host2" && failure["device"] == "rxe1", "{failure}");
    assert!(failure["mtu"] == 4096 && failure["counters"]["remote"].is_object(), "{failure}");
    let codes = failure["diagnoses"].as_array().unwrap();
    assert!(codes.iter().any(|diagnosis| diagnosis["code"] == "one_way"), "{failure}");
}
