//! The promises to users, held against a release itself. The Makefile builds each from git history.

#[path = "../support/mod.rs"]
mod support;

use support::*;

/// Returns the release's command and today's. A command of `ibv_pingpong` starts with a `+`, as in
/// `+rc --window 4`.
fn versions(command: &str) -> [Line; 2] {
    let (transport, flags) = command.split_once(' ').unwrap_or((command, ""));
    let lines = match transport.strip_prefix('+') {
        Some(transport) => [released_tool, tool].map(|tool| tool(transport).arg("--json")),
        None => [released(&format!("stage/bin/ibv_{transport}_pingpong")), ours(transport)],
    };
    lines.map(|line| line.on_device().args(flags))
}

/// Returns two pairs, with each version as the server of the other.
fn mixed(server: &str, client: &str) -> [(Line, Line); 2] {
    let [old_server, new_server] = versions(server);
    let [old_client, new_client] = versions(client);
    [(old_server, new_client), (new_server, old_client)]
}

/// A mixed pair shows a script what two of the release do.
fn meet(server: &str, client: &str) {
    let expected = pair(versions(server)[0].clone(), versions(client)[0].clone());
    for (server, client) in mixed(server, client) {
        for (found, expected) in pair(server, client).into_iter().zip(&expected) {
            assert_eq!((found.status, expected.status), (Some(0), Some(0)), "{found}");
            if found.line.contains("--json") {
                assert_same_rows(&found, expected);
            } else {
                assert_eq!(masked(&found.stdout), masked(&expected.stdout), "{found}");
                let is_news = |line: &&str| {
                    !line.ends_with("other traffic") && !line.ends_with("the way back")
                };
                let [said, before] =
                    [&found, expected].map(|run| run.stderr.lines().filter(is_news));
                assert!(said.eq(before), "{found}");
            }
        }
    }
}

fn assert_same_rows(found: &Run, expected: &Run) {
    assert_eq!(found.json().len(), expected.json().len(), "{found}");
    for (row, mut released) in found.json().iter().zip(expected.json()) {
        // With a plain peer these fields are not counted, and nothing is known of the other side.
        for name in ["duplicates", "reordered", "remote_device", "counters"] {
            released.as_object_mut().unwrap().remove(name);
        }
        assert_keeps_fields(row, &released);
        for name in ["transport", "op", "reliable", "size", "window", "lost", "kind"] {
            assert_eq!(row[name], released[name], "{name} in {found}");
        }
    }
}

#[test]
fn the_drop_ins_meet() {
    for transport in TRANSPORTS {
        for (server, client) in [("", ""), ("-e", "-e"), ("-e", "-c"), ("-c -e", "-c -e")] {
            let side = |flags| format!("{transport} -n 40 {flags}");
            meet(&side(server), &side(client));
        }
    }
    for flag in ["-o", "-O", "-t", "-j", "-N", "-U"] {
        if DEVICE.report["flags"][flag] == true {
            let side = format!("rc -n 40 -e -c {flag}");
            meet(&side, &side);
        }
    }
}

#[test]
fn the_measuring_tools_ping_each_other() {
    for transport in TRANSPORTS {
        let side = format!("+{transport} -e -n 40");
        let [(old_server, new_client), (new_server, old_client)] =
            mixed(&side, &format!("{side} --warmup 0"));
        let [_, client] = both_pass(old_server, new_client);
        assert_eq!(client.json()[0]["iters"], 40, "{client}");
        // A released client of srq can leave its last round trips out of its own count.
        let [server, _] = both_pass(new_server, old_client);
        assert_eq!(server.json()[0]["iters"], 40, "{server}");
    }
}

#[test]
fn a_run_that_needs_more_is_refused_with_the_advice_to_upgrade() {
    for options in ["-s 8..64", "--op write", "--window 4", "--duration 1s"] {
        let [(old_server, new_client), (new_server, old_client)] =
            mixed("+rc", &format!("+rc {options}"));
        let (_server, port) = serve(old_server);
        let client = calling(new_client, port).run().fails(&["upgrade both ends"]);
        assert!(client.stderr.lines().count() == 1 && client.json().len() == 1, "{client}");
        let (mut server, port) = serve(new_server);
        calling(old_client, port).run().fails(&["only answers plain pings"]);
        server.peek().says(&["upgrade both ends"]);
    }
}

#[test]
fn a_drop_in_meets_the_measuring_tool() {
    for transport in TRANSPORTS {
        let plain = format!("{transport} -e -n 40");
        let measuring = format!("+{transport} -e -n 40 -c");
        meet(&plain, &measuring);
        meet(&measuring, &plain);
    }
}

#[test]
fn serve_and_a_client_of_another_release_say_to_upgrade() {
    let (mut server, port) = serve(tool("serve"));
    let [old_client, new_client] = versions("+rc");
    calling(old_client, port).run().fails(&[]);
    wait_until("the log says why", || server.peek().stderr.contains("upgrade both ends"));
    // The first release has no such command.
    if released_tool("--help").run().stdout.contains("    serve") {
        let (_server, port) = serve(released_tool("serve"));
        calling(new_client, port).run().fails(&["upgrade both ends"]);
    }
}

/// A released server cannot be asked to probe, so the counts are the only evidence.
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

/// Without git history the fixtures are the only check, so they must match the release.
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
    // A release's `other_struct_sizes` plays a later program, by making up the field that follows
    // its own `pp_config`. That place now has a real field, so only today's copy of the case holds.
    for case in
        ["bad_arguments", "closed_stderr", "live_fields", "connecting", "resizing", "threads"]
    {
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
