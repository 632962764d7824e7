//! `ibv_pingpong report`. It runs without the software device.

use crate::support::*;

fn report(path: &str, words: &str) -> Run {
    tool("report").arg(path).args(words).run()
}

#[test]
fn a_saved_run_gives_the_same_text_and_files_again() {
    let folder = Folder::new();
    let files = |run: &str| {
        let names = ["csv", "drain-list", "report"];
        names.map(|name| format!("--{name} {}", folder.path(&format!("{run}-{name}")))).join(" ")
    };
    let saved = folder.path("saved");
    let mesh = mesh_on_sim(5, "--devices 2 --link roce")
        .with_fault("gpu2", "sim1:loss=100%")
        .with_fault("gpu4", "sim0:down")
        .args(&format!("--load incast --json-file {saved} {}", files("live")));
    let live = mesh.run().fails(&[]);
    assert_eq!(report(&saved, &files("again")).fails(&[]).stdout, live.stdout);
    for name in ["csv", "drain-list", "report"] {
        assert_eq!(folder.read(&format!("live-{name}")), folder.read(&format!("again-{name}")));
    }
}

#[test]
fn other_rules_give_another_verdict() {
    let folder = Folder::new();
    let saved = folder.path("saved");
    let mesh = mesh_on_sim(3, SLOW_CABLES).env("MESH_gpu3", "--mtu 1024").args(FEW_BYTES);
    mesh.args(&format!("--json-file {saved}")).run().fails(&[]).prints(&["--ignore odd_mtu"]);
    let under = |words: &str| report(&saved, &format!("--ignore odd_mtu {words}"));
    under("").passes().prints(&["were ignored (--ignore): odd_mtu"]);
    under("--min-bw 1G").fails(&[]).prints(&["but --min-bw asks for 1 Gbit/s"]);
    under("--min-share 50%").cannot_judge(&[]).prints(&["has no bisection"]);
    under(&format!("--baseline {ROOT}/tests/mesh/saved-1.jsonl"))
        .fails(&[])
        .prints(&["the baseline has 20 Mbit/s"]);
    let cables =
        folder.write("cables", "gpu1 sim0 leaf1 p1\ngpu2 sim0 leaf1 p2\ngpu3 sim0 leaf2 p7\n");
    report(&saved, &format!("--topology {cables}"))
        .fails(&[])
        .prints(&["gpu3 sim0 (rail 0, on leaf2 port p7)"]);
}

/// The commit 1e5c5db has saved both files.
#[test]
fn the_runs_of_an_earlier_release_are_judged_again() {
    let healthy = format!("{ROOT}/tests/mesh/saved-1.jsonl");
    report(&healthy, "").passes().prints(&["PASS: 3 of 3 links", "An earlier release saved"]);
    report(&healthy, "--min-bw 30M").fails(&[]).prints(&["20 Mbit/s, but --min-bw asks for 30"]);
    let run = report(&format!("{ROOT}/tests/mesh/saved-1-faults.jsonl"), "--json").fails(&[]);
    assert_eq!(
        suspects(&run),
        ["absent gpu6", "down gpu2 sim1", "unreachable gpu4 sim1", "loss gpu3 sim0"]
    );
}

#[test]
fn a_run_with_a_state_line_keeps_opening() {
    let run = report(&format!("{ROOT}/tests/mesh/saved-2.jsonl"), "--json").fails(&[]);
    let saved = include_str!("saved-2.jsonl").lines().last().unwrap();
    let saved: serde_json::Value = saved.parse().unwrap();
    assert_keeps_fields(&verdict(&run), &saved);
    for field in ["good", "bad", "untested", "limits", "started", "verified_bytes"] {
        assert_eq!(verdict(&run)[field], saved[field]);
    }
    assert_eq!(suspects(&run), ["flap gpu1 sim0", "unreachable gpu2 sim1", "errors gpu2 sim1"]);
}

#[test]
fn a_topology_doubles_no_suspect_of_a_soak() {
    let folder = Folder::new();
    let cables = folder.write("cables", "gpu1 sim1 leaf1 p1\ngpu2 sim1 leaf1 p2\n");
    let saved = format!("{ROOT}/tests/mesh/saved-2.jsonl");
    let run = report(&saved, &format!("--topology {cables} --json")).fails(&[]);
    assert_eq!(suspects(&run), ["flap gpu1 sim0", "unreachable gpu2 sim1", "errors gpu2 sim1"]);
}

#[test]
fn only_one_whole_run_is_judged() {
    let folder = Folder::new();
    for whole in [include_str!("saved-1.jsonl"), include_str!("saved-2.jsonl")] {
        let lines: Vec<_> = whole.lines().collect();
        let without = |at: usize| [&lines[..at], &lines[at + 1..]].concat().join("\n");
        for (text, cause) in [
            (without(lines.len() - 1), "is not one whole run"),
            (without(lines.len() - 2), "is not one whole run"),
            (whole.repeat(2), "is not one whole run"),
            (whole[..whole.len() - 9].into(), "is not what `mesh --json` prints, at line"),
            ("PASS: 3 of 3 links are good".into(), "at line 1"),
        ] {
            report(&folder.write("cut", &text), "").cannot_judge(&[cause]);
        }
        let from_windows =
            format!("\u{feff}pingpong: 1 of 3 rounds\r\n\r\n{}", whole.replace('\n', "\r\n"));
        let [plain, edited] =
            [whole, &from_windows].map(|text| report(&folder.write("whole", text), ""));
        assert_eq!(plain.stdout, edited.stdout);
    }
    tool("report").run().cannot_judge(&["give one file"]);
}
