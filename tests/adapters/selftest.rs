//! Tests of `selftest --full`.

use crate::support::*;

fn full(sim: &str) -> Line {
    tool("selftest --full -d sim0").on_sim(sim)
}

#[test]
fn it_reports_each_case_beside_the_originals() {
    let run = full("--adapter mlx5").run().passes().prints(&[
        "originals: /",
        "PINGPONG_SIM_ADAPTER=mlx5\n",
        "flags that work: -o -O -P -t -j -N -U",
        "pass     pass       ibv_ud_pingpong -d sim0 -i 1 -c -n 20 -e -s 189\n",
        "pass     fail       ibv_rc_pingpong -d sim0 -i 1 -c -n 20 -e -s 1001 -j\n",
        " 0 failed, and 0 need",
    ]);
    assert!(run.stdout.matches("\npass ").count() > 200, "{run}");
}

#[test]
fn what_a_device_lacks_fails_nothing_and_needs_no_original() {
    let folder = format!("{}/wrappers", env!("CARGO_TARGET_TMPDIR"));
    let script = format!("mkdir -p {folder}; cd {folder}; echo false >ibv_ud_pingpong; chmod +x *");
    Line::shell(&script).run().passes();
    let rows = full("--adapter efa").arg("--json").env("PATH", &folder).run().passes().json();
    assert!(rows.iter().all(|row| row["originals_passed"].is_null()));
    for row in rows {
        let command = row["command"].as_str().unwrap();
        let works = command.contains("ud_pingpong")
            || command.contains(" ud ")
            || command.contains(" srd ");
        assert_eq!(row["passed"].as_bool(), works.then_some(true), "{row}");
        assert!(works || row["error"].as_str().unwrap().contains(" lack"), "{row}");
    }
}

#[test]
fn a_fault_fails_it_with_all_that_both_sides_printed() {
    full("--adapter efa --corrupt 1").env("PATH", "/absent").run().prints(&[
        "FAILED   -          ibv_ud_pingpong -d sim0 -i 1 -g 0 -c -n 20 -e -s 1\n    $ ibv_ud_pingpong -d sim0",
        "    pingpong: corrupt data at iteration 0",
        "    [exit status: 1]",
    ]).fails(&[]);
    full("--port-state down").run().fails(&[]).prints(&["is DOWN", "0 passed"]);
}
