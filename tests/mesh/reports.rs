//! What a mesh prints and writes. tests/outside checks the page and the metrics with their real
//! readers.

use crate::support::*;

#[test]
fn the_verdict_and_the_suspects_come_first_and_the_heat_map_fits() {
    let mesh = mesh_on_sim(40, "").with_fault("gpu40", "sim0:down").env("COLUMNS", "30");
    let run = mesh.arg("--quick").run().fails(&[]);
    let lines: Vec<_> = run.stdout.lines().collect();
    // Further tests may add links to the 80 of the quick rounds.
    let rest = " links are good, and 4 were not tested, in a quick sample of 780 links; 1 suspect";
    assert!(lines[0].starts_with("FAIL: ") && lines[0].ends_with(rest), "{run}");
    assert!(lines[1].starts_with("gpu40 sim0 (rail 0): "), "{run}");
    let row = lines.iter().find(|line| line.starts_with("rail 0 ")).unwrap();
    assert!(row.len() == 27 && row.ends_with('D') && !run.stdout.contains('\x1b'), "{run}");
}

#[test]
fn the_json_keeps_its_fields() {
    let mesh = mesh_on_sim(2, SLOW_CABLES).env("MESH_gpu2", "--mtu 1024");
    let mesh = mesh.args(FEW_BYTES).args("--json --min-bw 900T");
    let found = mesh.run().fails(&[]).json();
    for line in include_str!("schema-1.jsonl").lines() {
        let frozen: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_keeps_fields(
            found.iter().find(|line| line["type"] == frozen["type"]).unwrap(),
            &frozen,
        );
    }
}

#[test]
fn a_baseline_shows_what_has_become_slow() {
    let folder = Folder::new();
    let mesh = |fault| mesh_on_sim(2, "").with_fault("gpu1", fault).args(FEW_BYTES);
    let fast = "sim0:up";
    let slow = "sim0:rate=4M";
    let record = |name, fault| folder.write(name, &mesh(fault).arg("--json").run().passes().stdout);
    let was_fast = record("fast", fast);
    let was_slow = record("slow", slow);
    mesh(slow)
        .args("--baseline")
        .arg(&was_fast)
        .run()
        .fails(&[])
        .prints(&["slow", "the baseline has"]);
    mesh(fast).args("--baseline").arg(&was_slow).run().passes();
    let foreign = folder.write("foreign", &folder.read("fast").replace("gpu", "cpu"));
    mesh(fast).args("--baseline").arg(&foreign).run().cannot_judge(&["no link of these hosts"]);
}

#[test]
fn a_rail_of_the_baseline_may_be_left_out_but_not_vanish() {
    let folder = Folder::new();
    let mesh = |devices| mesh_on_sim(2, devices).args("-s 4k");
    let before =
        mesh("--devices 2 --fault sim0:rate=20M --fault sim1:rate=20M").arg("--json").run();
    let baseline = format!("--baseline {}", folder.write("before", &before.passes().stdout));
    mesh("").args(&baseline).args("-d sim0").run().passes();
    let run = mesh("").args(&baseline).run().fails(&[]);
    run.prints(&["FAIL: ", "gpu1 and gpu2: sim1 is in the baseline"]);
}

#[test]
fn a_baseline_remembers_a_port_that_was_down_and_a_host_that_is_left_out() {
    let folder = Folder::new();
    let faults = "--devices 2 --fault sim0:rate=20M --fault sim1:down";
    let before = mesh_on_sim(3, faults).args("-s 4k --json").run().fails(&[]);
    let baseline = format!("-s 4k --baseline {}", folder.write("before", &before.stdout));
    let mesh = || mesh_on_sim(2, "").args(&baseline);
    let left_out = "gpu3: this host is in the baseline, but not in this run";
    mesh().run().fails(&[]).prints(&["gpu1 and gpu2: sim1 is in the baseline", left_out]);
    let lines = mesh().args("-d sim0 --json").run().passes().json();
    assert!(lines.iter().any(|line| line["code"] == "host_left_out" && line["host"] == "gpu3"));
}

#[test]
fn a_hosts_name_stays_text() {
    for format in ["", "--json"] {
        let run = run_job(failing_job(&HOSTILE, format)).fails(&[]).prints(&["<img"]);
        assert!(run.stdout.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')), "{run}");
    }
}

#[test]
fn a_baseline_must_be_one_whole_run() {
    let folder = Folder::new();
    let whole = include_str!("saved-1.jsonl");
    let lines: Vec<_> = whole.lines().collect();
    for (text, cause) in [
        (lines[..lines.len() - 1].join("\n"), "is not one whole run"),
        (lines[1..].join("\n"), "is not one whole run"),
        (whole.repeat(2), "is not one whole run"),
        (whole[..whole.len() - 9].into(), "is not what `mesh --json` prints"),
        (whole.replace("\"complete\":true", "\"complete\":false"), "was interrupted"),
    ] {
        let mesh = mesh_on_sim(3, "").arg("--baseline").arg(&folder.write("cut", &text));
        mesh.run().cannot_judge(&[cause]);
    }
}

/// The run was saved by the commit 1e5c5db, on cables of 20 Mbit/s.
#[test]
fn a_run_that_an_earlier_release_saved_is_a_baseline() {
    let mesh = |sim| {
        mesh_on_sim(3, sim).args(&format!("{FEW_BYTES} --baseline {ROOT}/tests/mesh/saved-1.jsonl"))
    };
    mesh("").run().passes();
    mesh(SLOW_CABLES).run().fails(&[]).prints(&["slow", "but the baseline has 20 Mbit/s"]);
}

#[test]
fn a_pass_says_what_it_has_proved() {
    // With the usual margin, a busy machine causes retests, and those add links.
    let mesh = mesh_on_sim(6, "").args("--quick --margin 99%");
    let run = mesh.clone().run().passes();
    assert!(
        run.stdout.starts_with("PASS: 12 of 12 links are good, in a quick sample of 15"),
        "{run}"
    );
    run.prints(&["Tested 80% of the links", "and verified ", "bit error rate is below "]);
    let verdict = verdict(&mesh.arg("--json").run().passes());
    assert!(verdict["result"] == "pass" && verdict["all_links"] == 15, "{verdict}");
    // Each direction has 200 datagrams of 4,096 bytes, and at least five writes of 64 KiB.
    assert!(verdict["verified_bytes"].as_u64() > Some(24 * (200 * 4096 + 5 * 65536)), "{verdict}");
    assert!(verdict["bit_error_rate"].as_f64().is_some_and(|rate| rate < 1e-6), "{verdict}");
}

#[test]
fn a_rail_keeps_its_number_in_a_retest() {
    for choice in ["", "-d sim1", "--exclude sim0"] {
        let mesh = mesh_on_sim(3, "--devices 2").with_fault("gpu3", "sim1:down").args(choice);
        mesh.clone().run().fails(&[]).prints(&["gpu3 sim1 (rail 1): ", "rail 1 (sim1): "]);
        let run = mesh.arg("--json").run();
        assert_eq!(verdict(&run)["suspects"][0]["rails"], serde_json::json!([1]));
    }
}
