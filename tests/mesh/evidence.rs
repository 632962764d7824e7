//! Faults that are slight or that come and go, and hosts that are busy.

use crate::support::*;
use serde_json::Value;

fn port_line(run: &Run, host: &str) -> Value {
    let is_its = |line: &Value| line["type"] == "port" && line["host"] == host;
    run.json().into_iter().find(is_its).unwrap_or_else(|| panic!("{run}"))
}

#[test]
fn a_port_that_goes_down_for_a_moment_is_a_flap_with_its_times() {
    let faults: Vec<_> =
        [4, 5].map(|at| format!("sim0:down@{at}s --fault sim0:up@{at}020ms")).into();
    let mesh = mesh_on_sim(3, SLOW_CABLES).with_fault("gpu3", &faults.join(" --fault "));
    let run = mesh.args(FEW_BYTES).args("--duration 1s --json").run().fails(&[]);
    assert_eq!(suspects(&run), ["flap gpu3 sim0"], "{run}");
    let port = port_line(&run, "gpu3");
    assert!(port["times_down"] == 2 && port["counters"]["link_downed"] == 2, "{port}");
    assert!(port["outages"][1]["down"].as_str() > port["outages"][0]["up"].as_str(), "{port}");
    run.prints(&["flap: was down 2 times: at "]);
}

#[test]
fn a_port_that_was_down_at_the_start_is_tested_once_it_is_back() {
    let mesh = mesh_on_sim(3, SLOW_CABLES).with_fault("gpu3", "sim0:down --fault sim0:up@4s");
    let run = mesh.args(FEW_BYTES).args("--duration 2500ms --json").run().fails(&[]);
    assert_eq!(suspects(&run), ["flap gpu3 sim0"], "{run}");
    assert_eq!(verdict(&run)["untested"], 0, "{run}");
    run.prints(&["was down once: from the start until it came back at "]);
}

#[test]
fn a_cable_that_loses_too_little_for_the_datagrams_is_named_by_its_counter() {
    let mesh = mesh_on_sim(3, "").with_fault("gpu3", "sim0:loss=0.1%");
    let run = mesh.args("-n 1 --duration 1s --json").run().fails(&[]);
    assert_eq!(suspects(&run), ["errors gpu3 sim0"], "{run}");
    run.prints(&["errors: port_rcv_errors grew by ", " a second)"]);
}

#[test]
fn a_loss_that_no_counter_shows_names_its_direction() {
    let run = mesh_on_sim(4, "").env("MESH_gpu2", "--loss 0.1").arg("--json").run().fails(&[]);
    assert_eq!(suspects(&run), ["loss gpu2 sim0"], "{run}");
    assert_eq!(verdict(&run)["suspects"][0]["direction"], "sending", "{run}");
}

#[test]
fn a_port_that_misses_a_limit_and_recovers_fails_with_every_sample_shown() {
    let mesh = mesh_on_sim(2, "").with_fault("gpu2", "sim0:rate=4M --fault sim0:rate=400M@7s");
    let run = mesh.args(FEW_BYTES).args("--duration 3s --min-bw 8M --json").run().fails(&[]);
    let link = run.json().into_iter().find(|line| line["type"] == "link").unwrap();
    let tests = link["tests"].as_array().unwrap();
    let [first, last] = [&tests[0], &tests[tests.len() - 1]].map(|test| &test["samples"][0]);
    assert!(first["mbit_per_s"].as_f64() < Some(8.0), "{link}");
    assert!(last["at_s"].as_f64() > Some(7.0) && link["retested"] == true, "{link}");
}

#[test]
fn a_rail_that_is_behind_its_like_fails_with_no_option() {
    let sim = "--devices 2 --fault sim0:rate=40M --fault sim1:rate=4M";
    let run = mesh_on_sim(3, sim).args(FEW_BYTES).run().fails(&[]);
    run.prints(&["\nrail 1 (sim1): slow", "1 suspect\n"]);
}

#[test]
fn a_limit_fails_a_slow_cable_and_cannot_be_judged_where_the_cpu_is_the_limit() {
    let slow = || mesh_on_sim(3, SLOW_CABLES).args(FEW_BYTES);
    slow().args("--min-bw 1G").run().fails(&[]).prints(&["rail 0 (sim0): slow", "--min-bw asks"]);
    let late = mesh_on_sim(3, "--fault sim0:delay=5ms").args(FEW_BYTES).args("--max-rtt 100us");
    late.run().fails(&[]).prints(&["rail 0 (sim0): slow", "--max-rtt allows"]);
    let cpu = "A CPU may have been the limit on the links of gpu1, gpu2 and gpu3";
    // A hypervisor's short pause counts as nobody's CPU time, and must not fill a whole test.
    let unreachable = mesh_on_sim(3, "").args("--min-bw 900T --duration 200ms");
    let run = unreachable.run().cannot_judge(&[]).prints(&[cpu]);
    assert!(
        run.stdout.starts_with("INCONCLUSIVE: 3 of 3 links are good; speed could not"),
        "{run}"
    );
    mesh_on_sim(3, "").args("--min-bw 1k").run().passes().prints(&[cpu]);
    mesh_on_sim(3, "").args("--min-bw 92%").run().cannot_judge(&["is a software device"]);
}
