//! The promises to users, held against the release itself. The Makefile builds it from git history.

#[path = "../support/mod.rs"]
mod support;

use support::*;

/// The release's command and today's. `ibv_pingpong`'s start with a `+`, as in `+rc --window 4`.
fn versions(command: &str) -> [Line; 2] {
    let (transport, flags) = command.split_once(' ').unwrap_or((command, ""));
    let lines = match transport.strip_prefix('+') {
        Some(transport) => [released_tool, tool].map(|tool| tool(transport).arg("--json")),
        None => [released(&format!("stage/bin/ibv_{transport}_pingpong")), ours(transport)],
    };
    lines.map(|line| line.on_device().args(flags))
}

/// Each version as the server of the other.
fn mixed(server: &str, client: &str) -> [(Line, Line); 2] {
    let ([old_server, new_server], [old_client, new_client]) = (versions(server), versions(client));
    [(old_server, new_client), (new_server, old_client)]
}

/// A mixed pair shows a script what two of the release do, and says each of `phrases` on both sides.
fn meet(server: &str, client: &str, status: i32, phrases: &[&str]) {
    let expected = pair(versions(server)[0].clone(), versions(client)[0].clone());
    for (server, client) in mixed(server, client) {
        for (found, expected) in pair(server, client).into_iter().zip(&expected) {
            assert_eq!((found.status, expected.status), (Some(status), Some(status)), "{found}");
            if found.line.contains("--json") {
                assert_same_rows(&found, expected);
            } else {
                assert_eq!(masked(&found.stdout), masked(&expected.stdout), "{found}");
                let said = found.stderr.lines().filter(|line| !line.ends_with("other traffic"));
                assert!(status != 0 || said.eq(expected.stderr.lines()), "{found}");
            }
            found.says(phrases);
        }
    }
}

fn assert_same_rows(found: &Run, expected: &Run) {
    assert_eq!(found.json().len(), expected.json().len(), "{found}");
    for (row, mut released) in found.json().iter().zip(expected.json()) {
        // Against a drop-in, the release printed zeros that nothing had counted.
        if found.line.contains("-n 40 -c") && row["duplicates"].is_null() {
            released["duplicates"].take();
            released["reordered"].take();
        }
        assert_keeps_fields(row, &released);
        for name in ["transport", "op", "reliable", "checked", "size", "window", "lost", "kind"] {
            assert_eq!(row[name], released[name], "{name} in {found}");
        }
    }
}

#[test]
fn the_drop_ins_meet() {
    for transport in TRANSPORTS {
        for (server, client) in [("", ""), ("-e -c", "-e"), ("-e", "-c"), ("-c -e", "-c -e")] {
            let side = |flags| format!("{transport} -n 40 {flags}");
            meet(&side(server), &side(client), 0, &[]);
        }
    }
    for flag in ["-o", "-O", "-t", "-j", "-N", "-U"] {
        if DEVICE.report["flags"][flag] == true {
            let side = format!("rc -n 40 -e -c {flag}");
            meet(&side, &side, 0, &[]);
        }
    }
}

#[test]
fn every_measuring_mode_meets() {
    for (transport, mode) in MODES {
        for style in ["-c -e", ""] {
            let client = format!("+{transport} -s 500..1001 -n 37 {mode} {style}");
            meet(&format!("+{transport}"), &client, 0, &[]);
        }
    }
}

#[test]
fn every_one_sided_mode_meets() {
    for (transport, op) in ONE_SIDED {
        for style in ["-c -e", "-c -e --window 9", "-e --window 4"] {
            let (server, client) =
                (format!("+{transport}"), format!("+{transport} -s 2001 -n 37 --op {op} {style}"));
            meet(&server, &client, 0, &[]);
        }
    }
}

#[test]
fn what_the_release_cannot_follow_is_refused_in_a_line() {
    for (command, option) in [
        ("+rc -s 8,64", "a list of sizes"),
        ("+rc --op fetch-add", "an atomic --op"),
        ("+uc -q 2", "-q"),
        ("+rc --bidirectional", "--bidirectional"),
        ("+ud --inline 0", "--inline"),
        ("+rc --retry 1", "--retry"),
        ("+rc --cm", "--cm"),
    ] {
        let ([server, _], [_, client]) = (versions(&command[..3]), versions(command));
        let [server, client] = pair(server, client);
        let client = client.fails(&[&format!("{option} needs a newer")]);
        assert!(client.stderr.lines().count() == 1 && client.json().len() == 1, "{client}");
        server.fails(&[]);
    }
}

#[test]
fn a_drop_in_meets_the_measuring_tool() {
    for transport in TRANSPORTS {
        let (plain, measuring) =
            (format!("{transport} -e -n 40"), format!("+{transport} -e -n 40 -c"));
        meet(&plain, &measuring, 0, &[]);
        meet(&measuring, &plain, 0, &[]);
    }
}

#[test]
fn the_release_hears_what_to_call_in_place_of_serve() {
    let (_server, port) = serve(tool("serve"));
    for command in ["rc", "+rc", "+srq"] {
        let [old, _] = versions(command);
        calling(old, port).run().fails(&["start a server of their transport"]);
    }
}

