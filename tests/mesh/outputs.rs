//! The files that a mesh writes for other tools.

use crate::support::*;
use serde_json::{Value, json};

#[test]
fn a_pass_says_its_limits_its_release_and_its_command() {
    let folder = Folder::new();
    let mesh = mesh_on_sim(2, "").args("--min-bw 1.5M --max-loss 1% --json-file");
    let version = env!("CARGO_PKG_VERSION");
    mesh.arg(&folder.path("run")).run().passes().prints(&[
        "PASS: 1 of 1",
        &format!("The limits of ibv_pingpong {version}: at least 1.5 Mbit/s on each link; "),
        "at most 1% of packets lost",
    ]);
    let verdict: Value = serde_json::from_str(folder.read("run").lines().last().unwrap()).unwrap();
    assert_eq!(
        [&verdict["version"], &verdict["limits"]["min_mbit_per_s"]],
        [&json!(version), &json!(1.5)]
    );
    let command = verdict["command"].as_str().unwrap();
    assert!(command.starts_with("ibv_pingpong mesh --hosts 'gpu[1-2]' --ssh ... -e"), "{command}");
}

#[test]
fn the_drain_list_has_this_runs_hosts_and_no_older_ones() {
    let folder = Folder::new();
    let mesh = mesh_on_sim(4, "").arg("--drain-list").arg(&folder.path("drain"));
    mesh.clone().with_fault("gpu3", "sim0:loss=20%").run().fails(&[]);
    let list = folder.read("drain");
    assert!(
        list.starts_with("gpu3\tgpu3 sim0 (rail 0): loses") && list.lines().count() == 1,
        "{list}"
    );
    mesh.args("-d sim7").run().cannot_judge(&["sim7"]);
    assert_eq!(folder.read("drain"), "");
}

#[test]
fn a_saved_run_outlives_a_run_that_gives_no_verdict() {
    let folder = Folder::new();
    let [saved, sheet] = ["saved", "sheet"].map(|name| folder.write(name, "earlier"));
    let mesh = mesh_on_sim(2, "").args(&format!("--json-file {saved} --csv {sheet} -d sim7"));
    mesh.run().cannot_judge(&["sim7"]);
    assert_eq!(["saved", "sheet"].map(|name| folder.read(name)), ["earlier"; 2]);
}

#[test]
fn the_spreadsheet_has_a_row_for_each_port_and_its_text_stays_text() {
    let folder = Folder::new();
    let names = ["=1+1", "a;=2,\"b\"", "3-4"];
    run_job(failing_job(&names, &format!("--csv {}", folder.path("sheet")))).fails(&[]);
    let sheet = folder.read("sheet");
    let rows: Vec<_> = sheet.split_terminator("\r\n").collect();
    assert!(rows[0].starts_with("verdict,host,device,rail,faults,good_links,"), "{sheet}");
    assert_eq!(rows.len(), 4, "{sheet}");
    for (row, host) in rows[1..].iter().zip(["'=1+1", "\"a,=2,\"\"b\"\"\"", "'3-4"]) {
        assert!(row.starts_with(&format!("FAIL,{host},sim0,0,")) && row.contains(",'0x"), "{row}");
    }
}
