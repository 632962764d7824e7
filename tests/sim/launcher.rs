use crate::support::*;

#[test]
fn the_status_signals_and_arguments_pass_through() {
    assert_eq!(Line::shell("exit 7").on_sim("").run().status, Some(7));
    assert_eq!(Line::shell("kill -PIPE $$").on_sim("").run().status, Some(-libc::SIGPIPE));
    assert_eq!(
        Line::new("printf").args("%s, --loss -h").arg("a b").on_sim("").run().stdout,
        "--loss,-h,a b,"
    );
    assert_eq!(
        Line::new("/absent").on_sim("").run().says(&["cannot run /absent"]).status,
        Some(127)
    );
}

#[test]
fn bad_options_get_one_line() {
    for options in [
        "--loss 2",
        "--loss nan",
        "--fabric ../x",
        "--link fddi",
        "--mtu 100",
        "--port-state up",
        "--seed -1",
        "--novel",
        "--fault sim1:down",
        "--fault sim0:loss",
        "--devices 0",
        "--devices 17",
        "--host 254",
    ] {
        assert_eq!(Line::new("true").on_sim(options).run().fails(&[]).stderr.lines().count(), 1);
    }
    tool("sim").run().fails(&["needs a command"]);
}

#[test]
fn children_see_sim0_and_nothing_else() {
    let run = Line::shell("sh -c ibv_devices").on_sim("").run().passes();
    assert_eq!(
        run.stdout
            .lines()
            .skip(2)
            .map(|line| line.split_whitespace().next().unwrap())
            .collect::<Vec<_>>(),
        ["sim0"]
    );
}

#[test]
fn sim0_is_never_picked_unasked() {
    let theirs = original("rc").args("-d sim0").run().fails(&[]).stderr;
    ours("rc").args("-d sim0").run().fails(&["ibv_pingpong sim"]).ends_with(theirs.trim_end());
    let doctor = tool("doctor --json -d sim0").run();
    assert!(
        doctor.status == Some(1) && doctor.json()[0]["devices"] == serde_json::json!([]),
        "{doctor}"
    );
    assert!(
        doctor.json()[0]["problems"]
            .as_array()
            .unwrap()
            .iter()
            .any(|problem| problem["command"].is_string())
    );
}

#[test]
fn the_selftest_needs_only_the_executable() {
    assert_eq!(
        tool("selftest -d sim0").under("env -i").run().passes().stdout.matches("  pass\n").count(),
        5
    );
    assert_eq!(
        tool("selftest").on_sim("--corrupt 1").run().fails(&[]).stdout.matches("FAILED").count(),
        5
    );
}

#[test]
fn fabrics_are_kept_apart() {
    for run in pair(
        ours("ud").impatient().on_sim("--fabric one"),
        ours("ud").impatient().on_sim("--fabric other"),
    ) {
        run.fails(&["no RDMA packet arrived"]);
    }
}

#[test]
fn nonsense_gets_a_one_line_reason() {
    let lines = [
        "",
        "novel",
        "rc --novel",
        "rc a b",
        "rc --window 4",
        "rc --forever host",
        "rc -s 4x host",
        "rc -s 8..4 host",
        "rc -s 2G host",
        "rc -n 0 host",
        "rc -n 5G host",
        "rc --rate 1G host",
        "rc --window 2 --rate 3pps host",
        "rc --window 2 --rate 10 host",
        "rc --interval 1ms host",
        "rc --op fetch-add -s 16 host",
        "uc --op compare-swap host",
        "rc -l 300 host",
        "rc --window 0 host",
        "rc --window 5000 host",
        "rc --reliable host",
        "ud --op write host",
        "uc --op read host",
        "uc --reliable --op write host",
        "rc --max-loss 1% host",
        "rc -O --op read host",
        "rc --window 2 --histogram host",
        "rc --duration 1 -n 5 host",
        "rc --tclass 256",
        "rc --flow-label 2000000 host",
        "rc --bind nowhere",
        "rc --timeout x",
        "rc -c -s 1G --window 64 host",
        "doctor extra",
    ];
    for line in lines {
        let run = tool(line).run().fails(&["pingpong: "]);
        assert!(run.stderr.lines().count() == 1 && run.stdout.is_empty(), "{run}");
    }
    assert_eq!(tool("rc --json --op x host").run().fails(&[]).json()[0]["kind"], "invalid");
    tool("--version").run().passes().prints(&[env!("CARGO_PKG_VERSION")]);
    tool("--help").run().passes().prints(&["selftest"]);
}

#[test]
fn every_kind_of_json_keeps_the_releases_fields() {
    assert_keeps_schema_1(tool);
}

#[test]
fn only_rdma_cm_needs_its_library() {
    let folder = format!("{}/no-cm-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    shell(&format!("mkdir -p {folder}; : >{folder}/librdmacm.so.1"));
    let side = |words| tool(words).env("LD_LIBRARY_PATH", &folder).on_sim("--link roce");
    both_pass(side("rc"), side("rc -e"));
    for run in pair(side("rc"), side("rc --cm")) {
        run.fails(&["rdma_cm needs librdmacm.so.1"]);
    }
    shell(&format!("rm -r {folder}"));
}
