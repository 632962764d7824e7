//! libpingpong, through C programs that were built from its installed files.

use crate::support::*;

fn library(case: &str) -> Run {
    c_program("library").with_device().args(case).run().passes()
}

fn against_the_original(harness: &str, transport: &str, flags: u32) {
    meets_the_original(c_program(harness).with_device(), transport, flags);
}

fn meets_the_original(harness: Line, transport: &str, flags: u32) {
    let harness = |port: u16| harness.clone().args(&format!("{flags} {port} 100"));
    let theirs = || original(transport).on_device().args("-e -n 100");
    let (server, port) = serve(theirs());
    harness(port).arg("localhost").run().passes();
    server.finish().passes();

    let port = free_port();
    let server = harness(port).start().listening(port);
    drop(std::net::TcpStream::connect(("127.0.0.1", port)));
    calling(theirs(), port).run().passes();
    server.finish().passes();
}

#[test]
fn legacy_harnesses_meet_the_originals() {
    for transport in TRANSPORTS {
        against_the_original(&format!("harness-{transport}"), transport, 0);
        against_the_original(&format!("static-{transport}"), transport, 0);
    }
    for (flag, bit) in [("-o", 2), ("-O", 3), ("-t", 5), ("-j", 6), ("-N", 7)] {
        if DEVICE.report["flags"][flag] == true {
            against_the_original("harness-rc", "rc", 1 << bit);
        } else {
            c_program("harness-rc")
                .with_device()
                .args(&format!("{} 1 1", 1 << bit))
                .run()
                .fails(&[" lacks "]);
        }
    }
}

#[test]
fn a_gid_that_was_never_set_does_not_reach_the_peer() {
    for (transport, byte) in TRANSPORTS.iter().flat_map(|one| [(one, "0"), (one, "165")]) {
        let harness =
            c_program(&format!("harness-{transport}")).args(&format!("{} -1", DEVICE.name));
        meets_the_original(harness.env("UNSET_GID", byte), transport, 0);
    }
}

#[test]
fn legacy_failures_are_reported_as_the_originals_do() {
    c_program("harness-ud")
        .with_device()
        .args("0 1 1 localhost")
        .run()
        .fails(&["nothing listens"])
        .ends_with("Couldn't connect to localhost:1");
}

/// The examples take the first device and the default port.
#[test]
fn the_examples_pass() {
    let gid = DEVICE.gid_index.to_string();
    let theirs = || original("rc").args(&format!("-e -g {gid}"));
    for example in [c_program("checked"), c_program("legacy_rc").arg(&gid)] {
        for (server, client) in [
            (example.clone(), example.clone()),
            (theirs(), example.clone()),
            (example.clone(), theirs()),
        ] {
            let server = server.start().listening(18515);
            client.arg("localhost").run().passes();
            server.finish().passes();
        }
    }
    for (example, line) in
        [("window", "9 windows passed"), ("measured", "Mbit/s"), ("one_sided", "passed")]
    {
        let server = c_program(example).start().listening(18515);
        c_program(example).arg("localhost").run().passes().prints(&[line]);
        server.finish().passes();
    }
}

#[test]
fn bad_arguments_are_errors() {
    library("bad_arguments");
    library("other_struct_sizes");
    library("closed_stderr");
}

#[test]
fn the_fields_are_live() {
    library("live_fields");
    library("connecting");
    library("failed_close");
}

#[test]
fn resizing_keeps_completions() {
    library("resizing");
}

#[test]
fn sessions_run_on_threads_and_print_nothing() {
    let run = library("threads");
    assert_eq!(run.stdout + &run.stderr, "");
}

#[test]
fn opening_and_closing_leaks_nothing() {
    let cycles = format!("cycles {}", runs(if DEVICE.name == "sim0" { 1000 } else { 50 }));
    // What waits in the allocator's thread cache would count as in use.
    let uncached = c_program("library").env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    uncached.with_device().args(&cycles).run().passes();
}
