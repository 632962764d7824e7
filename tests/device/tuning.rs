//! The options that change how a run uses its device and its host.

use crate::support::*;

fn side(words: &str) -> Line {
    tool(words).on_device().args("-e --json")
}

#[test]
fn exactly_what_is_asked_for_goes_inline() {
    for (bytes, expected) in [(0, [false; 3]), (16, [true, true, false])] {
        let client = side(&format!("rc -n 1 -s 1,16,17 --inline {bytes}")).sabotaged("tell-posts");
        let [_, client] = both_pass(side("rc"), client);
        let posts: Vec<_> = client.stderr.lines().map(|line| line == "inline").collect();
        let rows: Vec<_> = client.json().iter().map(|row| row["inline"] == true).collect();
        assert!(posts == expected && rows == expected, "{client}");
    }
    let refused = side("rc --inline 64 localhost").sabotaged("exact");
    refused.run().fails(&["will not inline 64 bytes"]);
}

#[test]
fn both_sides_resend_as_the_client_says() {
    let server = "rc";
    let client = "rc -n 5 --qp-timeout 17 --retry 3";
    for run in both_pass(side(server).sabotaged("tell-qps"), side(client).sabotaged("tell-qps")) {
        let row = run.says(&["timeout 17, retries 3"]).json().remove(0);
        assert!(row["qp_timeout"] == 17 && row["retries"] == 3, "{row}");
    }
}

#[test]
fn ordering_is_relaxed_unless_memory_is_watched_or_the_client_objects() {
    for (options, is_relaxed) in [
        ("", true),
        ("--op write --window 4 -c", true),
        ("--op read -c", true),
        ("--op write --watch", false),
        ("--op write --window 4 --no-relaxed-ordering", false),
    ] {
        let side = |words| tool(words).on_device().arg("--json").sabotaged("tell-regions");
        for run in both_pass(side("rc"), side("rc -n 2").args(options)) {
            // The trial's regions come after those of the handshake and of the address proof.
            let last = run.stderr.lines().rfind(|line| line.starts_with("region"));
            let expected = if is_relaxed { "region relaxed" } else { "region strict" };
            assert_eq!(last, Some(expected), "{run}");
            assert_eq!(run.json()[0]["relaxed_ordering"], is_relaxed, "{run}");
        }
    }
    let drop_in = || ours("rc").on_device().args("-e -n 2").sabotaged("tell-regions");
    for run in both_pass(drop_in(), drop_in()) {
        assert!(!run.says(&["region strict"]).stderr.contains("relaxed"));
    }
}

#[test]
fn a_side_stays_on_its_core() {
    let cores = |process: &Process| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        status
            .split("Cpus_allowed_list:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .to_owned()
    };
    let last =
        shell("sed -n 's/^Cpus_allowed_list:.*[^0-9]//p' /proc/self/status").trim().to_owned();
    let mut sides =
        under_way(side("rc --cpu auto"), side(&format!("rc -c --duration 1h --cpu {last}")));
    sides[1].signal(libc::SIGSTOP);
    let pinned = sides.each_ref().map(cores);
    sides[1].signal(libc::SIGINT);
    sides[1].signal(libc::SIGCONT);
    let shown = sides.map(|side| side.finish().passes().json()[0]["cpu"].to_string());
    assert!(pinned == shown && shown[1] == last, "{pinned:?} {shown:?}");
}

#[test]
fn what_cannot_be_is_refused_in_a_line() {
    for (words, cause) in [
        ("rc --cpu 8191", "a core that this process may use"),
        ("rc --inline 5k", "--inline must be 0 to 4096"),
        ("rc --inline 8 --op read", "excludes --inline"),
        ("rc --inline 8 -j", "-j and --gpu exclude --inline"),
        ("rc --retry 8", "--retry must be 0 to 7"),
        ("rc --qp-timeout 32", "--qp-timeout must be 0 to 31"),
        ("rc --cm --tclass 0", "the port's default"),
        ("ud --retry 1", "do not retransmit"),
        ("rc --hugepages -o", "--hugepages excludes"),
        ("rc -s 8,64..16", "from the smaller to the larger"),
    ] {
        let run = side(words).arg("localhost").run().fails(&[cause]);
        assert_eq!(run.stderr.lines().count(), 1, "{run}");
    }
}

#[test]
fn perftests_spellings_get_ours() {
    for (words, hints) in [
        ("-a -F localhost", &["-a is perftest's; use -s 2..8M", "-F is perftest's"][..]),
        ("-D 10 -x3 localhost", &["use --duration", "-x is perftest's; use -g"]),
        ("-I 0 -R -b localhost", &["use --inline", "use --cm", "use --bidirectional"]),
        ("--report_gbits --tx-depth=8", &["--report_gbits is perftest's", "use --window"]),
        ("-f 2 --mmap=file", &["use --warmup", "--mmap is perftest's; there is nothing"]),
        ("--use_cuda=0", &["--use_cuda is perftest's; use --gpu"]),
        ("-t 128 localhost", &["-t 128 is perftest's; use --window"]),
        ("-t 128", &["-t 128 is perftest's"]),
        ("-t128", &["-t 128 is perftest's"]),
        ("-c XRC localhost", &["-c XRC is perftest's", "`ibv_pingpong xrc`"]),
        ("-t localhost -c --qp-timeout 3 --allocate", &["'allocate'"]),
    ] {
        let run = side("rc").args(words).run().fails(hints);
        assert!(run.stderr.lines().count() <= hints.len(), "{run}");
    }
}