#[test]
fn each_hears_why_the_other_failed() {
    meet("rc -e", "ud -e", 1, &["the transport is"]);
    meet("+srq", "+rc", 1, &["the transport is"]);
    meet("uc -e -s 100 -c", "uc -e -s 200", 1, &["-s is "]);
    meet("rc -e -s 100", "rc -e -s 200", 1, &["-s is ", " reports: a message did not fit"]);
    meet("rc -e", "+rc --window 4", 1, &["--window needs `ibv_pingpong` as the server"]);
    for (server, client) in mixed("rc -e -n 10 -c", "rc -e -n 100") {
        let [server, client] = pair(server, client);
        server.passes();
        client.fails(&["-n is 100 here and 10 on the peer"]);
    }
}

#[test]
fn ctrl_c_on_a_server_stops_the_other_version() {
    for (transport, mode) in [("rc", ""), ("srq", "--window 8"), ("ud", "--reliable")] {
        let client = format!("+{transport} -e --duration 1h {mode}");
        for (server, client) in mixed(&format!("+{transport}"), &client) {
            let [mut server, client] = under_way(server, client);
            std::thread::sleep(std::time::Duration::from_millis(500));
            server.signal(libc::SIGINT);
            assert_eq!(client.finish().passes().says(&["cut the measurement"]).json().len(), 1);
            server.finish().passes();
        }
    }
}

/// On sim0 whatever the suite's device is, for the faults.
#[test]
fn the_two_recover_from_each_others_losses() {
    for mode in ["--reliable -s 5000", "--reliable --window 16", "--max-loss 1 --window 16"] {
        for [server, client] in [[released_tool, tool], [tool, released_tool]] {
            let [server, client] = [server("ud"), client("ud -c -e -n 100 --json").args(mode)]
                .map(|line| line.on_sim("--loss 0.1 --duplicate 0.1 --reorder 0.1"));
            let row = both_pass(server, client)[1].json().remove(0);
            assert!(row["iters"] == 100 && row["duplicates"].as_u64() > Some(0), "{row}");
            assert_eq!(row["lost"] == 0, mode.contains("--reliable"), "{row}");
        }
    }
}

/// It cannot be asked to probe, so its counts are all that there is to go by.
#[test]
fn a_released_servers_silence_is_explained_without_probes() {
    let [server, client] = [released_tool, tool].map(|tool| tool("ud -e --timeout 1"));
    let [_, client] = pair(server.on_sim(""), client.on_sim("--loss 1"));
    let client = client.fails(&["no RDMA packet arrived"]);
    assert!(!client.stderr.contains("probe"), "{client}");
}

#[test]
fn the_doctor_keeps_its_fields() {
    let [released, found] = [released_tool, tool]
        .map(|tool| tool("doctor --json -d").arg(&DEVICE.name).run().passes().json().remove(0));
    assert_keeps_fields(&found, &released);
    assert_eq!(found["devices"][0]["flags"], released["devices"][0]["flags"]);
}

/// Where there is no history these fixtures judge alone, so they must be true to the release.
#[test]
fn the_frozen_json_is_the_releases() {
    assert_keeps_schema_1(released_tool);
}

fn on_todays_library(program: &str) -> Line {
    released(&format!("c-tests/{program}"))
        .env("LD_LIBRARY_PATH", &format!("{ROOT}/target/stage/lib"))
}

#[test]
fn its_c_programs_run_on_todays_library() {
    let loaded = on_todays_library("library").under("ldd").run().passes();
    loaded.prints(&[&format!("=> {ROOT}/target/stage/lib/libpingpong.so.1")]);
    on_todays_library("abi").run().passes();
    for case in [
        "bad_arguments",
        "other_struct_sizes",
        "closed_stderr",
        "live_fields",
        "connecting",
        "resizing",
        "threads",
    ] {
        on_todays_library("library").with_device().arg(case).run().passes();
    }
    for transport in TRANSPORTS {
        let port = free_port();
        let harness = on_todays_library(&format!("harness-{transport}"))
            .with_device()
            .args(&format!("0 {port} 100"));
        let server = harness.clone().start().listening(port);
        harness.arg("localhost").run().passes();
        server.finish().passes();
    }
    for (example, arguments) in
        [("checked", String::new()), ("legacy_rc", DEVICE.gid_index.to_string())]
    {
        let [old, new] = [released(&format!("c-tests/{example}")), on_todays_library(example)]
            .map(|line| line.args(&arguments));
        for (server, client) in [(old.clone(), new.clone()), (new, old)] {
            let server = server.start().listening(18515);
            client.arg("localhost").run().passes();
            server.finish().passes();
        }
    }
}

#[test]
fn a_release_on_the_other_version_of_roce_is_suspected_of_it() {
    let side = |line: Line| line.args("-e -n 9").impatient().on_sim("--link roce");
    let [server, _] =
        pair(side(ours("uc")), side(released("stage/bin/ibv_uc_pingpong").args("-g 2")));
    server.fails(&["if the peer's is RoCE v1, use -g 2"]);
}
