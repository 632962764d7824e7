//! What --report writes, as Chromium shows it.

use crate::support::*;
use serde_json::{Value, json};

/// Returns what page.js finds on the page.
fn seen(folder: &Folder, options: &str) -> Value {
    let probed =
        format!("{}<script>{}</script>", folder.read("page.html"), include_str!("page.js"));
    let browser = Line::new("chromium")
        .args("--headless --disable-gpu --disable-background-networking --disable-component-update")
        .arg("--host-resolver-rules=MAP * ~NOTFOUND")
        .args("--no-first-run --dump-dom")
        .args(if shell("id -u") == "0\n" { "--no-sandbox" } else { "" })
        .args(&format!("--user-data-dir={} {options}", folder.path("profile")));
    let run = browser.arg(&folder.write("probed.html", &probed)).run().passes();
    let encoded = run.stdout.split("data-seen=\"").nth(1).and_then(|rest| rest.split('"').next());
    let bytes = encoded.unwrap_or_else(|| panic!("{run}")).split(',').map(|it| it.parse().unwrap());
    serde_json::from_slice(&bytes.collect::<Vec<u8>>()).unwrap()
}

#[test]
fn four_hosts_in_light_and_dark() {
    let folder = Folder::new();
    let mesh = mesh_on_sim(4, "--devices 2").with_fault("gpu3", "sim1:loss=10%");
    mesh.arg("--report").arg(&folder.path("page.html")).run().fails(&[]);
    for (scheme, paper) in [(1, "rgb(255, 255, 255)"), (0, "rgb(13, 17, 23)")] {
        let page = seen(&folder, &format!("--blink-settings=preferredColorScheme={scheme}"));
        assert_eq!(page["paper"], paper);
        assert_eq!(page["maps"], json!([" ...|. ..|.. .|... ", " .X.|. X.|XX X|..X "]));
        let suspect = &page["suspects"][0];
        assert_eq!([&suspect[0], &suspect[2]], ["gpu3 sim1 (rail 1)", "check its cable"]);
        assert!(suspect[1].as_str().unwrap().starts_with("loses"), "{page}");
        assert!(
            page["about"][0].as_str().unwrap().starts_with("ibv_pingpong mesh --hosts"),
            "{page}"
        );
        assert_eq!(page["about"][2], concat!("ibv_pingpong ", env!("CARGO_PKG_VERSION")));
        assert_eq!(page["ports"][0].as_array().unwrap()[..2], ["gpu3", "sim1"]);
        assert!(page["ports"][0][6].as_str().unwrap().starts_with("0x0273"), "{page}");
        assert_eq!((&page["host"], page["rows"].as_array().unwrap().len()), (&json!("gpu3"), 6));
        assert_eq!(page["rows"][0].as_array().unwrap()[..3], ["sim1", "gpu1 sim1", "loss, errors"]);
        assert!(
            page["tip"].as_str().unwrap().starts_with("gpu1 sim0 to gpu2 sim0: good"),
            "{page}"
        );
    }
}

#[test]
fn a_rate_below_a_megabit_keeps_its_digits() {
    let folder = Folder::new();
    let mesh = mesh_on_sim(2, "").with_fault("gpu2", "sim0:rate=500k").args("-s 64 -n 5");
    mesh.arg("--report").arg(&folder.path("page.html")).run().passes();
    let page = seen(&folder, "");
    assert!(page["rows"][0][3].as_str().unwrap().ends_with(" kbit/s"), "{page}");
}

#[test]
fn sixty_four_hosts_fit_a_narrow_window() {
    let folder = Folder::new();
    let mesh = mesh_on_sim(64, "").with_fault("gpu17", "sim0:down").arg("--quick");
    mesh.arg("--report").arg(&folder.path("page.html")).run().fails(&[]);
    let page = seen(&folder, "--window-size=500,800");
    let rows: Vec<_> = page["maps"][0].as_str().unwrap().split('|').collect();
    assert_eq!(
        (rows.len(), rows[16].matches('?').count(), rows.concat().matches('?').count()),
        (64, 4, 8)
    );
    assert!(page["overflows"] == false && !rows.concat().contains('X'), "{page}");
}

#[test]
fn a_hosts_name_stays_text() {
    let folder = Folder::new();
    run_job(failing_job(&HOSTILE, &format!("--report {}", folder.path("page.html")))).fails(&[]);
    let page = seen(&folder, "");
    assert_eq!((&page["host"], &page["images"]), (&json!(HOSTILE[0]), &json!(0)), "{page}");
    assert!(page["title"].as_str().unwrap().starts_with("RDMA mesh: FAIL: 0 of 3"), "{page}");
}

#[test]
fn the_maps_follow_the_leaves() {
    let folder = Folder::new();
    let cables = folder.write("cables", "gpu1 leaf2\ngpu2 leaf1\ngpu3 leaf2\ngpu4 leaf1\n");
    let mesh = mesh_on_sim(4, "").with_fault("gpu1", "sim0:loss=10%");
    mesh.args(&format!("--topology {cables} --report {}", folder.path("page.html")))
        .run()
        .fails(&[]);
    let page = seen(&folder, "");
    assert_eq!(page["labels"], json!(["leaf1: gpu2", "gpu4", "leaf2: gpu1", "gpu3"]));
    assert_eq!(page["maps"], json!([" .X.|. X.|XX X|..X "]));
}

fn of_saved(name: &str) -> Value {
    let folder = Folder::new();
    let report = tool(&format!("report {ROOT}/tests/mesh/{name} --report"));
    report.arg(&folder.path("page.html")).run().fails(&[]);
    seen(&folder, "")
}

#[test]
fn a_soak_has_its_timeline() {
    let page = of_saved("saved-2.jsonl");
    assert!(
        page["events"].as_array().unwrap().iter().any(|event| event[1] == "gpu1 sim0 went down")
    );
    assert!(page["failedSpans"].as_u64() > Some(1), "{page}");
}

/// The run is of a routed fabric on Soft-RoCE, with one dead link between its switches.
#[test]
fn the_bad_link_is_marked_among_the_switches() {
    let page = of_saved("saved-2-routed.jsonl");
    assert_eq!(page["badCables"], json!([1]));
    assert_eq!(page["switches"], json!(["leaf1", "leaf2", "spine1", "spine2"]));
}
