//! What a mesh prints and writes. tests/outside holds its page and its metrics against their readers.

use crate::support::*;

#[test]
fn the_culprits_come_first_and_the_heat_map_fits() {
    let mesh = mesh_on_sim(40, "").with_fault("gpu40", "sim0:down").env("COLUMNS", "30");
    let run = mesh.arg("--quick").run().fails(&[]);
    let lines = Vec::from_iter(run.stdout.lines());
    assert!(
        lines[0].starts_with("gpu40 sim0 (rail 0): ") && lines[1].starts_with("76 of 80"),
        "{run}"
    );
    let row = lines.iter().find(|line| line.starts_with("rail 0 ")).unwrap();
    assert!(row.len() == 27 && row.ends_with('D') && !run.stdout.contains('\x1b'), "{run}");
}

#[test]
fn the_json_keeps_its_fields() {
    let mesh = mesh_on_sim(2, "").env("MESH_gpu2", "--mtu 1024").args("--json --min-bw 900T");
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
    let (folder, mesh) =
        (Folder::new(), |fault| mesh_on_sim(2, "").with_fault("gpu1", fault).args("-s 4k"));
    let [fast, slow] = ["sim0:up", "sim0:rate=20M"];
    let record = |name, fault| folder.write(name, &mesh(fault).arg("--json").run().passes().stdout);
    let [was_fast, was_slow] = [record("fast", fast), record("slow", slow)];
    mesh(slow)
        .args("--baseline")
        .arg(&was_fast)
        .run()
        .fails(&[])
        .prints(&["slow", "the baseline has"]);
    mesh(fast).args("--baseline").arg(&was_slow).run().passes();
    let foreign = folder.write("foreign", &folder.read("fast").replace("gpu", "cpu"));
    mesh(fast).args("--baseline").arg(&foreign).run().fails(&["no link of these hosts"]);
}

#[test]
fn a_rail_of_the_baseline_may_be_left_out_but_not_vanish() {
    let (folder, mesh) = (Folder::new(), |devices| mesh_on_sim(2, devices).args("-s 4k"));
    let before = mesh("--devices 2").with_fault("gpu1", "sim0:rate=20M").arg("--json").run();
    let baseline = format!("--baseline {}", folder.write("before", &before.passes().stdout));
    mesh("").args(&baseline).args("-d sim0").run().passes();
    let run = mesh("").args(&baseline).run().fails(&[]);
    run.prints(&["it lacks 2 ports of the baseline", "gpu1 and gpu2: sim1 is in the baseline"]);
}

#[test]
fn a_baseline_remembers_a_port_that_was_down_and_a_host_that_is_left_out() {
    let folder = Folder::new();
    let faults = "--devices 2 --fault sim0:rate=20M --fault sim1:down";
    let before = mesh_on_sim(3, faults).args("-s 4k --json").run().fails(&[]);
    let baseline = format!("-s 4k --baseline {}", folder.write("before", &before.stdout));
    let mesh = || mesh_on_sim(2, "").args(&baseline);
    let left_out = "gpu3: it is in the baseline, and not in this run";
    mesh().run().fails(&[]).prints(&["it lacks 2 ports of the baseline", left_out]);
    let lines = mesh().args("-d sim0 --json").run().passes().json();
    assert!(lines.iter().any(|line| line["code"] == "host_left_out" && line["host"] == "gpu3"));
}

#[test]
fn a_hosts_name_stays_text() {
    for format in ["", "--json"] {
        let run =
            run_job(job(&HOSTILE, &format!("--min-bw 900T {format}"))).fails(&[]).prints(&["<img"]);
        assert!(run.stdout.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')), "{run}");
    }
}

#[test]
fn a_file_is_replaced_whole_through_its_link() {
    let folder = Folder::new();
    let (target, link) = (folder.write("real.prom", "old"), folder.path("link.prom"));
    std::os::unix::fs::symlink(&target, &link).unwrap();
    let reader = std::fs::File::open(&target).unwrap();
    mesh_on_sim(2, "").arg("--prometheus").arg(&link).run().passes();
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert!(folder.read("real.prom").contains("\npingpong_mesh_pass 1\n"));
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 2);
}
